package cpu

import (
	"math"
	"slices"
	"testing"

	"kiln/kernels"
)

func (b *bench) matrices(batch, rows, cols int, transposed bool) kernels.View {
	if transposed {
		return permuted(b.in(batch, cols, rows), 0, 2, 1)
	}
	return b.in(batch, rows, cols)
}

func (b *bench) checkMatMul(batch, rows, cols, depth, layout int) {
	result := kernels.DType(b.pick(int(b.float), int(kernels.Float32)))
	m := kernels.MatMul{
		C: b.blank(result, batch, rows, cols), A: b.matrices(batch, rows, depth, layout&1 != 0), B: b.matrices(batch, depth, cols, layout&2 != 0),
		Bias: b.maybe(b.normal(result, cols)), Add: b.maybe(b.normal(result, batch, rows, cols)),
		Activation: b.activation(),
	}
	left, right, bias, want := values(m.A), values(permuted(m.B, 0, 2, 1)), valuesOr(m.Bias, 0, cols), valuesOr(m.Add, 0, m.C.Len())
	for i := range want {
		want[i] += bias[i%cols] + dot(left[i/cols*depth:][:depth], right[(i/cols/rows*cols+i%cols)*depth:])
	}
	b.MatMul(m)
	b.check(m, m.C, activated(m.Activation, want), 3e-6)
}

// activation is none half of the time.
func (b *bench) activation() kernels.Activation { return kernels.Activation(b.pick(0, 0, 0, 1, 2, 3)) }

func activated(a kernels.Activation, values []float64) []float64 {
	for i, x := range values {
		values[i] = [...]float64{x, max(x, 0), x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))), x / (1 + math.Exp(-x))}[a]
	}
	return values
}

func dot(a, b []float64) (sum float64) {
	for i, x := range a {
		sum += x * b[i]
	}
	return sum
}

func TestMatMulAtTileEdges(t *testing.T) {
	everywhere(t, func(b *bench) {
		for cols := 1; cols <= 66; cols++ {
			b.checkMatMul(1, 1+cols%13, cols, b.pick(1, 7, 8, 19), cols%4)
		}
	})
}

func TestMatMulAtBlockEdges(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i, size := range [][4]int{{1, 271, 70, 33}, {1, 13, 530, 259}, {1, 5, 3, 4500}, {1, 2, 130, 65}, {40, 3, 4, 5}, {2, 1, 9, 2100}} {
			b.checkMatMul(size[0], size[1], size[2], size[3], i%2)
			b.checkMatMul(size[0], size[1], size[2], size[3], 3-i%2)
		}
	})
}

// A convCase has pairs of (height, width).
type convCase struct {
	samples, inputs, outputs int
	size, filter             [2]int
	kernels.Conv
}

func (c convCase) result(axis int) int {
	return (c.size[axis]+2*c.Padding[axis]-c.Dilation[axis]*(c.filter[axis]-1)-1)/c.Stride[axis] + 1
}

// operands draws x, w and y.
func (c convCase) operands(draw func(shape ...int) kernels.View) (x, w, y kernels.View) {
	return channelsFirst(draw(c.samples, c.size[0], c.size[1], c.inputs)),
		channelsFirst(draw(c.outputs, c.filter[0], c.filter[1], c.inputs/c.Groups)),
		channelsFirst(draw(c.samples, c.result(0), c.result(1), c.outputs))
}

func square(samples, inputs, outputs, size, filter, stride, groups int) convCase {
	pair := func(n int) [2]int { return [2]int{n, n} }
	return convCase{samples, inputs, outputs, pair(size), pair(filter),
		kernels.Conv{Stride: pair(stride), Padding: pair(filter / 2), Dilation: pair(1), Groups: groups}}
}

func channelsLast(v kernels.View) kernels.View { return permuted(v, 0, 2, 3, 1) }

