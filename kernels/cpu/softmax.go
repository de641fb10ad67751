package cpu

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// eachRows runs a whole kernel over blocks of a matrix's rows.
func (b *backend) eachRows(v kernels.View, run func(w *worker, first, rows, cols int)) {
	b.begin()
	defer b.end()
	cols := v.Shape[1]
	b.eachSpan(rowBlocks(v.Shape[0], cols), func(w *worker, first, rows int) { run(w, first, rows, cols) })
}

// fromRow returns a dense matrix without its first rows.
func fromRow(v kernels.View, first int) matrix {
	if !v.Present() {
		return matrix{}
	}
	return rowsOf(v, v.Shape[1]).at(first, 0)
}

// exponentials writes exp(x - top) to y, where top is the row's maximum, and returns the rows' sums.
func (w *worker) exponentials(rows, cols int, y, x simd.Mat) (tops, sums []float32) {
	tops, sums = w.foldRows(kernels.Maximum, rows, cols, x), take[float32](w, rows)
	w.ExpSum(rows, cols, y, simd.ColumnOf(sums), x, simd.ColumnOf(tops))
	return tops, sums
}

func log32(x float32) float32 { return float32(math.Log(float64(x))) }

func (b *backend) Softmax(dst, src kernels.View, log bool) {
	b.eachRows(src, func(w *worker, first, rows, cols int) {
		x, y := w.read(rows, cols, fromRow(src, first)), w.stage(rows, cols, fromRow(dst, first))
		tops, sums := w.exponentials(rows, cols, y, x)
		if log {
			for i, sum := range sums {
				sums[i] = log32(sum)
			}
			w.LowerRows(rows, cols, y, x, simd.ColumnOf(tops), simd.ColumnOf(sums))
		} else {
			for i, sum := range sums {
				sums[i] = 1 / sum
			}
			w.ScaleRows(rows, cols, y, y, simd.ColumnOf(sums))
		}
		w.store(rows, cols, fromRow(dst, first), y)
	})
}

func (b *backend) SoftmaxBackward(dx, dy, y kernels.View, log bool) {
	b.eachRows(y, func(w *worker, first, rows, cols int) {
		result, above := w.read(rows, cols, fromRow(y, first)), w.read(rows, cols, fromRow(dy, first))
		below := w.stage(rows, cols, fromRow(dx, first))
		if log {
			sums := w.foldRows(kernels.Sum, rows, cols, above)
			w.scale(1, rows, simd.Repeat(sums), simd.Repeat(sums), -1)
			w.AddExp(rows, cols, below, result, w.filled(1, 0).Column(0), simd.ColumnOf(sums), above)
		} else {
			dots := w.mat(rows, 1).Column(0)
			w.RowDot(rows, cols, dots, result, above)
			w.SoftmaxGrad(rows, cols, below, result, above, dots, 1)
		}
		w.store(rows, cols, fromRow(dx, first), below)
	})
}

func (b *backend) CrossEntropy(c kernels.CrossEntropy) {
	total := c.Logits.Shape[0]
	targets := elements[int64](c.Targets.Addr, total)
	loss, logSumExp := elements[float32](c.Loss.Addr, total), elements[float32](c.LogSumExp.Addr, total)
	b.eachRows(c.Logits, func(w *worker, first, rows, _ int) {
		x := w.read(rows, c.Classes, fromRow(c.Logits, first))
		tops, sums := w.exponentials(rows, c.Classes, strided(w.mat(1, c.Classes), 0), x)
		for i, target := range targets[first:][:rows] {
			logSum := log32(sums[i])
			loss[first+i], logSumExp[first+i] = 0, tops[i]+logSum
			if target != c.Ignore && within(target, c.Classes) {
				loss[first+i] = tops[i] - x.Row(i, c.Classes)[target] + logSum
			}
		}
	})
	for _, target := range targets {
		if target != c.Ignore && !within(target, c.Classes) {
			b.raise(c.Site, target, c.Classes)
		}
	}
}

func (b *backend) CrossEntropyBackward(dLogits, dLoss kernels.View, c kernels.CrossEntropy) {
	targets, weights := elements[int64](c.Targets.Addr, c.Logits.Shape[0]), rowsOf(dLoss, dLoss.Strides[0])
	b.eachRows(c.Logits, func(w *worker, first, rows, cols int) {
		x, dx := w.read(rows, c.Classes, fromRow(c.Logits, first)), w.stage(rows, cols, fromRow(dLogits, first))
		// The softmax is taken afresh, since a large LogSumExp has lost the digits that it needs.
		_, factors := w.exponentials(rows, c.Classes, dx, x)
		scales := weights.at(first, 0).mat()
		for i, sum := range factors {
			factors[i] = scales.Row(i, 1)[0] / sum
		}
		w.ScaleRows(rows, c.Classes, dx, dx, simd.ColumnOf(factors))
		for i, target := range targets[first:][:rows] {
			row := dx.Row(i, cols)
			if target != c.Ignore && within(target, c.Classes) {
				row[target] -= scales.Row(i, 1)[0]
				row = row[c.Classes:]
			}
			clear(row)
		}
		w.store(rows, cols, fromRow(dLogits, first), dx)
	})
}
