// Package cuda is the back end for NVIDIA GPUs. It needs only the driver.
//
// Each exported method of [Backend] starts with
//
//	defer b.enter().leave()
//
// and the unexported ones assume it. In between, a method turns its views into
// commands: [launch] for a kernel of ours, [Backend.enqueue] for a call into a
// vendor's library. Commands go to one stream, or to the graph that is open.
//
// The kernels are in src, and go generate keeps their compiled form in compiled.
// Each takes one struct by value, which a Go struct beside its launch mirrors.
package cuda

//go:generate go run ./internal/compile

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/nvrtc"
)

// ErrNoDevice is wrapped by the error of [Open] on a machine that has no NVIDIA
// driver or GPU. Any other error is of one that is broken or too old.
var ErrNoDevice = driver.ErrNoDevice

// Backend is one GPU.
type Backend struct {
	ordinal int
	faults  faults

	// compiler opens NVRTC on first use.
	compiler func() (*nvrtc.Compiler, error)

	mu  sync.Mutex // Guards all below, and the calls of gpu.
	gpu *driver.Context
	// stream runs all work. captureStream only records graphs.
	stream, captureStream driver.Stream
	modules               map[string]driver.Module
	functions             map[kernel]*function
	// generated has the fused kernels, by their text.
	generated map[string]driver.Function
	// earlyLaunch is set where a kernel can be scheduled before the last has ended.
	earlyLaunch bool
	// arguments and slots are kept only so that calls need not allocate.
	arguments []byte
	slots     []slot
	workspace workspace
	staging   staging
	// footprint is what the call under way has declared.
	footprint []region
	// holder is the graph between its Begin and End, if any.
	holder *graph
	vendor vendor
}

var _ interface {
	kernels.Backend
	kernels.Compiler
	kernels.Folding
} = (*Backend)(nil)

// Open starts the GPU with the given number.
func Open(ordinal int) (_ *Backend, err error) {
	gpu, err := driver.Open(ordinal)
	if err != nil {
		return nil, err
	}
	if err := supported(gpu.Properties); err != nil {
		return nil, err
	}
	b := &Backend{
		ordinal:   ordinal,
		gpu:       gpu,
		compiler:  sync.OnceValues(func() (*nvrtc.Compiler, error) { return nvrtc.Open(gpu.Version) }),
		modules:   map[string]driver.Module{},
		functions: map[kernel]*function{},
		generated: map[string]driver.Function{},
		// Graphs keep early launches from CUDA 12.3 on.
		earlyLaunch: gpu.Capability == 90 && gpu.Version >= 12030,
	}
	if err := kernels.Attempt(b.start); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Backend) start() {
	defer b.enter().leave()
	b.stream = must(b.gpu.NewStream())
	b.captureStream = must(b.gpu.NewCaptureStream())
	b.startCounters()
	b.startFaults()
}

// Name is "cuda:" and the GPU's number.
func (b *Backend) Name() string { return fmt.Sprintf("cuda:%d", b.ordinal) }

// Description names the GPU, its memory, and the libraries that it must do without.
func (b *Backend) Description() string {
	return fmt.Sprintf("%s (%.0f GiB)%s", b.gpu.Name, float64(b.gpu.Memory)/(1<<30), fallbackNote(b.gpu.Version))
}

// Capacity is the GPU's memory in bytes.
func (b *Backend) Capacity() int64 { return b.gpu.Memory }

// enter takes the lock, and ties the goroutine to a thread that has the context.
func (b *Backend) enter() *Backend {
	b.mu.Lock()
	runtime.LockOSThread()
	if err := b.gpu.MakeCurrent(); err != nil {
		b.leave()
		check(err)
	}
	return b
}

func (b *Backend) leave() {
	b.workspace.used, b.footprint = 0, b.footprint[:0]
	runtime.UnlockOSThread()
	b.mu.Unlock()
}

// check panics with a device error unless err is nil.
func check(err error) {
	if err != nil {
		var status driver.Status
		panic(&kernels.DeviceError{Call: "cuda", Err: err, Lost: errors.As(err, &status) && status.Fatal()})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
