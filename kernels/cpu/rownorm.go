package cpu

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// stats is the layout that [kernels.Norms] gives a set's statistics. lost is what rounding
// the mean to float32 left out, and scale is 1/√(variance + eps).
type stats struct{ mean, lost, scale, variance float32 }

func statsOf(m moments, eps float64) stats {
	mean, variance := float32(m.mean), m.squares/m.count
	return stats{mean, float32(m.mean - float64(mean)), float32(1 / math.Sqrt(variance+eps)), float32(variance)}
}

func statsIn(v kernels.View) []stats { return elements[stats](v.Addr, v.Len()/kernels.StatsWidth) }

func statsColumns(v kernels.View, first int) (mean, lost, scale simd.Column) {
	m := fromRow(v, first).mat()
	return m.Column(0), m.Column(1), m.Column(2)
}

func (b *backend) RowNorm(y, sum, residual kernels.View, n kernels.RowNorm) {
	b.eachRows(n.X, func(w *worker, first, rows, cols int) {
		x := w.read(rows, cols, fromRow(n.X, first))
		if residual.Present() {
			total := w.stage(rows, cols, fromRow(sum, first))
			w.combine(rows, cols, total, 1, x, 1, w.read(rows, cols, fromRow(residual, first)))
			w.store(rows, cols, fromRow(sum, first), total)
			x = w.read(rows, cols, fromRow(sum, first))
		}
		w.measureRows(statsIn(n.Stats)[first:][:rows], cols, x, n.RMS, n.Eps)
		mean, lost, scale := statsColumns(n.Stats, first)
		weight, bias := w.readOr(1, 1, cols, repeated(n.Weight)), w.readOr(0, 1, cols, repeated(n.Bias))
		result := w.stage(rows, cols, fromRow(y, first))
		w.RowNorm(rows, cols, result, x, mean, lost, scale, weight, bias)
		w.store(rows, cols, fromRow(y, first), result)
	})
}

// measureRows sums twice: the second time about the first's rounded mean.
func (w *worker) measureRows(results []stats, cols int, x simd.Mat, rms bool, eps float64) {
	rows := len(results)
	if rms {
		for i, squares := range w.foldRows(kernels.SumSquares, rows, cols, x) {
			results[i] = statsOf(moments{float64(cols), 0, float64(squares)}, eps)
		}
		return
	}
	centres, sums, squares := w.foldRows(kernels.Sum, rows, cols, x), take[float32](w, rows), take[float32](w, rows)
	w.scale(1, rows, simd.Repeat(centres), simd.Repeat(centres), 1/float32(cols))
	w.RowMoments(rows, cols, simd.ColumnOf(sums), simd.ColumnOf(squares), x, simd.ColumnOf(centres))
	for i := range results {
		results[i] = statsOf(momentsAbout(cols, centres[i], sums[i], squares[i]), eps)
	}
}

func (b *backend) RowNormBackward(g kernels.NormGrads, n kernels.RowNorm) {
	w := b.begin()
	defer b.end()
	cols := n.X.Shape[1]
	blocks := evenCut(n.X.Shape[0], min(blockSize/cols, longestRun), 1)
	parts := partsFor(1, n.X.Shape[0]/max(8, blockSize/cols))
	weight := w.readOr(1, 1, cols, repeated(n.Weight))
	// The sum's rows are the gradients of the weight and the bias.
	b.accumulate(1, parts, 2, cols, func(w *worker, _, part int, sum simd.Mat) {
		start := w.position
		for block, end := share(blocks.count(), parts, part); block < end; block++ {
			first, rows := blocks.piece(block)
			w.addTo(1, 2*cols, sum, w.rowNormGradients(&g, &n, first, rows, weight))
			w.position = start
		}
	}, func(w *worker, _ int, sum simd.Mat) {
		for i, gradient := range []kernels.View{g.DWeight, g.DBias} {
			if gradient.Present() {
				w.store(1, cols, repeated(gradient), sum.At(i, 0))
			}
		}
	})
}

// rowNormGradients writes some rows of DX, and returns their share of DWeight followed by DBias.
func (w *worker) rowNormGradients(g *kernels.NormGrads, n *kernels.RowNorm, first, rows int, weight simd.Mat) simd.Mat {
	cols := n.X.Shape[1]
	x, dy := w.read(rows, cols, fromRow(n.X, first)), w.read(rows, cols, fromRow(g.DY, first))
	mean, lost, scale := statsColumns(n.Stats, first)
	parameters, sums := w.filled(2*cols, 0), w.mat(rows, 2)
	level, slope := sums.Column(0), sums.Column(1)
	w.RowNormSums(rows, cols, level, slope, parameters, parameters.At(0, cols), dy, x, mean, lost, scale, weight)
	if !g.DX.Present() {
		return parameters
	}
	w.scale(1, 2*rows, sums, sums, -1/float32(cols))
	if n.RMS {
		level = w.filled(1, 0).Column(0)
	}
	dx := w.stage(rows, cols, fromRow(g.DX, first))
	w.RowNormGrad(rows, cols, dx, dy, x, mean, lost, scale, weight, slope, level, w.readOr(0, rows, cols, fromRow(g.Add, first)))
	w.store(rows, cols, fromRow(g.DX, first), dx)
	return parameters
}
