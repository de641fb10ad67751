package ops_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"kiln/ops"
)

func randomArray(random *rand.Rand, shape ...int) array {
	return build(func([]int) float64 { return float64(float32(random.NormFloat64())) }, shape...)
}

func TestUpdatesFollowTheirDefinitions(t *testing.T) {
	const rate, decay = 0.05, 0.1
	type state struct{ p, m, v float64 }
	for name, c := range map[string]struct {
		step func(p, m, v, steps []tensor)
		want func(s *state, g, step float64)
	}{
		"AdamW": {func(p, m, v, steps []tensor) {
			ops.AdamWStep(p, m, v, steps, ops.AdamWOptions{Rate: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, WeightDecay: decay})
		}, func(s *state, g, step float64) {
			s.m, s.v = 0.9*s.m+0.1*g, 0.999*s.v+0.001*g*g
			s.p -= rate * (decay*s.p + s.m/(1-math.Pow(0.9, step))/(math.Sqrt(s.v/(1-math.Pow(0.999, step)))+1e-8))
		}},
		"SGD": {func(p, _, _, _ []tensor) { ops.SGDStep(p, nil, ops.SGDOptions{Rate: rate}) },
			func(s *state, g, _ float64) { s.p -= rate * g }},
		"Nesterov": {func(p, m, _, _ []tensor) {
			ops.SGDStep(p, m, ops.SGDOptions{Rate: rate, Momentum: 0.8, WeightDecay: decay, Nesterov: true})
		}, func(s *state, g, _ float64) {
			g += decay * s.p
			s.m = 0.8*s.m + g
			s.p -= rate * (g + 0.8*s.m)
		}},
		"Lerp": {func(p, _, _, _ []tensor) { ops.LerpAll(p[:1], []tensor{p[0].Grad()}, 0.25) },
			func(s *state, g, _ float64) { s.p += 0.25 * (g - s.p) }},
	} {
		for _, l := range layouts {
			t.Run(name+"/"+l.name, func(t *testing.T) {
				random := rand.New(rand.NewPCG(1, 2))
				start := randomArray(random, 7, 33, 3, 3)
				p, idle := l.arrange(start.tensor(ops.Float32)).RequireGrad(), vector(4).RequireGrad()
				m, v := []tensor{ops.ZerosLike(p), vector(0)}, []tensor{ops.Zeros(p.Shape()...), vector(0)}
				steps, want := []tensor{ops.NewInts([]int{0}), ops.NewInts([]int{0})}, make([]state, p.Len())
				for i := range want {
					want[i].p = start.data[i]
				}
				for step := 1.0; step <= 4; step++ {
					g := randomArray(random, start.shape...)
					p.SetGrad(g.tensor(ops.Float32))
					c.step([]tensor{p, idle}, m, v, steps)
					for i := range want {
						c.want(&want[i], g.data[i], step)
						start.data[i] = want[i].p
					}
				}
				checkClose(t, "the parameter", p, start, 1e-5)
				checkValues(t, idle, 4)
			})
		}
	}
}

func TestBF16WeightsFollowEveryChange(t *testing.T) {
	usePrecision(t, ops.BF16)
	w, x := ops.Ones(1, 4).RequireGrad(), ops.Ones(1, 4)
	ops.Linear(x, w, nil).Sum().Backward()
	ops.SGDStep([]tensor{w}, nil, ops.SGDOptions{Rate: 0.5})
	checkValues(t, ops.Linear(x, w, nil), 2)
	w.Detach().Set(3.5, 0, 1)
	checkValues(t, ops.Linear(x, w, nil), 5)
	ops.LerpAll([]tensor{w}, []tensor{ops.Full(2, 1, 4)}, 1)
	checkValues(t, ops.Linear(x, w, nil), 8)
}

func TestClipGradNorm(t *testing.T) {
	params := []tensor{vector(0, 0).RequireGrad(), vector(0).RequireGrad(), vector(0).RequireGrad()}
	params[0].SetGrad(vector(3, 4))
	params[2].SetGrad(vector(12))
	checkValues(t, ops.GradNorms(params), 5, 0, 12)
	checkValues(t, ops.ClipGradNorm(params, 20), 13)
	checkValues(t, ops.ClipGradNorm(params, 1.3), 13)
	checkValues(t, params[0].Grad(), 0.3, 0.4)
	checkValues(t, ops.Norms([]tensor{vector(3, 9, 4).SliceStep(0, 0, 3, 2), ops.Zeros(0)}), 5, 0)
}

