package cpu

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// A reduction sees its source as matrices with a row for each output and a
// column for each term, and loops over the axes that these leave out.
type reduction struct {
	op             kernels.ReduceOp
	src, dst       matrix // dst has a column for each output
	outputs, terms cut
	kept, folded   kernels.Loop // of src and dst
	// across is set if outputs, rather than terms, are neighbours in memory.
	across bool
}

// longestRun is how many terms are added in float32 before their sum moves to a float64.
const longestRun = 128

func (b *backend) Reduce(op kernels.ReduceOp, dst, src kernels.View, scale float64) {
	b.begin()
	defer b.end()
	r := planReduction(op, dst, src)
	switch {
	case !src.DType.IsFloat():
		reduce(b, r, 1, foldElements[int64])
	case op == kernels.Prod:
		reduce(b, r, scale, foldElements[float64])
	default:
		reduce(b, r, scale, foldVectors)
	}
}

func planReduction(op kernels.ReduceOp, dst, src kernels.View) *reduction {
	var strides [kernels.MaxRank]int
	for axis, size := range dst.Shape {
		if size > 1 {
			strides[axis] = dst.Strides[axis]
		}
	}
	dst.Shape, dst.Strides = src.Shape, strides[:len(src.Shape)]
	loop := kernels.Coalesce(src, dst)
	r := &reduction{op: op, kept: loop, folded: loop, across: loop.Strides[1][loop.Rank-1] != 0}
	for axis := loop.Rank - 1; axis >= 0; axis-- {
		if loop.Strides[1][axis] == 0 {
			takeAxis(&r.kept, axis)
		} else {
			takeAxis(&r.folded, axis)
		}
	}
	outputs, outputStrides := takeAxis(&r.kept, r.kept.Rank-1)
	terms, termStrides := takeAxis(&r.folded, r.folded.Rank-1)
	r.src = matrix{pointer(src.Addr), src.DType, outputStrides[0], termStrides[0]}
	r.dst = matrix{pointer(dst.Addr), dst.DType, 0, outputStrides[1]}
	if r.across {
		r.terms = evenCut(terms, longestRun, 1)
		r.outputs = evenCut(outputs, max(512, blockSize/r.terms.size), 16)
	} else {
		r.terms = evenCut(terms, blockSize, 16)
		r.outputs = rowBlocks(outputs, r.terms.size)
	}
	return r
}

// reduce has fold bring a matrix of so many terms into the totals of its rows.
func reduce[T number](b *backend, r *reduction, scale T, fold func(w *worker, r *reduction, totals []T, terms int, x matrix)) {
	units, steps := loopLen(&r.kept)*r.outputs.count(), loopLen(&r.folded)*r.terms.count()
	parts := partsFor(units, min(steps, steps*r.terms.size*r.outputs.size/blockSize))
	locate := func(unit int) (src, dst matrix, outputs int) {
		first, outputs := r.outputs.piece(unit % r.outputs.count())
		offsets := loopOffsets(&r.kept, unit/r.outputs.count())
		return r.src.skip(offsets[0]).at(first, 0), r.dst.skip(offsets[1]).at(0, first), outputs
	}
	inParts(b, units, parts, r.outputs.size, func(w *worker, unit, part int, totals []T) {
		src, _, outputs := locate(unit)
		for i := range totals {
			totals[i] = identity[T](r.op)
		}
		start := w.position
		for step, end := share(steps, parts, part); step < end; step++ {
			first, terms := r.terms.piece(step % r.terms.count())
			fold(w, r, totals[:outputs], terms, src.skip(loopOffsets(&r.folded, step/r.terms.count())[0]).at(0, first))
			w.position = start
		}
	}, func(_ *worker, unit int, totals []T) {
		_, dst, outputs := locate(unit)
		for i := range outputs {
			for part := 1; part < parts; part++ {
				totals[i] = merge(r.op, totals[i], totals[part*r.outputs.size+i])
			}
			totals[i] *= scale
		}
		storeRow(dst, totals[:outputs])
	})
}

