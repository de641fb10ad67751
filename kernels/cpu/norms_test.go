package cpu

import (
	"math"
	"testing"

	"kiln/kernels"
)

// exactNorm is any norm in float64. set says which elements are normalized together.
type exactNorm struct {
	y, dx, dWeight, dBias []float64
}

func normalize(x, dy, weight, bias []float64, set func(i int) int, rms, silu bool) exactNorm {
	const eps = 1e-7
	channels, sets := len(weight), set(len(x)-1)+1
	average := func(term func(i int) float64) []float64 {
		means := make([]float64, sets)
		for i := range x {
			means[set(i)] += term(i) * float64(sets) / float64(len(x))
		}
		return means
	}
	mean := average(func(i int) float64 { return when(rms, 0, x[i]) })
	variance := average(func(i int) float64 { return (x[i] - mean[set(i)]) * (x[i] - mean[set(i)]) })
	n := exactNorm{make([]float64, len(x)), make([]float64, len(x)), make([]float64, channels), make([]float64, channels)}
	unit := make([]float64, len(x))
	for i := range x {
		c, dz := i%channels, dy[i]
		unit[i] = (x[i] - mean[set(i)]) / math.Sqrt(variance[set(i)]+eps)
		if n.y[i] = unit[i]*weight[c] + bias[c]; silu {
			n.y[i], dz = n.y[i]*logistic(n.y[i]), dz*siluSlope(n.y[i])
		}
		n.dx[i], n.dWeight[c], n.dBias[c] = dz*weight[c], n.dWeight[c]+dz*unit[i], n.dBias[c]+dz
	}
	level := average(func(i int) float64 { return when(rms, 0, n.dx[i]) })
	slope := average(func(i int) float64 { return n.dx[i] * unit[i] })
	for i := range x {
		n.dx[i] = (n.dx[i] - level[set(i)] - unit[i]*slope[set(i)]) / math.Sqrt(variance[set(i)]+eps)
	}
	return n
}

// farFromZero has, in float32, a mean 10,000 times its spread.
func (b *bench) farFromZero(shape ...int) kernels.View {
	spread := when(b.float == kernels.Float32, 0.01, 30)
	return b.generate(b.float, func() float64 { return 100 + spread*b.rng.NormFloat64() }, shape...)
}

func (b *bench) normGrads(shape ...int) kernels.NormGrads {
	vector := func() kernels.View { return b.maybe(b.blank(kernels.Float32, shape[len(shape)-1])) }
	return kernels.NormGrads{DY: b.in(shape...), DX: b.out(shape...), Add: b.maybe(b.in(shape...)), DWeight: vector(), DBias: vector()}
}

func (b *bench) checkNorm(y kernels.View, g kernels.NormGrads, want exactNorm) {
	b.Helper()
	for i, add := range valuesOr(g.Add, 0, 0) {
		want.dx[i] += add
	}
	b.check("y", y, want.y, 2e-6)
	b.check("dx", g.DX, want.dx, 5e-6)
	b.check("dWeight", g.DWeight, want.dWeight, 1e-5)
	b.check("dBias", g.DBias, want.dBias, 1e-5)
}

func TestRowNorm(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i, size := range [][2]int{{3, 5}, {1, 33}, {2, 32768}, {700, 75}, {9, 16}, {300, 7}} {
			rows, cols := size[0], size[1]
			n := kernels.RowNorm{
				X: b.farFromZero(rows, cols), Weight: b.maybe(b.normal(kernels.Float32, cols)), Bias: b.maybe(b.normal(kernels.Float32, cols)),
				Stats: b.blank(kernels.Float32, rows, kernels.StatsWidth), Eps: 1e-7, RMS: i%3 == 1,
			}
			y, sum, residual, g := b.out(rows, cols), b.out(rows, cols), kernels.View{}, b.normGrads(rows, cols)
			if i%2 == 1 {
				residual = b.in(rows, cols)
			}
			b.RowNorm(y, sum, residual, n)
			if residual.Present() {
				want := values(n.X)
				for i, x := range values(residual) {
					want[i] += x
				}
				b.check("sum", sum, want, 0)
				n.X = sum
			}
			b.RowNormBackward(g, n)
			row := func(i int) int { return i / cols }
			b.checkNorm(y, g, normalize(values(n.X), values(g.DY), valuesOr(n.Weight, 1, cols), valuesOr(n.Bias, 0, cols), row, n.RMS, false))
		}
	})
}

func TestGroupNorm(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i, size := range [][4]int{{2, 5, 6, 3}, {3, 1, 35, 5}, {1, 4100, 33, 3}, {2, 300, 20, 20}, {5, 9, 1, 1}, {2, 16, 64, 32}} {
			samples, positions, channels, groups := size[0], size[1], size[2], size[3]
			n := kernels.GroupNorm{
				X: b.farFromZero(size[:3]...), Weight: b.maybe(b.normal(kernels.Float32, channels)), Bias: b.maybe(b.normal(kernels.Float32, channels)),
				Stats: b.blank(kernels.Float32, samples, groups, kernels.StatsWidth), Groups: groups, Eps: 1e-7, SiLU: i%2 == 0,
			}
			y, g := b.out(size[:3]...), b.normGrads(size[:3]...)
			if i%3 != 0 && groups < channels {
				n.Shift = b.generate(kernels.Float32, func() float64 { return b.rng.Float64() / 50 }, samples, channels)
				g.DShift = b.blank(kernels.Float32, samples, channels)
			}
			b.GroupNorm(y, n)
			b.GroupNormBackward(g, n)

			channel := func(i int) int { return i/channels/positions*channels + i%channels }
			x, shift, dShift := values(n.X), valuesOr(n.Shift, 0, samples*channels), make([]float64, samples*channels)
			for i := range x {
				x[i] += shift[channel(i)]
			}
			group := func(i int) int { return channel(i) / (channels / groups) }
			want := normalize(x, values(g.DY), valuesOr(n.Weight, 1, channels), valuesOr(n.Bias, 0, channels), group, false, n.SiLU)
			for i, dx := range want.dx {
				dShift[channel(i)] += dx
			}
			b.check("dShift", g.DShift, dShift, 1e-5)
			b.checkNorm(y, g, want)
		}
	})
}
