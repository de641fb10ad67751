package cuda

import "kiln/kernels"

var (
	softmaxKernels              = packed("softmax", "softmax")
	softmaxBackwardKernels      = packed("softmax", "softmax_backward")
	crossEntropyKernels         = packed("softmax", "cross_entropy")
	crossEntropyBackwardKernels = packed("softmax", "cross_entropy_backward")
	crossEntropyBothKernels     = packed("softmax", "cross_entropy_both")
	crossEntropyStashedKernels  = floatKernels("softmax", "cross_entropy_stashed")
)

// launchOnRows gives each row of a matrix a block. addrs are of all the matrices.
func launchOnRows[A any](b *Backend, choices *packedKernels, matrix kernels.View, args *A, addrs ...kernels.Addr) {
	rows, width := matrix.Shape[0], matrix.Shape[1]
	k, n := choices.choose(matrix.DType, width, addrs...)
	limit := 256
	// Fewer, larger blocks also let a long row stay in the cache for a second sweep.
	if rows < 2*b.gpu.Multiprocessors || choices == &crossEntropyBothKernels {
		limit = 1024
	}
	launch(b, k, grid{x: min(rows, maxBlocks), threads: threadsFor(width/n, 4, limit)}, args)
}

type softmaxArgs struct {
	dst, src, dy     kernels.Addr
	rows, width, log int
}

// Softmax writes each row's softmax, or its logarithm.
func (b *Backend) Softmax(dst, src kernels.View, log bool) {
	defer b.enter().leave()
	args := softmaxArgs{dst.Addr, src.Addr, 0, src.Shape[0], src.Shape[1], int(flag(log))}
	launchOnRows(b, &softmaxKernels, src, &args, dst.Addr, src.Addr)
}

// SoftmaxBackward is the gradient of Softmax.
func (b *Backend) SoftmaxBackward(dx, dy, y kernels.View, log bool) {
	defer b.enter().leave()
	args := softmaxArgs{dx.Addr, y.Addr, dy.Addr, y.Shape[0], y.Shape[1], int(flag(log))}
	launchOnRows(b, &softmaxBackwardKernels, y, &args, dx.Addr, dy.Addr, y.Addr)
}

type crossEntropyArgs struct {
	loss, logSumExp, dLoss, logits, dLogits, targets kernels.Addr
	rows, width, classes                             int
	ignore                                           int64
	dLossStride                                      int
	fault                                            faultArgs
}

func (b *Backend) crossEntropyArgs(c kernels.CrossEntropy) crossEntropyArgs {
	return crossEntropyArgs{
		loss: c.Loss.Addr, logSumExp: c.LogSumExp.Addr, logits: c.Logits.Addr, targets: c.Targets.Addr,
		rows: c.Logits.Shape[0], width: c.Logits.Shape[1], classes: c.Classes, ignore: c.Ignore,
		fault: b.faults.at(c.Site),
	}
}

// CrossEntropy writes each row's loss, reading the logits once.
func (b *Backend) CrossEntropy(c kernels.CrossEntropy) {
	defer b.enter().leave()
	args := b.crossEntropyArgs(c)
	launchOnRows(b, &crossEntropyKernels, c.Logits, &args, args.logits)
}

// CrossEntropyBackward is the gradient of CrossEntropy.
func (b *Backend) CrossEntropyBackward(dLogits, dLoss kernels.View, c kernels.CrossEntropy) {
	defer b.enter().leave()
	args := b.crossEntropyArgs(c)
	args.dLogits, args.dLoss, args.dLossStride = dLogits.Addr, dLoss.Addr, dLoss.Strides[0]
	if !c.Loss.Present() {
		launchOnRows(b, &crossEntropyBackwardKernels, c.Logits, &args, args.logits, args.dLogits)
	} else if g, pays := b.stashedRows(c.Logits, dLogits); pays {
		launch(b, crossEntropyStashedKernels[c.Logits.DType], g, &args)
	} else {
		launchOnRows(b, &crossEntropyBothKernels, c.Logits, &args, args.logits, args.dLogits)
	}
}

// stashedRows returns the grid of cross_entropy_stashed, whose blocks each keep a row of logits in shared memory, and
// reports whether to use it. It pays for long rows if two blocks fit a multiprocessor, so that one reads while the other sums.
func (b *Backend) stashedRows(logits, dLogits kernels.View) (g grid, pays bool) {
	// foldBytes bounds the kernel's own arrays in shared memory.
	const threads, shortestRow, foldBytes = 512, 32 << 10, 512
	bytes := logits.Shape[1] * logits.DType.Size()
	g = grid{x: min(logits.Shape[0], 2*b.gpu.Multiprocessors), threads: threads, shared: bytes}
	aligned := (kernels.Addr(bytes)|logits.Addr|dLogits.Addr)%wideBytes == 0
	return g, aligned && bytes >= shortestRow && bytes+foldBytes <= sharedBytesPerBlock(b.gpu.Properties, 2)
}
