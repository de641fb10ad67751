// Package mpi joins the CPUs of a job's processes through MPICH or Open MPI, which it opens at run time.
//
// It uses only MPI's non-blocking collectives, so that a wait can time out.
package mpi

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"kiln/kernels"
	"kiln/kernels/internal/await"
)

// A Communicator is a [kernels.Communicator] for the memory of package cpu.
type Communicator struct {
	rank, size int
	timeout    time.Duration

	mu  sync.Mutex // MPI takes one caller at a time.
	lib *library
	// messages is a second communicator, so that their order need not agree with that of collectives.
	messages uintptr
	started  []*request
	// abandoned keeps the memory of an exchange that timed out, which MPI may still write.
	abandoned [][]byte
}

// A request is the handle of a call under way, with room for its status.
type request struct {
	handle uintptr
	done   int32
	status [8]uint64
}

// Open joins the job in which the launcher made this process the given rank. A rank waits
// for the others for at most timeout, unless that is 0.
func Open(openMPI bool, rank, size int, timeout time.Duration) (*Communicator, error) {
	names := append(mpichFiles, openMPIFiles...) // srun starts either
	if openMPI {
		names = openMPIFiles
	}
	lib, err := open(names)
	if err != nil {
		return nil, fmt.Errorf("%w. %s", err, Advice)
	}
	c := &Communicator{rank: rank, size: size, timeout: timeout, lib: lib}
	if err := await.Call(timeout, c.start); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Communicator) start() error {
	const serialized = 2 // MPI_THREAD_SERIALIZED
	defer keepSignalHandlers()()
	lib, provided, size := c.lib, new(int32), new(int32)
	if err := lib.call("MPI_Init_thread", 0, 0, serialized, uintptr(unsafe.Pointer(provided))); err != nil {
		return err
	}
	err := errors.Join(
		lib.call("MPI_Comm_set_errhandler", lib.world, lib.errorsReturn),
		lib.call("MPI_Comm_size", lib.world, uintptr(unsafe.Pointer(size))))
	if err != nil {
		return err
	}
	if int(*size) != c.size {
		return fmt.Errorf("the launcher started %d ranks, but %s sees %d; start the job with the mpiexec that came with that library, or set %s",
			c.size, lib.path, *size, Setting)
	}
	return lib.call("MPI_Comm_dup", lib.world, uintptr(unsafe.Pointer(&c.messages)))
}

// Exchange gives each rank every rank's message.
func (c *Communicator) Exchange(message []byte, patient bool) ([]byte, error) {
	all, r := make([]byte, c.size*len(message)), new(request)
	copy(all[c.rank*len(message):], message)
	c.mu.Lock()
	err := c.lib.call("MPI_Iallgather", c.lib.inPlace, 0, c.lib.byte, uintptr(unsafe.Pointer(&all[0])), uintptr(len(message)), c.lib.byte,
		c.messages, uintptr(unsafe.Pointer(&r.handle)))
	c.mu.Unlock()
	timeout := c.timeout
	if patient {
		timeout = 0
	}
	if err == nil {
		err = await.Until(timeout, time.Millisecond, func() (bool, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.test(r)
		})
	}
	if err != nil {
		c.abandoned = append(c.abandoned, all)
	}
	runtime.KeepAlive(all)
	return all, err
}

// test also lets MPI move data, which most do only inside a call.
func (c *Communicator) test(r *request) (done bool, err error) {
	if r.done == 0 {
		err = c.lib.call("MPI_Test", uintptr(unsafe.Pointer(&r.handle)), uintptr(unsafe.Pointer(&r.done)), uintptr(unsafe.Pointer(&r.status)))
	}
	return r.done != 0, err
}

// Start begins a collective.
func (c *Communicator) Start(collective kernels.Collective) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lib, span, r := c.lib, collective.Span, new(request)
	data, bytes := uintptr(span.Addr), span.Len*span.DType.Size()
	element, count := lib.byte, bytes
	switch span.DType {
	case kernels.Float32:
		element, count = lib.float32, span.Len
	case kernels.Int64:
		element, count = lib.int64, span.Len
	}
	if count > math.MaxInt32 {
		return fmt.Errorf("MPI cannot send %d bytes in one call", bytes)
	}
	switch collective.Kind {
	case kernels.AllGather:
		err = lib.call("MPI_Iallgather", lib.inPlace, 0, element, data, uintptr(count/c.size), element, lib.world, uintptr(unsafe.Pointer(&r.handle)))
	case kernels.Broadcast:
		err = lib.call("MPI_Ibcast", data, uintptr(count), element, uintptr(collective.Root), lib.world, uintptr(unsafe.Pointer(&r.handle)))
	default:
		op := [...]uintptr{kernels.AllSum: lib.sum, kernels.AllMax: lib.max, kernels.AllMin: lib.min}[collective.Kind]
		err = lib.call("MPI_Iallreduce", lib.inPlace, data, uintptr(count), element, op, lib.world, uintptr(unsafe.Pointer(&r.handle)))
	}
	if err == nil {
		c.started = append(c.started, r)
		_, err = c.testStarted()
	}
	return err
}

func (c *Communicator) testStarted() (bool, error) {
	for len(c.started) > 0 {
		if done, err := c.test(c.started[0]); !done || err != nil {
			return false, err
		}
		c.started = c.started[1:]
	}
	return true, nil
}

// Finish waits for the collectives that were started. The CPU reports a bad index at once, so there is none to share.
func (c *Communicator) Finish() error {
	const spin = 200 * time.Millisecond // since data moves only while it is polled for
	return await.Until(c.timeout, spin, func() (bool, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.testStarted()
	})
}

// Close leaves the job. A launcher takes an exit without it for a crash.
func (c *Communicator) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return await.Call(c.timeout, func() error {
		if err := c.lib.call("MPI_Finalize"); err != nil || c.lib.openMPI {
			return err
		}
		// MPICH says its last word to the launcher in an atexit handler. Go's exit runs none, but unloading does.
		return purego.Dlclose(c.lib.handle)
	})
}
