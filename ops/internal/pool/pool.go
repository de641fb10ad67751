// Package pool hands out device memory that nobody has to free.
//
// A [Buffer] returns to the pool in one of two ways. Its holders may count
// themselves, and the last to leave returns it at once. If any holder never
// says so, the buffer is found when Go's collector has dropped it. That
// collector cannot see device memory, so the pool runs it: when the cache has
// no block to give and the bytes handed out have passed a budget, and before
// reporting that memory has run out.
package pool

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"kiln/kernels"
)

// A Buffer is memory on the device. It must be on the heap, and may be a field
// of a larger object, whose lifetime it then shares.
type Buffer struct {
	// Addr is 0 for an empty buffer. It changes only in [Pool.EndArena].
	Addr  kernels.Addr
	Bytes int
	// Op and Shape say what the buffer holds, for [OutOfMemory].
	Op    string
	Shape []int

	holders atomic.Int32
	slot    int // in the pool's leases, or in arena's live buffers
	arena   *Arena
}

// Hold counts one more holder.
func (b *Buffer) Hold() { b.holders.Add(1) }

// Shared reports whether the buffer has more than one holder.
func (b *Buffer) Shared() bool { return b.holders.Load() > 1 }

// A lease is a block that was handed out, and the buffer that uses it.
type lease struct {
	block
	bytes int
	owner weak.Pointer[Buffer]
}

// A Pool is safe for use by several goroutines.
type Pool struct {
	mu     sync.Mutex
	device kernels.Device
	cache  cache
	leases []lease
	vacant []int // unused slots of leases
	arena  *Arena

	inUse, peak   int64
	budget, slack int64
	// canary dies in any collection, which makes a sweep worth its cost.
	canary weak.Pointer[Buffer]
}

// New returns a pool over device. An exact pool asks the device for every buffer
// at its true size, so that memory checkers see overruns.
func New(device kernels.Device, exact bool) *Pool {
	slack := max(device.Capacity()/64, 1<<20)
	return &Pool{device: device, cache: newCache(device, exact), budget: slack, slack: slack}
}

// Take gives b memory for b.Bytes, with one holder. The error is an [*OutOfMemory].
func (p *Pool) Take(b *Buffer) error {
	b.holders.Store(1)
	if b.Bytes == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.arena != nil {
		return p.takeFromArena(b)
	}
	return p.lease(b)
}

// Release takes one holder from b, and returns b's memory if it was the last.
func (p *Pool) Release(b *Buffer) {
	if b.holders.Add(-1) != 0 || b.Bytes == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.arena != nil {
		b.arena.release(b)
	} else {
		p.reclaim(b.slot)
	}
}

func (p *Pool) lease(b *Buffer) error {
	blk, err := p.obtain(p.cache.class(b.Bytes))
	if errors.Is(err, kernels.ErrOutOfMemory) {
		return p.outOfMemory(b.Bytes)
	} else if err != nil {
		return err
	}
	slot := len(p.leases)
	if n := len(p.vacant); n > 0 {
		slot, p.vacant = p.vacant[n-1], p.vacant[:n-1]
	} else {
		p.leases = append(p.leases, lease{})
	}
	p.leases[slot] = lease{blk, b.Bytes, weak.Make(b)}
	b.Addr, b.slot, b.arena = blk.addr, slot, nil
	p.inUse += int64(b.Bytes)
	p.peak = max(p.peak, p.inUse)
	return nil
}

// obtain finds a block by ever dearer means.
func (p *Pool) obtain(size int) (block, error) {
	if blk, ok := p.cache.get(size); ok {
		return blk, nil
	}
	if p.canary.Value() == nil {
		p.sweep()
	}
	if p.inUse+int64(size) > p.budget {
		p.collect()
		p.budget = max(p.budget, min((p.inUse+int64(size))*3/2+p.slack, p.device.Capacity()))
	}
	if blk, ok := p.cache.get(size); ok {
		return blk, nil
	}
	// Shapes that keep changing would otherwise fill the device with idle blocks.
	if p.cache.reserved > 2*p.budget {
		p.cache.trim()
	}
	if blk, err := p.cache.grow(size); !errors.Is(err, kernels.ErrOutOfMemory) {
		return blk, err
	}
	p.empty()
	if blk, ok := p.cache.get(size); ok {
		return blk, nil
	}
	return p.cache.grow(size)
}

func (p *Pool) reclaim(slot int) {
	l := p.leases[slot]
	p.leases[slot] = lease{}
	p.vacant = append(p.vacant, slot)
	p.inUse -= int64(l.bytes)
	p.cache.put(l.block)
}

func (p *Pool) collect() {
	runtime.GC()
	p.sweep()
}

// sweep takes back the blocks of buffers that the collector has dropped.
func (p *Pool) sweep() {
	for slot, l := range p.leases {
		if l.bytes != 0 && l.owner.Value() == nil {
			p.reclaim(slot)
		}
	}
	p.canary = weak.Make(new(Buffer))
}

func (p *Pool) empty() {
	p.collect()
	p.cache.trim()
	p.budget = p.inUse*3/2 + p.slack
}

// Collect takes back every buffer that can no longer be reached.
func (p *Pool) Collect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.collect()
}

// Empty collects, and returns idle blocks to the device.
func (p *Pool) Empty() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.empty()
}

// Relieve is Empty for a kernel that is short of bytes, and returns the error to
// report if that does not help. It cannot wait for the pool, which may be waiting
// for the kernel.
func (p *Pool) Relieve(bytes int) error {
	if !p.mu.TryLock() {
		return kernels.ErrOutOfMemory
	}
	defer p.mu.Unlock()
	p.empty()
	return p.outOfMemory(bytes)
}

// Stats returns the bytes handed out now and at most, and those taken from the device.
func (p *Pool) Stats() (inUse, peak, reserved int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inUse, p.peak, p.cache.reserved
}

// ResetPeak lowers the peak to what is in use.
func (p *Pool) ResetPeak() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peak = p.inUse
}
