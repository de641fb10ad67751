package cpu

import (
	"slices"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/hostmem"
	"kiln/kernels/internal/intmath"
)

const (
	scratchChunk = 2 << 20
	// keptScratch is the most that a worker holds between kernels.
	keptScratch = 64 << 20
)

// scratch is a stack of uninitialized memory. Setting position back to an
// earlier value returns all that was taken since.
type scratch struct {
	heap     *hostmem.Heap
	chunks   [][]byte
	held     int
	position struct{ chunk, used int }
}

// take returns room for n values, which must hold no pointers, aligned to a cache line.
func take[T any](w *worker, n int) []T {
	return unsafe.Slice((*T)(w.bytes(n*int(unsafe.Sizeof(*new(T))))), n)
}

func zeros[T any](w *worker, n int) []T {
	values := take[T](w, n)
	clear(values)
	return values
}

func (s *scratch) mat(rows, cols int) simd.Mat {
	return simd.Mat{Ptr: s.bytes(4 * rows * cols), Stride: cols}
}

func (s *scratch) bytes(n int) unsafe.Pointer {
	n = intmath.RoundUp(max(n, 1), 64)
	at := &s.position
	for ; at.chunk < len(s.chunks) && at.used+n > len(s.chunks[at.chunk]); at.chunk++ {
		at.used = 0
	}
	if at.chunk == len(s.chunks) {
		size := intmath.RoundUp(n, scratchChunk)
		chunk, err := s.heap.AllocWorking(size)
		if err != nil {
			panic(&kernels.DeviceError{Call: "allocating working memory", Err: err})
		}
		s.chunks, s.held = append(s.chunks, unsafe.Slice((*byte)(chunk), size)), s.held+size
	}
	at.used += n
	return unsafe.Pointer(&s.chunks[at.chunk][at.used-n])
}

func (s *scratch) reset() {
	s.position.chunk, s.position.used = 0, 0
	for s.held > keptScratch {
		// The smallest go first, since a larger chunk can do their work.
		chunk := slices.MinFunc(s.chunks, func(a, b []byte) int { return len(a) - len(b) })
		s.chunks = slices.DeleteFunc(s.chunks, func(c []byte) bool { return &c[0] == &chunk[0] })
		s.held -= len(chunk)
		free(s.heap, unsafe.Pointer(&chunk[0]), len(chunk))
	}
}
