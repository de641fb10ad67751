package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"kiln/kernels"
)

type matMulCase struct {
	batch, m, n, k int
	// layout says of A and of B whether it is transposed: "nn", "nt", "tn" or "tt".
	layout                    string
	gap, shift                int
	fused, wide, sharedWeight bool
	activation                kernels.Activation
}

var matMulLayouts = []string{"nn", "nt", "tn", "tt"}

func activated(a kernels.Activation, x float64) float64 {
	return [...]float64{x, max(x, 0), x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))), x / (1 + math.Exp(-x))}[a]
}

// ownMatMul is MatMul with no vendor library.
func (b *Backend) ownMatMul(m kernels.MatMul) {
	p := matMulProduct(m)
	b.runProduct(&p)
}

// build returns the call, and a check of its result.
func (c matMulCase) build(r *rig, samples int) (kernels.MatMul, func()) {
	r.shift = c.shift
	matrices := func(rows, columns int, layout byte) *operand {
		shape := []int{c.batch, rows, columns}
		if layout == 't' {
			return r.input(r.dtype, shape, laidOut(shape, c.gap, 0, 2, 1))
		}
		return r.input(r.dtype, shape, laidOut(shape, c.gap, 0, 1, 2))
	}
	a, b := matrices(c.m, c.k, c.layout[0]), matrices(c.k, c.n, c.layout[1])
	if c.sharedWeight {
		b.Strides[0] = 0
	}
	shape, dtype := []int{c.batch, c.m, c.n}, r.dtype
	if c.wide {
		dtype = kernels.Float32
	}
	out, bias, add := r.result(dtype, shape, laidOut(shape, 0, 0, 1, 2)), &operand{}, &operand{}
	if c.fused {
		bias, add = r.input(dtype, []int{c.n}, []int{1}), r.input(dtype, shape, out.Strides)
	}
	return kernels.MatMul{C: out.View, A: a.View, B: b.View, Bias: bias.View, Add: add.View, Activation: c.activation, TF32: r.tf32}, func() {
		r.expect("C", out, samples, func(i []int) float64 {
			sum := bias.at(i[2]) + add.at(i...)
			for k := range c.k {
				sum += a.at(i[0], i[1], k) * b.at(i[0], k, i[2])
			}
			return activated(c.activation, sum)
		})
	}
}

func TestOwnMatMul(t *testing.T) {
	cases := []matMulCase{
		{batch: 1, m: 1, n: 1, k: 1, layout: "nn"},
		{batch: 1, m: 1, n: 1, k: 20001, layout: "nt", fused: true},
		{batch: 1, m: 1, n: 200, k: 1024, layout: "nt", fused: true},
		{batch: 1, m: 100, n: 1, k: 333, layout: "tn"},
		{batch: 1, m: 90, n: 70, k: 1, layout: "tt"},
		{batch: 1, m: 1100, n: 136, k: 8, layout: "nn"},
		{batch: 1, m: 19, n: 72, k: 777, layout: "tn", fused: true, wide: true},
		{batch: 1, m: 77, n: 200, k: 31, layout: "nt", fused: true},
		{batch: 300, m: 3, n: 3, k: 3, layout: "tn", fused: true},
	}
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 24 {
		unit := []int{1, 4, 8}[i%3]
		size := func() int { return unit * (1 + random.IntN(150/unit)) }
		cases = append(cases, matMulCase{
			1 + random.IntN(2), size(), size(), size(), matMulLayouts[i%4], unit * random.IntN(2), random.IntN(5) / 4,
			random.IntN(2) == 0, random.IntN(3) == 0, random.IntN(3) == 0, kernels.Activation(random.IntN(4)),
		})
	}
	for i := range 24 { // These have few rows.
		cases = append(cases, matMulCase{
			1 + i%5/4, []int{1, 1, 2, 4, 7, 16}[random.IntN(6)], 8*(1+random.IntN(30)) - i%4/3*3, 8 * (1 + random.IntN(20<<(i%3*2))), matMulLayouts[i%2], 8 * random.IntN(2), 0,
			random.IntN(2) == 0, random.IntN(3) == 0, random.IntN(3) == 0, kernels.Activation(random.IntN(4)),
		})
	}
	for _, c := range cases {
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			m, verify := c.build(r, 1<<16)
			r.run(func() { r.gpu.ownMatMul(m) })
			verify()
		})
	}
}

func TestEveryProductPlan(t *testing.T) {
	for i, layout := range matMulLayouts {
		inEachPrecision(t, layout, func(r *rig) {
			try := func(plan func(p *product) productPlan) {
				m, verify := matMulCase{batch: 2, m: 136, n: 136, k: 328, layout: layout, fused: true, activation: kernels.Activation(i)}.build(r, 1<<13)
				p := matMulProduct(m)
				r.run(func() { r.gpu.runPlan(&p, plan(&p)) })
				verify()
			}
			for _, splits := range []int{1, 5} {
				try(func(p *product) productPlan { return p.directPlan(splits) })
				for _, t := range (&product{dtype: r.dtype, tf32: r.tf32}).tilings() {
					try(func(p *product) productPlan { return p.tiledPlan(&t, splits) })
				}
			}
		})
	}
}

// runInHalves runs p as runProduct would if its axes were too long, depth times over.
func (b *Backend) runInHalves(p product, depth int) {
	if depth == 0 {
		b.runProduct(&p)
		return
	}
	first, second := p.halves()
	b.runInHalves(first, depth-1)
	b.runInHalves(second, depth-1)
}

func TestHalvesMakeAWholeMatMul(t *testing.T) {
	for _, layout := range matMulLayouts {
		r := newRig(t, productPrecisions[2])
		m, verify := matMulCase{batch: 2, m: 41, n: 39, k: 43, layout: layout, fused: true, activation: kernels.WithSiLU}.build(r, 1<<16)
		r.run(func() { r.gpu.runInHalves(matMulProduct(m), 3) })
		verify()
	}
}

func TestRadixDividesExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 10000 {
		d, n := 1+random.IntN(1<<random.IntN(31)), random.Uint32()>>1
		for _, n := range []uint32{n, n / uint32(d) * uint32(d), uint32(d - 1), 1<<31 - 1} {
			r := newRadix(d)
			if got := (uint32(uint64(n)*uint64(r.magic)>>32) + n) >> r.shift; got != n/uint32(d) {
				t.Fatalf("%d / %d gave %d", n, d, got)
			}
		}
	}
}

var matMulBenchmarks = []matMulCase{
	{batch: 1, m: 4096, n: 4096, k: 4096, layout: "nt"},
	{batch: 1, m: 16384, n: 2304, k: 768, layout: "nt"},
	{batch: 1, m: 16384, n: 768, k: 2304, layout: "nn"},
	{batch: 1, m: 2304, n: 768, k: 16384, layout: "tn", wide: true},
	{batch: 1, m: 8192, n: 576, k: 192, layout: "nt", fused: true},
	{batch: 1, m: 32, n: 256, k: 256, layout: "nt", fused: true},
	{batch: 1, m: 1, n: 3072, k: 768, layout: "nt"},
}

func BenchmarkOwnMatMul(b *testing.B) {
	for _, p := range productPrecisions {
		for _, c := range matMulBenchmarks {
			b.Run(fmt.Sprintf("%s/%dx%dx%d-%s", p.name, c.m, c.n, c.k, c.layout), func(b *testing.B) {
				r := newRig(b, p)
				m, verify := c.build(r, 300)
				work := func() { r.gpu.ownMatMul(m) }
				r.run(work)
				verify()
				r.measure(b, 2*c.m*c.n*c.k, work)
			})
		}
	}
}
