// Package cpu is the back end for the host's processors.
//
// A kernel cuts its work into tasks that fit a core's cache and hands them to a
// team of threads. A task brings its operands to float32 rows, in place where
// they already are (matrix.go), and runs loops from package simd on them.
// Matrix products, convolution and attention all end in one of them, the panel
// (multiply.go).
//
// How a sum is split depends on shapes alone, so results are the same, bit for
// bit, on every run and with any number of threads. They do differ between
// instruction sets. GOMAXPROCS sets the threads, and GODEBUG=cpu.avx512f=off or
// cpu.avx2=off rules out an instruction set.
//
// Kernels finish before they return, and run one at a time.
package cpu

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/cpu/internal/team"
	"kiln/kernels/internal/hostmem"
)

type backend struct {
	set   *simd.Set
	heap  *hostmem.Heap
	fault atomic.Pointer[kernels.IndexFault]

	running sync.Mutex // held from begin to end
	team    *team.Team
	workers []*worker
}

// New returns a back end that uses the best instructions of this processor, and GOMAXPROCS threads.
func New() kernels.Backend { return newBackend(simd.Available()[0], runtime.GOMAXPROCS(0)) }

func newBackend(set *simd.Set, threads int) *backend {
	b := &backend{set: set, heap: hostmem.New(), team: team.New(threads)}
	for range threads {
		b.workers = append(b.workers, &worker{Set: set, scratch: scratch{heap: b.heap}})
	}
	return b
}

func (b *backend) Name() string { return "cpu" }

func (b *backend) Description() string {
	if len(b.workers) == 1 {
		return fmt.Sprintf("CPU (1 thread, %s)", b.set.Name)
	}
	return fmt.Sprintf("CPU (%d threads, %s)", len(b.workers), b.set.Name)
}

func (b *backend) Alloc(bytes int) (kernels.Addr, error) {
	block, err := b.heap.Alloc(bytes)
	return kernels.Addr(uintptr(block)), err
}

func (b *backend) Free(addr kernels.Addr, bytes int) { free(b.heap, pointer(addr), bytes) }

func free(heap *hostmem.Heap, block unsafe.Pointer, bytes int) {
	if err := heap.Free(block, bytes); err != nil {
		panic(&kernels.DeviceError{Call: "munmap", Err: err})
	}
}

// HostRoom returns an error that wraps [kernels.ErrOutOfMemory] unless the host can spare so many bytes.
func HostRoom(bytes int) error { return hostmem.Room(bytes) }

func (b *backend) Capacity() int64 { return b.heap.Capacity() }

func (b *backend) Available() int64 { return b.heap.Available() }

func (b *backend) Upload(dst kernels.Addr, src []byte) { copy(elements[byte](dst, len(src)), src) }

func (b *backend) Download(dst []byte, src kernels.Addr) { copy(dst, elements[byte](src, len(dst))) }

func (b *backend) Sync() {}

func (b *backend) TakeFault() *kernels.IndexFault { return b.fault.Swap(nil) }

// raise records a bad index, unless an earlier one is still to be taken.
func (b *backend) raise(site int, index int64, limit int) {
	if b.fault.Load() == nil {
		b.fault.CompareAndSwap(nil, &kernels.IndexFault{Site: site, Index: index, Limit: int64(limit)})
	}
}

type mark struct{ at time.Time }

func (b *backend) Mark() kernels.Mark { return mark{time.Now()} }

func (m mark) Since(start kernels.Mark) time.Duration { return m.at.Sub(start.(mark).at) }
func (mark) Close()                                   {}

// graph holds nothing back, as there are no launches to save.
type graph struct{}

func (b *backend) NewGraph() kernels.Graph { return graph{} }

func (graph) Begin()           {}
func (graph) Repeat(bool) bool { return false }
func (graph) End()             {}
func (graph) Close()           {}

// pointer is sound because tensors lie outside Go's heap.
func pointer(addr kernels.Addr) unsafe.Pointer { return unsafe.Add(nil, addr) }

func elements[T any](addr kernels.Addr, n int) []T { return unsafe.Slice((*T)(pointer(addr)), n) }