func identity[T number](op kernels.ReduceOp) T {
	return convert[T]([...]float64{kernels.Prod: 1, kernels.Maximum: math.Inf(-1), kernels.Minimum: math.Inf(1)}[op])
}

func merge[T number](op kernels.ReduceOp, a, b T) T {
	switch op {
	case kernels.Prod:
		return a * b
	case kernels.Maximum:
		return max(a, b)
	case kernels.Minimum:
		return min(a, b)
	}
	return a + b
}

func foldElements[T number](w *worker, r *reduction, totals []T, terms int, x matrix) {
	row := take[T](w, terms)
	for i := range totals {
		loadRow(row, x.at(i, 0))
		for _, term := range row {
			totals[i] = merge(r.op, totals[i], term)
		}
	}
}

func foldVectors(w *worker, r *reduction, totals []float64, terms int, x matrix) {
	var folded []float32
	if r.across {
		folded = w.foldColumns(r.op, terms, len(totals), w.read(terms, len(totals), x.transposed()))
	} else {
		folded = w.foldRows(r.op, len(totals), terms, w.read(len(totals), terms, x))
	}
	for i, value := range folded {
		totals[i] = merge(r.op, totals[i], float64(value))
	}
}

func (w *worker) foldColumns(op kernels.ReduceOp, rows, cols int, x simd.Mat) []float32 {
	y := w.filled(cols, identity[float32](op))
	switch op {
	case kernels.Sum:
		w.addTo(rows, cols, y, x)
	case kernels.SumSquares:
		w.Map(kernels.MulAdd)(rows, cols, y, x, x, y, 0, 0)
	case kernels.Maximum:
		w.Map(kernels.Max)(rows, cols, y, x, y, none, 0, 0)
	case kernels.Minimum:
		w.Map(kernels.Min)(rows, cols, y, x, y, none, 0, 0)
	}
	return y.Row(0, cols)
}

func (w *worker) foldRows(op kernels.ReduceOp, rows, cols int, x simd.Mat) []float32 {
	y := take[float32](w, rows)
	switch op {
	case kernels.Sum:
		w.RowSum(rows, cols, simd.ColumnOf(y), x)
	case kernels.SumSquares:
		w.RowDot(rows, cols, simd.ColumnOf(y), x, x)
	case kernels.Maximum:
		w.RowMax(rows, cols, simd.ColumnOf(y), x, 1)
	case kernels.Minimum:
		w.RowMax(rows, cols, simd.ColumnOf(y), x, -1)
		for i := range y {
			y[i] = -y[i]
		}
	}
	return y
}

func (b *backend) ArgReduce(op kernels.ReduceOp, dst, src kernels.View, axis int) {
	b.begin()
	defer b.end()
	loop := kernels.Coalesce(dst, pinned(src, dst.Shape, axis))
	line, length := matrix{pointer(src.Addr), src.DType, 0, src.Strides[axis]}, src.Shape[axis]
	find := firstExtreme[float32]
	if src.DType == kernels.Int64 {
		find = firstExtreme[int64]
	}
	b.eachSpan(rowBlocks(dst.Len(), length), func(w *worker, first, n int) {
		start := w.position
		for i := first; i < first+n; i++ {
			offsets := loopOffsets(&loop, i)
			*cell[int64](repeated(dst), offsets[0]) = int64(find(w, op, length, line.skip(offsets[1])))
			w.position = start
		}
	})
}

func firstExtreme[T number](w *worker, op kernels.ReduceOp, length int, line matrix) (position int) {
	best, buffer := identity[T](op), take[T](w, min(length, blockSize))
	for first, n := range (cut{length, len(buffer)}).pieces {
		loadRow(buffer[:n], line.at(0, first))
		for j, x := range buffer[:n] {
			if x != x {
				return first + j
			}
			if op == kernels.Maximum && x > best || op == kernels.Minimum && x < best {
				best, position = x, first+j
			}
		}
	}
	return position
}
