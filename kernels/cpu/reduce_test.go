package cpu

import (
	"math"
	"slices"
	"testing"

	"kiln/kernels"
)

func TestReduceAtAnyLayout(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i := range 40 {
			op, dtype, scale := kernels.ReduceOp(i%5), b.float, 0.5
			if i%4 == 0 && op != kernels.SumSquares && op != kernels.Prod {
				dtype, scale = kernels.Int64, 1
			}
			src := b.scattered(dtype, true, b.shape()...)
			if i >= 38 {
				src, op = b.normal(dtype, 700, 4, 30), kernels.Sum // long enough to be split
			}
			kept, spread := slices.Clone(src.Shape), make([]int, len(src.Shape))
			for axis, size := len(kept)-1, 1; axis >= 0; axis-- {
				if b.rng.IntN(2) == 0 || i >= 38 && axis == 0 {
					kept[axis] = 1
				} else {
					spread[axis], size = size, size*kept[axis]
				}
			}
			dst := b.scattered(dtype, false, kept...)
			want := slices.Repeat([]float64{[]float64{0, 0, 1, math.Inf(-1), math.Inf(1)}[op]}, dst.Len())
			terms := values(src)
			for n, at := range offsets(src.Shape, spread) {
				x, total := terms[n], want[at]
				want[at] = []float64{total + x, total + x*x, total * x, max(total, x), min(total, x)}[op]
			}
			for n := range want {
				want[n] *= scale
			}
			b.Reduce(op, dst, src, scale)
			b.check([]any{op, src}, dst, want, 1e-6)
		}
	})
}

func TestExtremesKeepNaNAtEveryPosition(t *testing.T) {
	const n = 37
	everywhere(t, func(b *bench) {
		x, positions := b.in(n, n), make([]float64, n)
		for i := range n {
			storeRow(fromRow(x, i).at(0, i), []float64{math.NaN()})
			positions[i] = float64(i)
		}
		for _, src := range []kernels.View{x, permuted(x, 1, 0)} {
			for _, op := range []kernels.ReduceOp{kernels.Maximum, kernels.Minimum} {
				dst, where := b.in(n, 1), b.blank(kernels.Int64, n, 1)
				b.Reduce(op, dst, src, 1)
				b.check(op, dst, slices.Repeat([]float64{math.NaN()}, n), 0)
				b.ArgReduce(op, where, src, 1)
				b.check(op, where, positions, 0)
			}
		}
	})
}

func TestSummaryAndHistogram(t *testing.T) {
	everywhere(t, func(b *bench) {
		pattern := []float64{1, 2, 3, 6, math.NaN(), math.Inf(-1), math.Inf(1)}
		x := permuted(b.from(b.float, slices.Repeat(pattern, 9000), 90, 700), 1, 0)
		got := b.Summarize(x)
		if got.Min != 1 || got.Max != 6 || math.Abs(got.Mean-3)+math.Abs(got.Variance-3.5) > 1e-12 || got.NaNs != 9000 || got.Infs != 18000 {
			b.Errorf("summary is %+v", got)
		}
		if got := b.Histogram(x, 2, 6, 4); !slices.Equal(got, []int{9000, 9000, 0, 9000}) {
			b.Errorf("histogram is %v", got)
		}
		if got := b.Summarize(b.out(3)); got.NaNs != 3 || !math.IsNaN(got.Min) || !math.IsNaN(got.Mean) || !math.IsNaN(got.Variance) {
			b.Errorf("summary of nothing finite is %+v", got)
		}
	})
}
