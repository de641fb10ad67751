package cuda

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"kiln/kernels"
)

type attentionCase struct {
	b, h, tq, tk, d, dv int
	causal              bool
	offset, gap, shift  int
	// group is the query heads for each key head; 0 means 1.
	group int
	scale float64
	// hidden, if not 0, makes a mask that has this value at a third of its places, and in all of its row 1.
	hidden float32
}

type attentionTrial struct {
	*rig
	attentionCase
	q, k, v, mask, out, logSumExp, dOut, dq, dk, dV *operand
	// exact holds float64 results by batch and head.
	exact map[[2]int]*exactHead
}

// build lays heads out as models do, (B, T, H, D), where a gap stands for the other parts of a packed buffer.
func (c attentionCase) build(r *rig) *attentionTrial {
	r.shift, c.scale, c.group = c.shift, cmp.Or(c.scale, 1/math.Sqrt(float64(c.d))), cmp.Or(c.group, 1)
	hk := c.h / c.group
	array := func(create func(kernels.DType, []int, []int) *operand, heads, rows, columns, gap int) *operand {
		row := heads*columns + gap
		return create(r.dtype, []int{c.b, heads, rows, columns}, []int{rows * row, columns, row, 1})
	}
	t := &attentionTrial{
		rig: r, attentionCase: c, mask: &operand{}, exact: map[[2]int]*exactHead{},
		q: array(r.input, c.h, c.tq, c.d, c.gap), k: array(r.input, hk, c.tk, c.d, c.gap), v: array(r.input, hk, c.tk, c.dv, c.gap),
		dq: array(r.result, c.h, c.tq, c.d, c.gap), dk: array(r.result, hk, c.tk, c.d, c.gap), dV: array(r.result, hk, c.tk, c.dv, c.gap),
		out: array(r.result, c.h, c.tq, c.dv, 0), dOut: array(r.input, c.h, c.tq, c.dv, 0),
		logSumExp: r.result(kernels.Float32, []int{c.b, c.h, c.tq}, []int{c.h * c.tq, c.tq, 1}),
	}
	if c.hidden != 0 {
		t.mask = r.input(kernels.Float32, []int{c.b, c.h, c.tq, c.tk}, []int{c.tq * c.tk, 0, 1, c.tq})
		t.mask.each(func(i []int, offset int) {
			if i[1] == 0 && (i[2] == 1 || r.random.IntN(3) == 0) {
				t.mask.values[offset] = c.hidden
			}
		})
		r.send(t.mask)
	}
	return t
}

func (t *attentionTrial) call() kernels.Attention {
	return kernels.Attention{
		Q: t.q.View, K: t.k.View, V: t.v.View, Out: t.out.View, Mask: t.mask.View, LogSumExp: t.logSumExp.View,
		Scale: t.scale, Causal: t.causal, Offset: t.offset, TF32: t.tf32,
	}
}

func (t *attentionTrial) forward() { t.gpu.attend(t.call(), nil) }

func (t *attentionTrial) backward() { t.gpu.attend(t.call(), t.gradients()) }

func (t *attentionTrial) gradients() *attentionGradients {
	return &attentionGradients{t.dOut.View, t.dq.View, t.dk.View, t.dV.View}
}

// An exactHead holds the weights and the gradients of the logits, (Tq, Tk).
type exactHead struct {
	weights, dLogits [][]float64
	logSumExp        []float64
}

func sumOver(n int, term func(int) float64) (sum float64) {
	for i := range n {
		sum += term(i)
	}
	return sum
}

func (t *attentionTrial) head(index []int) *exactHead {
	b, h := index[0], index[1]
	if known := t.exact[[2]int{b, h}]; known != nil {
		return known
	}
	e := &exactHead{}
	for i := range t.tq {
		row, gradient := make([]float64, t.tk), make([]float64, t.tk)
		for j := range row {
			if row[j] = math.Inf(-1); !t.causal || j <= i+t.offset {
				row[j] = t.scale*sumOver(t.d, func(c int) float64 { return t.q.at(b, h, i, c) * t.k.at(b, h/t.group, j, c) }) + t.mask.at(b, h, i, j)
				gradient[j] = sumOver(t.dv, func(c int) float64 { return t.dOut.at(b, h, i, c) * t.v.at(b, h/t.group, j, c) })
			}
		}
		peak := max(slices.Max(row), -math.MaxFloat64)
		total := sumOver(t.tk, func(j int) float64 { return math.Exp(row[j] - peak) })
		for j := range row {
			row[j] = math.Exp(row[j]-peak) / cmp.Or(total, 1)
		}
		mean := sumOver(t.tk, func(j int) float64 { return row[j] * gradient[j] })
		for j := range row {
			gradient[j] = row[j] * (gradient[j] - mean)
		}
		e.weights, e.dLogits, e.logSumExp = append(e.weights, row), append(e.dLogits, gradient), append(e.logSumExp, peak+math.Log(total))
	}
	t.exact[[2]int{b, h}] = e
	return e
}

