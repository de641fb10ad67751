package cuda

import (
	"math"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

type reduceArgs struct {
	dst, src                       array
	kept, folded                   nest[[2]int64]
	partials, counters             kernels.Addr
	parameter                      float64
	dstStep                        int
	op, outputs, lanes, foldsInner int32
}

// A reducer is a kernel of src/reduce.cu, with the size of its State and the
// usual size of what it fetches.
type reducer struct {
	name                  string
	stateBytes, stepBytes int
}

var (
	wideSums        = [2]reducer{kernels.Float32: {"reduce_wide_f32", 16, wideBytes}, kernels.BFloat16: {"reduce_wide_bf16", 32, wideBytes}}
	floatReducer    = reducer{"reduce_float", 4, 4}
	integerReducer  = reducer{"reduce_integer", 8, 8}
	positionReducer = reducer{"reduce_position", 16, 4}
	summaryReducer  = reducer{"reduce_summary", int(unsafe.Sizeof(moments{})), 4}
)

const (
	reduceThreads = 512
	// A thread folds at least fewestSteps, to have loads in flight, and at most
	// mostSteps, so that a float32 sum stays accurate.
	fewestSteps, mostSteps = 4, 256
	// Up to aloneSteps a thread, one block is quicker than several that must meet.
	aloneSteps = 16
)

// Reduce folds src along the axes where dst has size 1.
func (b *Backend) Reduce(op kernels.ReduceOp, dst, src kernels.View, scale float64) {
	defer b.enter().writes(dst).reads(src).leave()
	b.reduce(op, dst, src, scale)
}

func (b *Backend) reduce(op kernels.ReduceOp, dst, src kernels.View, scale float64) {
	loop := reductionLoop(dst, src)
	args := reduceArgs{dst: arrayOf(dst), src: arrayOf(src), op: int32(op), parameter: scale}
	r, n := floatReducer, wideBytes/src.DType.Size()
	switch {
	case !src.DType.IsFloat():
		r = integerReducer
	case op <= kernels.SumSquares && movesInPacks(&loop, 0, src, n):
		r, args.dstStep = wideSums[src.DType], innerStride(&loop, 1)
		stepByPacks(&loop, n)
	}
	b.fold(r, &loop, &args)
}

// ArgReduce writes the first position of src's extreme along axis.
func (b *Backend) ArgReduce(op kernels.ReduceOp, dst, src kernels.View, _ int) {
	defer b.enter().leave()
	loop := reductionLoop(dst, src)
	b.fold(positionReducer, &loop, &reduceArgs{dst: arrayOf(dst), src: arrayOf(src), op: int32(op)})
}

// reductionLoop visits src, and dst with a stride of 0 along the folded axes.
func reductionLoop(dst, src kernels.View) kernels.Loop {
	var strides [kernels.MaxRank]int
	for axis, size := range dst.Shape {
		if size > 1 {
			strides[axis] = dst.Strides[axis]
		}
	}
	return kernels.Coalesce(src, kernels.View{Addr: dst.Addr, Strides: strides[:]})
}

// fold shares a reduction out among threads and blocks, and launches it.
func (b *Backend) fold(r reducer, loop *kernels.Loop, args *reduceArgs) {
	args.kept.count, args.folded.count = 1, 1
	for axis := loop.Rank - 1; axis >= 0; axis-- {
		if loop.Strides[1][axis] == 0 {
			args.folded.wrap(loop, axis)
		} else {
			args.kept.wrap(loop, axis)
		}
	}
	kept, steps := int(args.kept.count), int(args.folded.count)
	foldsInner := innerStride(loop, 1) == 0
	lanes := min(intmath.PowerOfTwo(intmath.CeilDiv(steps, fewestSteps)), reduceThreads)
	if !foldsInner {
		// Neighbouring outputs fill a cache line, or just a sector if one block can then take all steps.
		neighbours := 128 / r.stepBytes
		if steps <= aloneSteps*reduceThreads/(neighbours/4) {
			neighbours /= 4
		}
		lanes = min(lanes, reduceThreads/min(intmath.PowerOfTwo(kept), neighbours))
	}
	outputs := min(reduceThreads/lanes, intmath.PowerOfTwo(kept))
	g := grid{x: intmath.CeilDiv(kept, outputs), y: 1, threads: outputs * lanes}
	if g.x <= counterCount && steps > aloneSteps*lanes {
		busy := min(b.gpu.Multiprocessors*wideBytes/r.stepBytes/g.x, steps/(2*fewestSteps*lanes))
		g.y = min(max(busy, intmath.CeilDiv(steps, mostSteps*lanes)), maxGridYZ)
	}
	if g.y > 1 {
		args.partials, args.counters = b.scratch(g.y*kept*r.stateBytes), b.counters(g.x)
	}
	args.outputs, args.lanes, args.foldsInner = int32(outputs), int32(lanes), flag(foldsInner)
	launch(b, kernel{"reduce", r.name}, g, args)
}

// sumRows sums the middle axis of src, dense float32 (batch, rows, width). The
// sums of each batch lie dstStride elements after the last's.
func (b *Backend) sumRows(dst, src kernels.Addr, batch, rows, width, dstStride int) {
	b.reduce(kernels.Sum,
		kernels.View{Addr: dst, Shape: []int{batch, 1, width}, Strides: []int{dstStride, 0, 1}},
		kernels.View{Addr: src, Shape: []int{batch, rows, width}, Strides: []int{rows * width, width, 1}}, 1)
}

// moments mirrors Summary::State.
type moments struct {
	least, most, sum, squares float64
	nans, infs                int
}

// Summarize waits and describes src. It reads it twice, to centre the variance.
func (b *Backend) Summarize(src kernels.View) kernels.Summary {
	defer b.enter().leave()
	about := func(centre float64) (m moments) {
		loop, dst := kernels.Coalesce(src), b.scratch(summaryReducer.stateBytes)
		b.fold(summaryReducer, &loop, &reduceArgs{dst: array{data: dst}, src: arrayOf(src), parameter: centre})
		b.download(bytesOf(&m), dst)
		return m
	}
	m, nan := about(0), math.NaN()
	s := kernels.Summary{Min: nan, Max: nan, Mean: nan, Variance: nan, NaNs: m.nans, Infs: m.infs}
	if finite := float64(src.Len() - m.nans - m.infs); finite > 0 {
		s.Min, s.Max, s.Mean = m.least, m.most, m.sum/finite
		s.Variance = about(s.Mean).squares / finite
	}
	return s
}

type histogramArgs struct {
	src    array
	nest   nest[[1]int64]
	counts kernels.Addr
	lo, hi float64
	bins   int
}

// Histogram waits and counts src's finite values in equal bins.
func (b *Backend) Histogram(src kernels.View, lo, hi float64, bins int) []int {
	defer b.enter().leave()
	counts := make([]int, bins)
	raw := bytesOfSlice(counts)
	args := histogramArgs{src: arrayOf(src), counts: b.scratch(len(raw)), lo: lo, hi: hi, bins: bins}
	loop := kernels.Coalesce(src)
	args.nest.set(&loop)
	b.upload(args.counts, raw)
	blocks := min(intmath.CeilDiv(src.Len(), 8*reduceThreads), 4*b.gpu.Multiprocessors)
	launch(b, kernel{"reduce", "histogram"}, grid{x: blocks, threads: reduceThreads}, &args)
	b.download(raw, args.counts)
	return counts
}