func TestABadIndexIsNamedAndTheWeightsSurvive(t *testing.T) {
	table := ops.Ones(5, 3).RequireGrad()
	step := func(id, label int) {
		table.ZeroGrad()
		loss := ops.CrossEntropy(ops.Embedding(table, ops.NewInts([]int{1, id})), ops.NewInts([]int{0, label}))
		loss.Backward()
		ops.SGDStep([]tensor{table}, nil, ops.SGDOptions{Rate: 1})
		loss.Item()
	}
	checkFails(t, "Embedding: index 5 is out of range [0, 5)", func() { step(5, 0) })
	checkFails(t, "Embedding: index -1 is out of range", func() { step(-1, 0) })
	checkFails(t, "CrossEntropy: index 3 is out of range [0, 3)", func() { step(0, 3) })
	checkValues(t, table.Min().Mul(table.Max()), 1)
	step(0, 0)
	checkValues(t, table.Max(), 4.0/3)
}

func TestARefusedUpdateChangesNothing(t *testing.T) {
	p, m, v, count := []tensor{vector(1, 2).RequireGrad()}, []tensor{ops.Zeros(2)}, []tensor{ops.Zeros(2)}, []tensor{ops.NewInts([]int{0})}
	p[0].SetGrad(vector(1, 1))
	checkFails(t, "listed twice", func() { ops.AdamWStep(p, m, m, count, ops.AdamWOptions{Rate: 1}) })
	checkFails(t, "betas in [0, 1)", func() { ops.AdamWStep(p, m, v, count, ops.AdamWOptions{Rate: 1, Beta2: 1}) })
	checkFails(t, "must be finite", func() { ops.SGDStep(p, nil, ops.SGDOptions{Rate: math.NaN()}) })
	checkValues(t, ops.Concat(0, p[0], m[0], v[0], count[0]), 1, 2, 0, 0, 0, 0, 0)
}

func TestATiedWeightIsClippedOnce(t *testing.T) {
	w := vector(1, 1).RequireGrad()
	w.SetGrad(vector(3, 4))
	checkValues(t, ops.ClipGradNorm([]tensor{w, w}, 1), 5)
	checkValues(t, w.Grad(), 0.6, 0.8)
}

func TestNormsOfExtremeGradients(t *testing.T) {
	for _, value := range []float64{3e19, 3e38, 1e-25} {
		for _, dtype := range []ops.DType{ops.Float32, ops.BFloat16} {
			params := []tensor{ops.Zeros(9000).To(dtype).RequireGrad(), ops.Zeros(1000).To(dtype).RequireGrad()}
			for _, p := range params {
				p.SetGrad(ops.Full(value, p.Len()))
			}
			stored := params[0].Grad().At(0)
			if norm := ops.GradNorms(params).At(1); value < 1e38 && math.Abs(norm/stored/math.Sqrt(1000)-1) > 1e-4 {
				t.Errorf("1000 gradients of %g in %v have a norm of %g", value, dtype, norm)
			}
			ops.ClipGradNorm(params, 100)
			if got, want := params[1].Grad().At(7), min(stored, 1); math.Abs(got/want-1) > 0.01 {
				t.Errorf("gradients of %g in %v are clipped to %g, want %g", value, dtype, got, want)
			}
		}
	}
}

func TestBackwardToLeavesOtherModelsAlone(t *testing.T) {
	own, other, unused := vector(2).RequireGrad(), vector(3).RequireGrad(), vector(4).RequireGrad()
	product := own.Mul(other).RetainGrad()
	loss := product.Square()
	if reached, others := loss.Leaves([]tensor{unused, own}); len(reached) != 1 || reached[0] != own || others != 1 {
		t.Errorf("the loss reaches %v and %d others", reached, others)
	}
	loss.BackwardTo([]tensor{own, unused})
	checkValues(t, ops.Concat(0, own.Grad(), product.Grad()), 36, 12)
	if other.HasGrad() || unused.HasGrad() || !own.HasGrad() {
		t.Errorf("the other leaves have the gradients %v and %v", other.Grad(), unused.Grad())
	}
}
