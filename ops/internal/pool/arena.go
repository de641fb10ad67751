package pool

import "kiln/kernels"

// Borrow lends memory for the temporaries of a batch, which counts as in use until it is given back.
// The last block lent is kept for the next batch, so a step that repeats gets the same addresses.
func (p *Pool) Borrow(bytes int) (addr kernels.Addr, giveBack func(), err error) {
	blk := p.arena
	if blk.size < bytes {
		p.DropArena()
		if blk, err = p.obtain(bytes); err != nil {
			return 0, nil, err
		}
	}
	p.arena = block{}
	p.inUse += int64(bytes)
	p.peak = max(p.peak, p.inUse)
	return blk.addr, func() {
		p.inUse -= int64(bytes)
		if p.arena = blk; p.cache.exact {
			p.DropArena()
		}
	}, nil
}

// DropArena gives up the block that Borrow keeps.
func (p *Pool) DropArena() {
	if p.arena.size > smallBlock {
		p.cache.free(p.arena)
	} else if p.arena.size > 0 {
		p.cache.put(p.arena)
	}
	p.arena = block{}
}
