// Package pool hands out device memory that nobody has to free.
//
// A [Buffer] begins with a number and no memory, and is placed once something must be
// stored in it. It returns to the pool in one of two ways. Its holders may count
// themselves, and the last to leave returns it at once. If a holder never says that it
// has left, the buffer is found when Go's collector has dropped it. That collector cannot
// see device memory, so the pool runs it: when the cache has no block to give and the bytes
// handed out have passed a budget, and before reporting that memory has run out.
package pool

import (
	"errors"
	"sync/atomic"
	"time"
	"weak"

	"kiln/kernels"
)

// A Buffer is memory on the device. It must be on the heap, and may be a field
// of a larger object, whose lifetime it then shares.
type Buffer struct {
	// ID is 0 for an empty buffer. Another buffer may get it once this one is gone.
	ID    ID
	Bytes int
	// Op and Shape say what the buffer holds, for [OutOfMemory].
	Op    string
	Shape []int

	holders atomic.Int32
}

// Hold counts one more holder.
func (b *Buffer) Hold() { b.holders.Add(1) }

// Leave counts one holder less, and reports whether the buffer must now be released.
func (b *Buffer) Leave() (last bool) { return b.holders.Add(-1) == 0 && b.ID != 0 }

// Shared reports whether the buffer has more than one holder.
func (b *Buffer) Shared() bool { return b.holders.Load() > 1 }

// An ID names a buffer without keeping it alive.
type ID int32

// An Entry is what the pool knows of a buffer.
type Entry struct {
	Bytes int
	// Pin is not 0 while work that has yet to be launched uses the buffer, which then keeps its
	// memory even if it is dead. Its value is the caller's.
	Pin int32
	// Lost says why the buffer was never given its values, if so.
	Lost error
	// Blank is set while the buffer has memory that nothing has written. The caller sets it, and Unpin clears it.
	Blank bool

	block
	// A buffer is held strongly until it is placed or given to Weaken, as a weak pointer is slow to make.
	strong *Buffer
	weak   weak.Pointer[Buffer]
	dead   bool
}

// Addr is 0 until the buffer is placed.
func (e *Entry) Addr() kernels.Addr { return e.addr }

// Dead reports whether the buffer is known to have no holder.
func (e *Entry) Dead() bool { return e.dead }

func (e *Entry) weaken() {
	if e.strong != nil {
		e.weak, e.strong = weak.Make(e.strong), nil
	}
}

// A Pool is used by one goroutine at a time.
type Pool struct {
	device  kernels.Device
	cache   cache
	entries []Entry
	vacant  []ID
	arena   block

	inUse, peak, unplaced int64
	// budget is the bytes in use above which the pool collects before it grows. It leaves at least slack to spare.
	budget, slack int64
	// canary points to an object that nothing holds. Once that is gone, Go has collected since the last sweep.
	canary weak.Pointer[Buffer]
	// available is the device's last answer on its free bytes, with what the cache had reserved at that time.
	available struct {
		bytes, reserved int64
		asked           time.Time
	}
}

// New returns a pool over device. An exact pool asks the device for every buffer
// at its true size, so that memory checkers see overruns.
func New(device kernels.Device, exact bool) *Pool {
	slack := max(device.Capacity()/64, 1<<20)
	return &Pool{device: device, cache: newCache(device, exact), entries: make([]Entry, 1), budget: slack, slack: slack}
}

// Add gives b, which has b.Bytes set, an ID and one holder.
func (p *Pool) Add(b *Buffer) {
	if b.holders.Store(1); b.Bytes == 0 {
		return
	}
	if n := len(p.vacant); n > 0 {
		b.ID, p.vacant = p.vacant[n-1], p.vacant[:n-1]
	} else {
		b.ID, p.entries = ID(len(p.entries)), append(p.entries, Entry{})
	}
	p.entries[b.ID] = Entry{Bytes: b.Bytes, strong: b}
	p.unplaced += int64(b.Bytes)
}

// Entry returns what is known of a buffer. The pointer is valid until the next Add.
func (p *Pool) Entry(id ID) *Entry { return &p.entries[id] }

// Place gives a buffer memory, if it has none. The error is an [*OutOfMemory].
func (p *Pool) Place(id ID) error {
	e := &p.entries[id]
	if e.addr != 0 {
		return nil
	}
	blk, err := p.obtain(e.Bytes)
	if err != nil {
		return err
	}
	if !e.dead {
		p.unplaced -= int64(e.Bytes)
		e.weaken()
	}
	e.block, p.inUse = blk, p.inUse+int64(e.Bytes)
	p.peak = max(p.peak, p.inUse)
	return nil
}

