package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// The mirrors of src/strided.cuh, and what chooses between wide and narrow accesses.

// wideBytes is the size of the widest access.
const wideBytes = 16

// array mirrors Array.
type array struct {
	data           kernels.Addr
	dtype, repeats int32
}

func arrayOf(v kernels.View) array { return array{data: v.Addr, dtype: int32(v.DType)} }

// nest mirrors Nest, with S an array that has a stride for each view.
type nest[S ~[1]int64 | ~[2]int64 | ~[3]int64 | ~[4]int64] struct {
	count        int64
	rank, narrow int32
	axes         [kernels.MaxRank]struct {
		size    int64
		strides S
	}
}

// wrap puts an axis of loop outside those that the nest has.
func (n *nest[S]) wrap(loop *kernels.Loop, axis int) {
	outer := &n.axes[n.rank]
	outer.size = int64(loop.Shape[axis])
	n.count = max(n.count, 1) * outer.size
	bitsUsed := n.count
	for view := range len(outer.strides) {
		outer.strides[view] = int64(loop.Strides[view][axis])
		bitsUsed |= outer.strides[view]
	}
	n.narrow = flag((n.rank == 0 || n.narrow != 0) && n.rank < 4 && bitsUsed>>31 == 0)
	n.rank++
}

// set makes an empty nest visit what loop does.
func (n *nest[S]) set(loop *kernels.Loop) {
	for axis := loop.Rank - 1; axis >= 0; axis-- {
		n.wrap(loop, axis)
	}
}

// innerStride returns a view's stride along the innermost axis.
func innerStride(loop *kernels.Loop, view int) int { return loop.Strides[view][loop.Rank-1] }

// movesInPacks reports whether a view's innermost axis is whole, aligned packs of n neighbours.
func movesInPacks(loop *kernels.Loop, view int, v kernels.View, n int) bool {
	if innerStride(loop, view) != 1 || loop.Shape[loop.Rank-1]%n != 0 || int(v.Addr)%(n*v.DType.Size()) != 0 {
		return false
	}
	for _, stride := range loop.Strides[view][:loop.Rank-1] {
		if stride%n != 0 {
			return false
		}
	}
	return true
}

// stepByPacks makes each step of the innermost axis cover n elements.
func stepByPacks(loop *kernels.Loop, n int) {
	loop.Shape[loop.Rank-1] /= n
	for view := range loop.Strides {
		loop.Strides[view][loop.Rank-1] *= n
	}
}

// countInPacks is stepByPacks for the first two views, whose strides then count packs.
func countInPacks(loop *kernels.Loop, n int) {
	stepByPacks(loop, n)
	for axis := range loop.Rank {
		loop.Strides[0][axis] /= n
		loop.Strides[1][axis] /= n
	}
}

// packedKernels are the four that PACKED_KERNELS defines.
type packedKernels struct{ wide, narrow [2]kernel }

func packed(source, name string) packedKernels {
	k := packedKernels{wide: floatKernels(source, name)}
	for i, wide := range k.wide {
		k.narrow[i] = kernel{source, wide.name + "_1"}
	}
	return k
}

// choose returns the kernel for rows of a width that start at the given
// addresses, and the number of elements that it moves at once.
func (k *packedKernels) choose(dtype kernels.DType, width int, addrs ...kernels.Addr) (kernel, int) {
	misfit := width * dtype.Size()
	for _, addr := range addrs {
		misfit |= int(addr)
	}
	if misfit%wideBytes != 0 {
		return k.narrow[dtype], 1
	}
	return k.wide[dtype], wideBytes / dtype.Size()
}

const (
	warpSize = 32
	// flatThreads is the block size of kernels whose threads work alone.
	flatThreads = 256
	// maxBlocks is where kernels that loop over rows stop adding blocks.
	maxBlocks = 1 << 30
)

// flat returns a grid of at least so many threads.
func flat(threads int) grid {
	return grid{x: intmath.CeilDiv(threads, flatThreads), threads: flatThreads}
}

// threadsFor returns the size of a block, in whole warps up to limit, whose threads each take about perThread of the items.
func threadsFor(items, perThread, limit int) int {
	return min(intmath.RoundUp(intmath.CeilDiv(items, perThread), warpSize), limit)
}