func (b *bench) checkConv(c convCase) {
	x, w, dy := c.operands(b.in)
	dx, dw, y := c.operands(b.out)
	_, _, add := c.operands(b.in)
	bias, xs, ws, dys := b.maybe(b.normal(kernels.Float32, c.outputs)), values(channelsLast(x)), values(channelsLast(w)), values(channelsLast(dy))
	wantY, wantDX, wantDW := values(channelsLast(add)), make([]float64, len(xs)), make([]float64, len(ws))
	if add = b.maybe(add); !add.Present() {
		clear(wantY)
	}
	biases, group, height, width := valuesOr(bias, 0, c.outputs), c.inputs/c.Groups, c.result(0), c.result(1)
	for i := range wantY {
		k, q, p, n := i%c.outputs, i/c.outputs%width, i/c.outputs/width%height, i/c.outputs/width/height
		wantY[i] += biases[k]
		for tap := range c.filter[0] * c.filter[1] {
			row := p*c.Stride[0] - c.Padding[0] + tap/c.filter[1]*c.Dilation[0]
			col := q*c.Stride[1] - c.Padding[1] + tap%c.filter[1]*c.Dilation[1]
			if row < 0 || row >= c.size[0] || col < 0 || col >= c.size[1] {
				continue
			}
			xAt, wAt := ((n*c.size[0]+row)*c.size[1]+col)*c.inputs+k/(c.outputs/c.Groups)*group, (k*c.filter[0]*c.filter[1]+tap)*group
			wantY[i] += dot(xs[xAt:][:group], ws[wAt:])
			for j := range group {
				wantDX[xAt+j] += dys[i] * ws[wAt+j]
				wantDW[wAt+j] += dys[i] * xs[xAt+j]
			}
		}
	}
	b.ConvBackwardData(dx, dy, w, c.Conv)
	b.ConvBackwardFilter(dw, dy, x, c.Conv)
	c.Activation = b.activation()
	b.Conv(y, x, w, bias, add, c.Conv)
	b.check(c, channelsLast(y), activated(c.Activation, wantY), 1e-5)
	b.check(c, channelsLast(dx), wantDX, 1e-5)
	b.check(c, channelsLast(dw), wantDW, 1e-5)
}

func TestConvAtAnyGeometry(t *testing.T) {
	everywhere(t, func(b *bench) {
		for range 60 {
			c := convCase{samples: b.pick(1, 2, 3)}
			c.Groups = b.pick(1, 1, 2, 5)
			c.inputs, c.outputs = c.Groups*b.pick(1, 1, 3, 18), c.Groups*b.pick(1, 1, 2, 17)
			for axis := range 2 {
				c.filter[axis], c.Stride[axis], c.Padding[axis], c.Dilation[axis] = b.pick(1, 2, 3, 4), b.pick(1, 1, 2, 3), b.pick(0, 1, 4), b.pick(1, 1, 2, 3)
				c.size[axis] = max(1, c.Dilation[axis]*(c.filter[axis]-1)+1-2*c.Padding[axis]) + b.rng.IntN(7)
			}
			b.checkConv(c)
		}
	})
}

func TestConvAtBlockEdges(t *testing.T) {
	long := square(1, 2, 3, 1, 3, 1, 1)
	long.size[1] = 1500
	everywhere(t, func(b *bench) {
		for _, c := range []convCase{
			long, square(2, 3, 70, 25, 3, 1, 1), square(2, 70, 3, 25, 3, 1, 1), square(1, 131, 130, 3, 3, 1, 1),
			square(11, 300, 5, 4, 1, 1, 1), square(2, 20, 20, 35, 3, 2, 20), square(2, 20, 20, 35, 3, 1, 20), square(1, 4, 8, 47, 4, 2, 2),
		} {
			b.checkConv(c)
		}
	})
}

func TestWinograd(t *testing.T) {
	unpadded, wide := square(2, 16, 17, 13, 3, 1, 1), square(1, 16, 16, 3, 3, 1, 1)
	unpadded.Padding, wide.size[1] = [2]int{0, 3}, 290
	everywhere(t, func(b *bench) {
		for _, c := range []convCase{
			unpadded, wide, square(17, 99, 70, 3, 3, 1, 1), square(3, 16, 19, 29, 3, 1, 1), square(2, 34, 32, 10, 3, 1, 2),
			square(2, 16, 16, 21, 6, 2, 1), // the phases of its dx have 3 by 3 taps
		} {
			b.checkConv(c)
		}
	})
}