// verifier returns a function that checks a result, in the last heads only. want gives
// what one query head adds to an element, and takes that head in the element's index.
func (t *attentionTrial) verifier(heads int) func(name string, o *operand, want func(e *exactHead, i []int) float64) {
	return func(name string, o *operand, want func(*exactHead, []int) float64) {
		t.expect(name, o, math.MaxInt, func(i []int) float64 {
			group := t.h / o.Shape[1]
			if i[0]*t.h+(i[1]+1)*group <= t.b*t.h-heads {
				return o.at(i...)
			}
			return sumOver(group, func(member int) float64 {
				index := slices.Concat([]int{i[0], i[1]*group + member}, i[2:])
				return want(t.head(index), index)
			})
		})
	}
}

func (t *attentionTrial) checkForward(heads int) {
	verify := t.verifier(heads)
	verify("logSumExp", t.logSumExp, func(e *exactHead, i []int) float64 { return e.logSumExp[i[2]] })
	verify("out", t.out, func(e *exactHead, i []int) float64 {
		return sumOver(t.tk, func(j int) float64 { return e.weights[i[2]][j] * t.v.at(i[0], i[1]/t.group, j, i[3]) })
	})
}

func (t *attentionTrial) checkBackward(heads int) {
	verify := t.verifier(heads)
	t.tolerance *= 4 // A few rows, which see few keys, have gradients far above the typical size.
	verify("dq", t.dq, func(e *exactHead, i []int) float64 {
		return t.scale * sumOver(t.tk, func(j int) float64 { return e.dLogits[i[2]][j] * t.k.at(i[0], i[1]/t.group, j, i[3]) })
	})
	verify("dk", t.dk, func(e *exactHead, i []int) float64 {
		return t.scale * sumOver(t.tq, func(j int) float64 { return e.dLogits[j][i[2]] * t.q.at(i[0], i[1], j, i[3]) })
	})
	verify("dv", t.dV, func(e *exactHead, i []int) float64 {
		return sumOver(t.tq, func(j int) float64 { return e.weights[j][i[2]] * t.dOut.at(i[0], i[1], j, i[3]) })
	})
}

func TestOwnAttention(t *testing.T) {
	never := float32(math.Inf(-1))
	for _, c := range []attentionCase{
		{b: 2, h: 2, tq: 64, tk: 64, d: 32, dv: 32, gap: 128},
		{b: 1, h: 2, tq: 130, tk: 200, d: 32, dv: 16},
		{b: 1, h: 1, tq: 260, tk: 260, d: 64, dv: 64, causal: true, gap: 128},
		{b: 1, h: 2, tq: 129, tk: 65, d: 40, dv: 64},
		{b: 1, h: 1, tq: 70, tk: 200, d: 64, dv: 8, causal: true},
		{b: 1, h: 1, tq: 140, tk: 203, d: 64, dv: 64, causal: true, offset: 63},
		{b: 1, h: 1, tq: 270, tk: 90, d: 48, dv: 48, causal: true, offset: -150},
		{b: 1, h: 1, tq: 70, tk: 70, d: 16, dv: 16, causal: true, offset: -1 << 40},
		{b: 2, h: 3, tq: 1, tk: 77, d: 64, dv: 64, causal: true, offset: 76},
		{b: 1, h: 1, tq: 1, tk: 1, d: 1, dv: 1},
		{b: 2, h: 2, tq: 67, tk: 131, d: 5, dv: 9, gap: 3, hidden: never},
		{b: 1, h: 2, tq: 100, tk: 100, d: 32, dv: 32, causal: true, hidden: never},
		{b: 1, h: 1, tq: 9, tk: 70, d: 8, dv: 8, hidden: -math.MaxFloat32}, // Row 1 is then an even mix.
		{b: 1, h: 1, tq: 65, tk: 65, d: 32, dv: 32, shift: 1},
		{b: 1, h: 1, tq: 33, tk: 70, d: 8, dv: 8, causal: true, offset: 5, scale: -0.3},
		{b: 1, h: 2, tq: 70, tk: 140, d: 136, dv: 72, causal: true, offset: 60},
		{b: 1, h: 1, tq: 66, tk: 70, d: 7, dv: 150},
		{b: 1, h: 2, tq: 66, tk: 70, d: 136, dv: 150, hidden: never},
		{b: 2, h: 6, tq: 130, tk: 130, d: 64, dv: 64, causal: true, group: 3},
		{b: 1, h: 4, tq: 67, tk: 70, d: 72, dv: 9, hidden: never, group: 2},
		{b: 1, h: 2, tq: 140, tk: 77, d: 40, dv: 40, group: 2},
		{b: 1, h: 2, tq: 140, tk: 77, d: 80, dv: 80},
		{b: 1, h: 2, tq: 140, tk: 140, d: 128, dv: 96, causal: true, group: 2},
		{b: 1, h: 2, tq: 70, tk: 77, d: 160, dv: 160},
		{b: 2, h: 1, tq: 140, tk: 70, d: 256, dv: 256},
		{b: 1, h: 1, tq: 24, tk: 40, d: 512, dv: 512},
	} {
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			trial := c.build(r)
			r.run(trial.forward, trial.backward)
			trial.checkForward(c.b * c.h)
			trial.checkBackward(c.b * c.h)
		})
	}
}