// Lose notes that a buffer will never have its values.
func (p *Pool) Lose(id ID, cause error) {
	p.entries[id].Lost = cause
	p.entries[id].weaken()
}

// Release notes that a buffer has no holder left.
func (p *Pool) Release(id ID) {
	e := &p.entries[id]
	if !e.dead && e.addr == 0 {
		p.unplaced -= int64(e.Bytes)
	}
	if e.dead, e.strong = true, nil; e.Pin == 0 {
		p.reclaim(id)
	}
}

// Unpin notes that no waiting work uses a buffer. If it is dead, its memory returns to the cache.
func (p *Pool) Unpin(id ID) {
	if e := &p.entries[id]; e.dead {
		p.reclaim(id)
	} else {
		e.Pin, e.Blank = 0, false
	}
}

func (p *Pool) reclaim(id ID) {
	e := p.entries[id]
	p.entries[id], p.vacant = Entry{}, append(p.vacant, id)
	if e.addr != 0 {
		p.inUse -= int64(e.Bytes)
		p.cache.put(e.block)
	}
}

// obtain finds a block, trying the cheapest ways first: the cache, a collection, and then the device.
func (p *Pool) obtain(bytes int) (block, error) {
	size := p.cache.class(bytes)
	if blk, ok := p.cache.get(size); ok {
		return blk, nil
	}
	if p.canary.Value() == nil {
		p.sweep()
	}
	if p.inUse+int64(size) > p.budget {
		p.Collect()
		p.budget = max(p.budget, min((p.inUse+int64(size))*3/2+p.slack, p.device.Capacity()))
	}
	if blk, ok := p.cache.get(size); ok {
		return blk, nil
	}
	// Shapes that keep changing would otherwise fill the device with idle blocks.
	if p.cache.reserved > 2*p.budget {
		p.cache.trim()
	}
	blk, err := p.cache.grow(size)
	if errors.Is(err, kernels.ErrOutOfMemory) {
		p.Empty()
		if blk, ok := p.cache.get(size); ok {
			return blk, nil
		}
		blk, err = p.cache.grow(size)
	}
	if errors.Is(err, kernels.ErrOutOfMemory) {
		err = p.OutOfMemory(bytes)
	}
	return blk, err
}

// Collect runs Go's collector, and releases every buffer that it dropped. Only those
// that are placed, or that were given to Weaken, can be found.
func (p *Pool) Collect() {
	collect()
	p.sweep()
}

// Weaken holds a buffer by a weak pointer, so that a collection can find it dead before it is placed.
func (p *Pool) Weaken(id ID) { p.entries[id].weaken() }

// sweep releases the buffers that Go's collector has dropped.
func (p *Pool) sweep() {
	for id := range p.entries {
		if e := &p.entries[id]; e.Bytes != 0 && !e.dead && e.strong == nil && e.weak.Value() == nil {
			p.Release(ID(id))
		}
	}
	p.canary = weak.Make(new(Buffer))
}

// Empty collects, and returns idle blocks to the device.
func (p *Pool) Empty() {
	p.Collect()
	p.DropArena()
	p.cache.trim()
	p.budget, p.available.asked = p.inUse*3/2+p.slack, time.Time{}
}

// Unplaced returns the bytes of the buffers that have no memory yet, and are not known to be dead.
func (p *Pool) Unplaced() int64 { return p.unplaced }

// HasRoom reports whether so many more bytes could be placed, as far as can be told quickly.
func (p *Pool) HasRoom(bytes int64) bool {
	const small, trusted = 1 << 20, time.Second
	idle := p.cache.reserved - p.inUse
	a := &p.available
	if a.asked.IsZero() || bytes > small && bytes > idle/2 && time.Since(a.asked) > trusted {
		a.bytes, a.reserved, a.asked = p.device.Available(), p.cache.reserved, time.Now()
	}
	// Blocks are up to an eighth larger than their buffers, so not all that seems idle is.
	return bytes <= a.bytes-(p.cache.reserved-a.reserved)+idle-p.inUse/8
}

// Stats returns the bytes handed out now and at most, and those taken from the device.
func (p *Pool) Stats() (inUse, peak, reserved int64) { return p.inUse, p.peak, p.cache.reserved }

// ResetPeak lowers the peak to what is in use.
func (p *Pool) ResetPeak() { p.peak = p.inUse }