func (b *bench) checkAttention(keyHeads, queries, keys, depth, width int) {
	group := b.pick(1, 1, 3)
	heads := keyHeads * group
	interleaved := func(draw func(...int) kernels.View, heads, length, size int) kernels.View {
		return permuted(draw(1, length, heads, size), 0, 2, 1, 3)
	}
	hidden := func() float64 { return when(b.rng.IntN(3) == 0, math.Inf(-1), b.rng.NormFloat64()) }
	a := kernels.Attention{
		Q: interleaved(b.in, heads, queries, depth), K: interleaved(b.in, keyHeads, keys, depth), V: b.in(1, keyHeads, keys, width),
		Out: interleaved(b.out, heads, queries, width), LogSumExp: b.blank(kernels.Float32, 1, heads, queries),
		Mask:  b.maybe(permuted(b.generate(kernels.Float32, hidden, 1, heads, keys, queries), 0, 1, 3, 2)),
		Scale: 0.3, Causal: b.rng.IntN(2) == 0, Offset: b.pick(0, -2, keys-queries),
	}
	dOut := b.in(1, heads, queries, width)
	dq, dk, dv := interleaved(b.out, heads, queries, depth), b.out(1, keyHeads, keys, depth), interleaved(b.out, keyHeads, keys, width)
	b.Attention(a)
	b.AttentionBackward(dq, dk, dv, dOut, a)

	q, k, v, above, mask := values(a.Q), values(a.K), values(a.V), values(dOut), valuesOr(a.Mask, 0, heads*queries*keys)
	out, logSums := make([]float64, len(above)), make([]float64, heads*queries)
	wantDQ, wantDK, wantDV := make([]float64, len(q)), make([]float64, len(k)), make([]float64, len(v))
	addScaled := func(y []float64, factor float64, x []float64) {
		for i := range x {
			y[i] += factor * x[i]
		}
	}
	for i := range logSums {
		query, weights, firstKey, sum := q[i*depth:][:depth], mask[i*keys:][:keys], i/queries/group*keys, 0.0
		for j := range weights {
			weights[j] = when(a.Causal && j > i%queries+a.Offset, 0, math.Exp(weights[j]+a.Scale*dot(query, k[(firstKey+j)*depth:])))
			sum += weights[j]
		}
		if logSums[i] = math.Log(sum); sum == 0 {
			continue
		}
		for j, weight := range weights {
			addScaled(out[i*width:], weight/sum, v[(firstKey+j)*width:][:width])
		}
		for j, weight := range weights {
			key, gradient := firstKey+j, above[i*width:][:width]
			slope := a.Scale * weight / sum * (dot(gradient, v[key*width:]) - dot(gradient, out[i*width:]))
			addScaled(wantDV[key*width:], weight/sum, gradient)
			addScaled(wantDK[key*depth:], slope, query)
			addScaled(wantDQ[i*depth:], slope, k[key*depth:][:depth])
		}
	}
	b.check(a, a.Out, out, 3e-6)
	b.check(a, a.LogSumExp, logSums, 1e-6)
	b.check(a, dv, wantDV, 3e-6)
	tolerance := when(b.float == kernels.BFloat16, 1e-2, 5e-6) // these two start from Out, as it was rounded
	b.check(a, dq, wantDQ, tolerance)
	b.check(a, dk, wantDK, tolerance)
}

func TestAttention(t *testing.T) {
	everywhere(t, func(b *bench) {
		for _, size := range slices.Repeat([][5]int{{2, 1, 1, 1, 1}, {2, 1, 150, 8, 8}, {3, 7, 5, 9, 70}, {1, 200, 131, 8, 5}, {17, 3, 140, 4, 4}, {1, 2, 300, 67, 16}}, 3) {
			b.checkAttention(size[0], size[1], size[2], size[3], size[4])
		}
	})
}

func TestAttentionUnderAHugeFiniteMask(t *testing.T) {
	everywhere(t, func(b *bench) {
		for _, mask := range []float64{-1e9, -math.MaxFloat32} {
			a := kernels.Attention{
				Q: b.in(1, 1, 1, 2), K: b.in(1, 1, 4, 2), V: b.in(1, 1, 4, 1), Out: b.out(1, 1, 1, 1), Scale: 1,
				LogSumExp: b.blank(kernels.Float32, 1, 1, 1), Mask: b.from(kernels.Float32, slices.Repeat([]float64{mask}, 4), 1, 1, 1, 4),
			}
			dv := b.out(1, 1, 4, 1)
			b.Attention(a)
			b.AttentionBackward(b.out(1, 1, 1, 2), b.out(1, 1, 4, 2), dv, b.from(b.float, []float64{1}, 1, 1, 1, 1), a)
			b.check(mask, dv, []float64{0.25, 0.25, 0.25, 0.25}, 1e-7)
		}
	})
}
