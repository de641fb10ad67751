package cuda

import (
	"math/bits"

	"kiln/kernels"
)

// A call may declare the memory that it uses, after enter:
//
//	defer b.enter().writes(y).reads(x, w).leave()
//
// A graph then runs it beside its neighbours unless one writes what the other
// uses, so that a weight's gradient, say, fills the GPU that a small layer leaves
// idle. A call declares all of its views or none; with none it runs alone.

// A region is the addresses [from, to).
type region struct {
	from, to kernels.Addr
	written  bool
}

func (b *Backend) reads(views ...kernels.View) *Backend { return b.declare(views, false) }

func (b *Backend) writes(views ...kernels.View) *Backend { return b.declare(views, true) }

func (b *Backend) declare(views []kernels.View, written bool) *Backend {
	if b.holder == nil {
		return b
	}
	for _, v := range views {
		if v.Present() {
			b.footprint = append(b.footprint, region{v.Addr, advance(v.Addr, v.DType, lastOffset(v)+1), written})
		}
	}
	return b
}

// lastOffset returns the offset, in elements, of a view's last one.
func lastOffset(v kernels.View) (offset int) {
	for axis, size := range v.Shape {
		offset += (size - 1) * v.Strides[axis]
	}
	return offset
}

// borrow adds the back end's own memory to a call's footprint, if that has one.
func (b *Backend) borrow(addr kernels.Addr, bytes int) kernels.Addr {
	if len(b.footprint) > 0 {
		b.footprint = append(b.footprint, region{addr, addr + kernels.Addr(bytes), true})
	}
	return addr
}

// collide reports whether the order of two commands can matter.
func collide(a, b []region) bool {
	for _, x := range a {
		for _, y := range b {
			if x.from < y.to && y.from < x.to && (x.written || y.written) {
				return true
			}
		}
	}
	return len(a) == 0 || len(b) == 0
}

// A precedence is a set of the commands before one. Bit d is the one d+1 places back.
type precedence uint64

// window is how many of the commands before it a command may overtake. It must be under half of a precedence's bits.
const window = 31

// collisions returns those of the suspects, within the window, that commands[i] must follow.
func collisions(commands []command, i int, suspects precedence) (p precedence) {
	for suspects &= 1<<min(i, window) - 1; suspects != 0; suspects &= suspects - 1 {
		d := bits.TrailingZeros64(uint64(suspects))
		if collide(commands[i].footprint, commands[i-1-d].footprint) {
			p |= 1 << d
		}
	}
	return p
}

// fewestEdges returns, for each command, those that it must wait for directly so
// as to follow all that it needs, and everything outside its window.
func fewestEdges(needs []precedence) []precedence {
	edges, ancestors := make([]precedence, len(needs)), make([]precedence, len(needs))
	for i, need := range needs {
		missing := (need | ^precedence(1<<window-1)) & (1<<min(i, 64) - 1)
		for missing != 0 {
			d := bits.TrailingZeros64(uint64(missing))
			edges[i] |= 1 << d
			ancestors[i] |= 1<<d | ancestors[i-1-d]<<(d+1)
			missing &^= ancestors[i]
		}
	}
	return edges
}

// onLongestPaths reports, for each command, whether it is on a critical path: whether it begins the longest
// of the chains of commands that wait for one of its predecessors.
func onLongestPaths(edges []precedence) []bool {
	// lengths gives each command the length of the longest chain that waits for it.
	lengths, on := make([]int, len(edges)), make([]bool, len(edges))
	for i := len(edges) - 1; i >= 0; i-- {
		for rest := uint64(edges[i]); rest != 0; rest &= rest - 1 {
			before := i - 1 - bits.TrailingZeros64(rest)
			lengths[before] = max(lengths[before], lengths[i]+1)
		}
	}
	for i, e := range edges {
		for rest := uint64(e); rest != 0; rest &= rest - 1 {
			on[i] = on[i] || lengths[i-1-bits.TrailingZeros64(rest)] == lengths[i]+1
		}
	}
	return on
}