// randomAttention has at most so many queries, and aligned heads.
func randomAttention(random *rand.Rand, queries int) attentionCase {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	c := attentionCase{b: pick(1, 2, 3), tq: 1 + random.IntN(queries), tk: 1 + random.IntN(pick(9, 150)), d: pick(8, 40, 64, 128), gap: pick(0, 8)}
	c.group, c.dv, c.causal, c.offset = pick(1, 1, 3), pick(c.d, c.d, 24), pick(0, 1) == 1, pick(c.tk-c.tq, c.tk/2, -1)
	c.h, c.hidden = c.group*pick(1, 2), []float32{0, 0, float32(math.Inf(-1)), -math.MaxFloat32}[random.IntN(4)]
	return c
}

func TestDecoding(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	cases := []attentionCase{{b: 1, h: 2, tq: 1, tk: 1024, d: 64, dv: 64}, {b: 40, h: 6, tq: 1, tk: 30, d: 16, dv: 16, group: 3, causal: true, offset: 20}}
	for i := range 24 {
		cases = append(cases, randomAttention(random, 1+i%2*3))
	}
	for _, c := range cases {
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			trial := c.build(r)
			r.run(trial.forward)
			trial.checkForward(c.b * c.h)
			if c.b <= 2 && c.b*c.h*c.tq <= r.gpu.gpu.Multiprocessors {
				trial = c.build(r)
				r.run(func() { r.gpu.decode(trial.call(), 11) })
				trial.checkForward(c.b * c.h)
			}
		})
	}
}

func TestAttentionByProducts(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	for i := range 12 {
		c := randomAttention(random, 40)
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			trial, bytes := c.build(r), []int{scoreBytes, 12 * c.tk * c.tq, 12 * c.tk * 16}[i%3]
			r.run(func() {
				r.gpu.attendByProducts(trial.call(), nil, bytes)
				r.gpu.attendByProducts(trial.call(), trial.gradients(), bytes)
			})
			trial.checkForward(c.b * c.h)
			trial.checkBackward(c.b * c.h)
		})
	}
}

var attentionBenchmarks = []attentionCase{
	{b: 32, h: 6, tq: 256, tk: 256, d: 32, dv: 32, gap: 2 * 6 * 32},
	{b: 32, h: 8, tq: 64, tk: 64, d: 32, dv: 32, gap: 2 * 8 * 32},
	{b: 16, h: 12, tq: 1024, tk: 1024, d: 64, dv: 64, gap: 2 * 12 * 64, causal: true},
	{b: 4, h: 8, tq: 512, tk: 512, d: 128, dv: 128},
}

func BenchmarkOwnAttention(b *testing.B) {
	for _, p := range productPrecisions[:2] {
		for _, c := range attentionBenchmarks {
			b.Run(fmt.Sprintf("%s/%dx%dx%dx%d", p.name, c.b, c.h, c.tq, c.d), func(b *testing.B) {
				trial := c.build(newRig(b, p))
				trial.run(trial.forward, trial.backward)
				trial.checkForward(1)
				trial.checkBackward(1)
				product := 2 * c.b * c.h * c.tq * c.tk * c.d / int(1+flag(c.causal))
				b.Run("forward", func(b *testing.B) { trial.measure(b, 2*product, trial.forward) })
				b.Run("backward", func(b *testing.B) { trial.measure(b, 5*product, trial.backward) })
			})
		}
	}
}
