package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

type indexArgs struct {
	plain, indexed           array
	index                    kernels.Addr
	nest                     nest[[3]int64]
	limit, stride, unitBytes int
	fault                    faultArgs
}

// scatterSteps is kSteps of the kernel scatter_add.
const scatterSteps = 4

// Gather reads src along axis at the positions in index.
func (b *Backend) Gather(dst, src, index kernels.View, axis, site int) {
	defer b.enter().leave()
	args, loop := b.indexing(dst, src, index, axis, site)
	n := wideBytes / dst.DType.Size()
	if innerStride(&loop, 2) == 0 && args.stride%n == 0 && movesInPacks(&loop, 0, dst, n) && movesInPacks(&loop, 1, src, n) {
		countInPacks(&loop, n)
		args.stride, args.unitBytes = args.stride/n, wideBytes
	}
	args.nest.set(&loop)
	launch(b, kernel{"index", "gather"}, flat(int(args.nest.count)), &args)
}

// ScatterAdd adds src to dst along axis at the positions in index. Values that
// meet at one element are added in no fixed order.
func (b *Backend) ScatterAdd(dst, src, index kernels.View, axis, site int) {
	defer b.enter().leave()
	args, loop := b.indexing(src, dst, index, axis, site)
	args.nest.set(&loop)
	launch(b, kernel{"index", "scatter_add"}, flat(intmath.CeilDiv(int(args.nest.count), scatterSteps)), &args)
}

// indexing returns the loop over plain's shape, and all arguments but that.
func (b *Backend) indexing(plain, indexed, index kernels.View, axis, site int) (indexArgs, kernels.Loop) {
	var strides [kernels.MaxRank]int
	copy(strides[:], indexed.Strides)
	strides[axis] = 0
	return indexArgs{
		plain: arrayOf(plain), indexed: arrayOf(indexed), index: index.Addr,
		limit: indexed.Shape[axis], stride: indexed.Strides[axis], unitBytes: plain.DType.Size(),
		fault: b.faults.at(site),
	}, kernels.Coalesce(plain, kernels.View{Addr: indexed.Addr, Strides: strides[:]}, index)
}
