// Package hostmem takes memory from the operating system, outside Go's heap.
//
// Linux grants more than it has and later kills the process that uses it. So a
// request is first held against what the machine and the cgroup really have
// left, and its pages are touched at once, so that the next request sees them gone.
package hostmem

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

const (
	// Blocks up to largestShared are powers of two, cut from slabs that are kept for ever.
	smallest      = 256
	largestShared = 32 << 10
	slabBytes     = 256 << 10
	// Asking the system takes some 100 µs, so one answer serves for up to maxCredit bytes.
	maxCredit = 32 << 20
	// maxReserve is the most that is left to Go's heap and to other programs.
	maxReserve = 512 << 20
)

// A Heap hands out blocks aligned to 256 bytes. It is safe for several goroutines.
type Heap struct {
	gauge func(mapped int64) usage

	mu             sync.Mutex
	spare          map[int][]unsafe.Pointer // by size
	mapped, credit int64
}

// usage is in bytes.
type usage struct{ total, available int64 }

// New returns a heap over this machine's memory.
func New() *Heap { return &Heap{gauge: measure, spare: map[int][]unsafe.Pointer{}} }

// Available returns the memory that this process could still get, counting caches that the system would drop.
func Available() int64 { return measure(0).available }

// Capacity returns the most memory that this process could have.
func (h *Heap) Capacity() int64 { return h.gauge(0).total }

// Available returns about how many more bytes Alloc can give.
func (h *Heap) Available() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	u := h.gauge(h.mapped)
	return u.available - u.reserve()
}

func (u usage) reserve() int64 { return min(u.total/16, maxReserve) }

// Alloc returns a block, or an error that wraps [kernels.ErrOutOfMemory].
func (h *Heap) Alloc(bytes int) (unsafe.Pointer, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if bytes > largestShared {
		return h.mapPages(bytes, 1)
	}
	size := sharedSize(bytes)
	if len(h.spare[size]) == 0 {
		slab, err := h.mapPages(slabBytes, 1)
		if err != nil {
			return nil, err
		}
		for offset := slabBytes - size; offset >= 0; offset -= size {
			h.spare[size] = append(h.spare[size], unsafe.Add(slab, offset))
		}
	}
	spare := h.spare[size]
	h.spare[size] = spare[:len(spare)-1]
	return spare[len(spare)-1], nil
}

// AllocWorking is Alloc for a kernel's large temporary blocks. It may take half the
// reserve, so that kernels still run when tensors have filled the rest.
func (h *Heap) AllocWorking(bytes int) (unsafe.Pointer, error) {
	if bytes <= largestShared {
		return h.Alloc(bytes)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.mapPages(bytes, 0.5)
}

// Room reports whether Go's heap could grow by bytes, with an error like Alloc's.
func Room(bytes int) error { return New().admit(int64(bytes), 0.5) }

// Free takes back a block, given the size that was asked for.
func (h *Heap) Free(block unsafe.Pointer, bytes int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if bytes <= largestShared {
		size := sharedSize(bytes)
		h.spare[size] = append(h.spare[size], block)
		return nil
	}
	h.mapped -= int64(bytes)
	return unix.MunmapPtr(block, uintptr(bytes))
}

func sharedSize(bytes int) int { return intmath.PowerOfTwo(max(bytes, smallest)) }

// mapPages leaves a share of the reserve free.
func (h *Heap) mapPages(bytes int, share float64) (unsafe.Pointer, error) {
	if err := h.admit(int64(bytes), share); err != nil {
		return nil, err
	}
	block, err := unix.MmapPtr(-1, 0, nil, uintptr(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("%w: the system refused %d bytes: %w", kernels.ErrOutOfMemory, bytes, err)
	}
	h.mapped += int64(bytes)
	pages := unsafe.Slice((*byte)(block), bytes)
	if !populate(pages) {
		for i := 0; i < bytes; i += os.Getpagesize() {
			pages[i] = 0
		}
	}
	return block, nil
}

func (h *Heap) admit(bytes int64, share float64) error {
	if bytes <= h.credit {
		h.credit -= bytes
		return nil
	}
	u := h.gauge(h.mapped)
	reserve := u.reserve()
	room := max(u.available-int64(share*float64(reserve)), 0)
	if bytes > room {
		h.credit = 0
		return fmt.Errorf("%w: %d MiB are needed and the host can spare %d of its %d",
			kernels.ErrOutOfMemory, (bytes-1)>>20+1, room>>20, u.total>>20)
	}
	h.credit = min((u.available-reserve-bytes)/4, maxCredit)
	return nil
}
