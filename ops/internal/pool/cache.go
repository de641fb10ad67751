package pool

import (
	"math/bits"

	"kiln/kernels"
)

const (
	alignment = 256
	// Blocks up to smallBlock are cut from slabs, which are never returned.
	smallBlock = 64 << 10
	slabSize   = 1 << 20
)

type block struct {
	addr kernels.Addr
	size int
}

// A cache keeps idle blocks by size. The latest to come back leaves first, as
// it may still be in the device's own cache.
type cache struct {
	device   kernels.Device
	exact    bool
	idle     map[int][]kernels.Addr
	slab     block // what is left of the newest one
	reserved int64
}

func newCache(device kernels.Device, exact bool) cache {
	return cache{device: device, exact: exact, idle: map[int][]kernels.Addr{}}
}

// class rounds bytes up to one of eight sizes for each power of two.
func (c *cache) class(bytes int) int {
	if c.exact {
		return bytes
	}
	step := max(alignment, 1<<bits.Len(uint(bytes))>>4)
	return (bytes + step - 1) / step * step
}

func (c *cache) get(size int) (block, bool) {
	idle := c.idle[size]
	if len(idle) == 0 {
		return block{}, false
	}
	c.idle[size] = idle[:len(idle)-1]
	return block{idle[len(idle)-1], size}, true
}

func (c *cache) put(b block) {
	if c.exact {
		c.free(b)
		return
	}
	c.idle[b.size] = append(c.idle[b.size], b.addr)
}

// grow makes a new block.
func (c *cache) grow(size int) (block, error) {
	if c.exact || size > smallBlock {
		return c.alloc(size)
	}
	if c.slab.size < size {
		slab, err := c.alloc(slabSize)
		if err != nil {
			return block{}, err
		}
		c.slab = slab
	}
	b := block{c.slab.addr, size}
	c.slab = block{b.addr + kernels.Addr(size), c.slab.size - size}
	return b, nil
}

// trim returns idle blocks to the device.
func (c *cache) trim() {
	for size, addrs := range c.idle {
		if size > smallBlock {
			delete(c.idle, size)
			for _, addr := range addrs {
				c.free(block{addr, size})
			}
		}
	}
}

func (c *cache) alloc(size int) (block, error) {
	addr, err := c.device.Alloc(size)
	if err != nil {
		return block{}, err
	}
	c.reserved += int64(size)
	return block{addr, size}, nil
}

func (c *cache) free(b block) {
	c.reserved -= int64(b.size)
	c.device.Free(b.addr, b.size)
}
