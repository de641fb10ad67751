package pool

import (
	"slices"
	"weak"

	"kiln/kernels"
)

// An Arena gives the same addresses whenever it meets the same sequence of takes
// and releases, which is what lets a graph be replayed. Its memory is held
// until [Pool.CloseArena], or until the arena can no longer be reached. The zero
// value is ready for use.
type Arena struct {
	blocks []arenaBlock
	idle   map[int][]int // indices of blocks, by size
	// resting are the blocks released last, oldest first. Kernels that share no
	// memory can run side by side, so these are not handed out again just yet.
	resting      []int
	restingBytes int
}

// A block rests until so many blocks, or bytes, have been released after it.
const (
	restBlocks = 24
	restBytes  = 256 << 20
)

type arenaBlock struct {
	backing *Buffer // leased from the pool
	user    *Buffer // or nil
}

// BeginArena makes a serve every Take until EndArena.
func (p *Pool) BeginArena(a *Arena) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a.idle == nil {
		a.idle = map[int][]int{}
	}
	for size, idle := range a.idle {
		a.idle[size] = idle[:0]
	}
	// Oldest on top, so that blocks leave in the order that first made them.
	for i, b := range slices.Backward(a.blocks) {
		a.idle[b.backing.Bytes] = append(a.idle[b.backing.Bytes], i)
	}
	a.resting, a.restingBytes = a.resting[:0], 0
	p.arena = a
}

func (p *Pool) takeFromArena(b *Buffer) error {
	a, size := p.arena, p.cache.class(b.Bytes)
	slot := len(a.blocks)
	if idle := a.idle[size]; len(idle) > 0 {
		slot, a.idle[size] = idle[len(idle)-1], idle[:len(idle)-1]
	} else {
		backing := &Buffer{Bytes: size, Op: b.Op, Shape: b.Shape}
		if err := p.lease(backing); err != nil {
			return err
		}
		a.blocks = append(a.blocks, arenaBlock{backing: backing})
	}
	a.blocks[slot].user = b
	b.Addr, b.slot, b.arena = a.blocks[slot].backing.Addr, slot, a
	return nil
}

func (a *Arena) release(b *Buffer) {
	a.blocks[b.slot].user = nil
	a.resting, a.restingBytes = append(a.resting, b.slot), a.restingBytes+a.blocks[b.slot].backing.Bytes
	for len(a.resting) > restBlocks || a.restingBytes > restBytes {
		slot := a.resting[0]
		size := a.blocks[slot].backing.Bytes
		a.resting, a.restingBytes = slices.Delete(a.resting, 0, 1), a.restingBytes-size
		a.idle[size] = append(a.idle[size], slot)
	}
}

// EndArena turns the buffers that are still held into ordinary ones. With move,
// which is safe only while nobody has their addresses in hand, they are copied
// out. Otherwise, or if there is no room, they take their blocks with them, and
// the next run's addresses differ.
func (p *Pool) EndArena(move bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.arena
	p.arena = nil
	var copies []kernels.Transfer
	kept := a.blocks[:0]
	for i, blk := range a.blocks {
		if b := blk.user; b != nil {
			if move = move && p.lease(b) == nil; !move {
				p.adopt(b, blk.backing)
				a.blocks[i] = arenaBlock{}
				continue
			}
			copies = append(copies, kernels.Transfer{Dst: b.Addr, Src: blk.backing.Addr, Bytes: b.Bytes})
		}
		kept = append(kept, arenaBlock{backing: blk.backing})
	}
	if len(copies) > 0 {
		p.device.CopyAll(copies)
	}
	clear(a.blocks[len(kept):])
	a.blocks = kept
}

// adopt hands backing's lease to b.
func (p *Pool) adopt(b, backing *Buffer) {
	l := &p.leases[backing.slot]
	p.inUse -= int64(l.bytes - b.Bytes)
	l.bytes, l.owner = b.Bytes, weak.Make(b)
	b.slot, b.arena = backing.slot, nil
}

// CloseArena returns the memory of an arena that is not in use.
func (p *Pool) CloseArena(a *Arena) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, blk := range a.blocks {
		p.reclaim(blk.backing.slot)
	}
	*a = Arena{}
}
