package cuda

import "kiln/kernels"

var (
	rowNormKernels         = packed("row_norm", "row_norm")
	rowNormBackwardKernels = packed("row_norm", "row_norm_backward")
)

type rowNormArgs struct {
	x, other, weight, bias, stats, out, sum, dy, partials kernels.Addr
	rows, width                                           int
	eps                                                   float32
	rms                                                   int32
}

// The constants of src/row_norm.cu.
const rowNormThreads, rowNormHeld = 512, 3

func rowNormArgsOf(n kernels.RowNorm) rowNormArgs {
	return rowNormArgs{
		x: n.X.Addr, weight: n.Weight.Addr, bias: n.Bias.Addr, stats: n.Stats.Addr,
		rows: n.X.Shape[0], width: n.X.Shape[1], eps: float32(n.Eps), rms: flag(n.RMS),
	}
}

func (a *rowNormArgs) choose(choices *packedKernels, dtype kernels.DType) (kernel, int) {
	return choices.choose(dtype, a.width, a.x, a.other, a.weight, a.bias, a.out, a.sum, a.dy)
}

// RowNorm normalizes each row, after adding residual if it is given.
func (b *Backend) RowNorm(y, sum, residual kernels.View, n kernels.RowNorm) {
	defer b.enter().writes(y, sum, n.Stats).reads(residual, n.X, n.Weight, n.Bias).leave()
	args := rowNormArgsOf(n)
	args.out, args.sum, args.other = y.Addr, sum.Addr, residual.Addr
	k, pack := args.choose(&rowNormKernels, n.X.DType)
	launch(b, k, grid{x: min(args.rows, maxBlocks), threads: threadsFor(args.width/pack, rowNormHeld, rowNormThreads)}, &args)
}

// RowNormBackward is the gradient of RowNorm.
func (b *Backend) RowNormBackward(g kernels.NormGrads, n kernels.RowNorm) {
	defer b.enter().writes(g.DX, g.DWeight, g.DBias).reads(g.DY, g.Add, n.X, n.Weight, n.Stats).leave()
	args := rowNormArgsOf(n)
	args.out, args.dy, args.other = g.DX.Addr, g.DY.Addr, g.Add.Addr
	k, pack := args.choose(&rowNormBackwardKernels, n.X.DType)
	threads := threadsFor(args.width/pack, 1, rowNormThreads)
	// A multiprocessor's registers hold one full block's threads.
	blocks := min(args.rows, b.gpu.Multiprocessors*(rowNormThreads/threads))
	args.partials = b.scratch(4 * 2 * blocks * args.width)
	launch(b, k, grid{x: blocks, threads: threads}, &args)

	dWeight, dBias := g.DWeight.Addr, g.DBias.Addr
	switch {
	case dWeight != 0 && dBias != 0:
		// As one array of two rows, however far apart, both take one launch.
		b.sumRows(dWeight, args.partials, 2, blocks, args.width, (int(dBias)-int(dWeight))/4)
	case dWeight != 0:
		b.sumRows(dWeight, args.partials, 1, blocks, args.width, 0)
	case dBias != 0:
		b.sumRows(dBias, args.partials+kernels.Addr(4*blocks*args.width), 1, blocks, args.width, 0)
	}
}
