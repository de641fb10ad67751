package diffusion

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/expect"
)

// gaussian is the best possible model of data that is normal with this mean and deviation.
type gaussian struct {
	schedule        *Schedule
	mean, deviation float64
}

func (g gaussian) Forward(x, t *ops.Tensor) *ops.Tensor {
	at, variance := g.schedule.levelAt(t.At(0)), g.deviation*g.deviation
	centred := x.AddScalar(-at.alpha * g.mean).Scale(1 / (at.alpha*at.alpha*variance + at.sigma*at.sigma))
	x0, noise := centred.Scale(at.alpha*variance).AddScalar(g.mean), centred.Scale(at.sigma)
	return g.schedule.Target(x0, t, noise)
}

// flow is where the exact solution of the sampling equation takes x from the last timestep.
func (g gaussian) flow(x *ops.Tensor) *ops.Tensor {
	at := g.schedule.levelAt(float64(g.schedule.Steps() - 1))
	return x.AddScalar(-at.alpha * g.mean).Scale(g.deviation / math.Hypot(at.alpha*g.deviation, at.sigma)).AddScalar(g.mean)
}

func someSchedules(steps int) []*Schedule {
	return []*Schedule{Linear(steps), Cosine(steps).Predicting(V), ScaledLinear(steps).Predicting(Clean), Sigmoid(steps).ZeroTerminalSNR().Predicting(V)}
}

func TestSamplersReachTheExactSolution(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise := ops.Randn(4000, 1)
	for _, s := range append(someSchedules(1000), Cosine(1000), RectifiedFlow(), RectifiedFlow().Shifted(2).Predicting(Clean), EDM(0.5), EDM(2).Predicting(V)) {
		model := gaussian{s, 0.3, 0.5}
		for method, tolerance := range map[string]float64{"ddim": 0.1, "euler": 0.1, "heun": 0.015, "dpmsolver": 0.015} {
			got := NewSampler(method, model, s, noise, 100, NoClip(), Karras()).Run()
			expect.Close(t, fmt.Sprint(method, " at Karras sigmas of the ", s), got, model.flow(noise), tolerance)
			got = NewSampler(method, model, s, noise, 100, NoClip()).Run()
			expect.Close(t, fmt.Sprint(method, " on the ", s), got, model.flow(noise), 0.05)
		}
		stats := DDPM(model, s, noise, 1000, NoClip()).Stats()
		expect.Near(t, "DDPM's mean", stats.Mean, 0.3, 0.1)
		expect.Near(t, "DDPM's deviation", stats.Std, 0.5, 0.04)
	}
}

// With a single image as the data, each state must be that image with the first
// noise, at exactly the level of its timestep.
func TestEveryStepCountChainsAndEndsClean(t *testing.T) {
	const total = 23
	expect.Precision(t, ops.FP32)
	noise, image := ops.Randn(2, 3), ops.Full(0.4, 2, 3)
	for _, s := range someSchedules(total) {
		s = s.Predicting(max(s.prediction, V))
		for spacing, options := range [][]Option{nil, {Linspace()}, {Karras()}} {
			for steps := 1; steps <= total; steps++ {
				method := Methods()[(steps+spacing)%len(Methods())]
				what := fmt.Sprintf("%s in %d steps, spacing %d, on the %v", method, steps, spacing, s)
				first := s.AddNoise(image, ops.NewInts([]int{total - 1}, 1), noise)
				path := NewSampler(method, gaussian{s, 0.4, 0}, s, first, steps, options...).Trajectory()
				if len(slices.Compact(slices.Clone(path.Timesteps))) != steps || math.Abs(path.Timesteps[0]-(total-1)) > 1e-9 {
					t.Fatalf("%s visits %v", what, path.Timesteps)
				}
				expect.Close(t, what, path.Predicted[steps-1], image, 1e-5)
				if at := s.levelAt(path.Timesteps[steps-1]); method != "ddpm" {
					expect.Close(t, "the last state of "+what, path.Noisy[steps-1], combine(at.alpha, image, at.sigma, noise), 1e-3)
				}
			}
		}
	}
}

func TestShortSchedulesAreValid(t *testing.T) {
	for steps := 1; steps <= 40; steps++ {
		for _, s := range []*Schedule{Linear(steps), Cosine(steps), ScaledLinear(steps), Sigmoid(steps)} {
			if stats := DDIM(toy, s, start(), steps).Stats(); stats.NaNs > 0 || stats.Max > 1 || stats.Min < -1 {
				t.Errorf("the %v gives %+v", s, stats)
			}
		}
	}
}

func TestAnInterruptedSamplerGoesOn(t *testing.T) {
	s, polls := Linear(1000), 0
	sampler := NewSampler("dpmsolver", toy, s, start(), 8)
	sampler.Step()
	held := sampler.Images()
	expect.Panic(t, "interrupt", func() {
		defer interrupt.Enable(func() {
			if polls++; polls == 3 {
				panic(ops.Errorf("test", "interrupt"))
			}
		})()
		sampler.Run()
	})
	expect.Equal(t, "the sampler", sampler, "dpmsolver sampler of [2 3 2 2]: 3 of 8 steps taken")
	expect.Equal(t, "NoGrad afterwards", ops.CurrentModes().NoGrad, "false")
	calls := 0
	expect.Close(t, "the images", sampler.Run(), DPMSolver(toy, s, start(), 8, OnStep(func(*Sampler) { calls++ })), 0)
	expect.Close(t, "the images after one step", sampler.Trajectory().Noisy[1], held, 0)
	expect.Equal(t, "the calls of OnStep, and a step past the end", []any{calls, sampler.Step()}, "[8 false]")
}

// shifted adds its label to x.
type shifted struct{}

func (shifted) NullLabel() int { return 10 }

func (shifted) ForwardLabeled(x, _, labels *ops.Tensor) *ops.Tensor {
	return x.Add(labels.Reshape(-1, 1))
}

func TestTimestepsAreIntegersUnlessFractional(t *testing.T) {
	var seen []ops.DType
	spy := ModelFunc(func(x, t *ops.Tensor) *ops.Tensor {
		seen = append(seen, t.DType())
		return x
	})
	DDIM(spy, Linear(50), start(), 2)
	DDIM(spy, Linear(50), start(), 2, Timesteps(9, 2.5))
	expect.Equal(t, "the types", seen, "[int64 int64 float32 float32]")
}

func TestGuidance(t *testing.T) {
	x, steps, labels := ops.Zeros(2, 1), ops.Zeros(2), ops.NewInts([]int{1, 4}, 2)
	for scale, want := range map[float64]string{0: "[10 10]", 1: "[1 4]", 3: "[-17 -8]"} {
		expect.Equal(t, "the guided output", Guided(shifted{}, labels, scale).Forward(x, steps).Floats(), want)
	}
	expect.Near(t, "the mean label after dropping", DropLabels(shifted{}, ops.Zeros(10000).To(ops.Int64), 0.2).Mean().Item(), 2, 0.1)
}

// The best model's loss on normal data has a closed form.
func TestLosses(t *testing.T) {
	expect.Precision(t, ops.FP32)
	s := Cosine(10)
	losses := s.LossByTimestep(gaussian{s, 0, 0.5}, ops.Randn(100, 200).Scale(0.5), 4)
	expect.Equal(t, "the timesteps", losses.Timesteps, "[0 3 6 9]")
	for i, step := range losses.Timesteps {
		signal := 0.25 * s.alphaBar[step]
		expect.Near(t, "the loss", losses.Losses[i], signal/(signal+1-s.alphaBar[step]), 0.05)
	}
	silent, x0, weighted := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.Scale(0) }), ops.Zeros(20000, 2), 0.0
	for _, logSNR := range s.LogSNR() {
		weighted += min(1, 2/math.Exp(logSNR)) / 10
	}
	expect.Near(t, "the loss of predicting no noise", s.Loss(silent, x0).Item(), 1, 0.03)
	expect.Near(t, "its min-SNR loss", s.MinSNRLoss(silent, x0, 2).Item(), weighted, 0.03)
}

func TestMisuse(t *testing.T) {
	s := Linear(50)
	for want, f := range map[string]func(){
		"from 1 to 50 steps":                func() { DDIM(toy, s, start(), 51) },
		"an option is nil":                  func() { DDIM(toy, s, start(), 2, nil) },
		"got 0":                             func() { Cosine(0) },
		"got 1.5 at timestep 1":             func() { FromBetas([]float64{0.1, 1.5}) },
		"still 1 at the last timestep":      func() { FromBetas([]float64{1e-20}) },
		"starts above 0":                    func() { FromAlphaBar(5, math.Sin) },
		"got NaN at 0.6":                    func() { FromAlphaBar(5, func(u float64) float64 { return math.Sqrt(0.5 - u) }) },
		"got 1 throughout":                  func() { FromAlphaBar(5, func(float64) float64 { return 1 }) },
		"needs a diffusion.RectifiedFlow":   func() { s.Shifted(3) },
		"only with diffusion.EDM":           func() { s.Predicting(Preconditioned) },
		"only for Euler and Heun":           func() { DDIM(toy, s, start(), 2, Churn(1)) },
		"one of Seeds for each of 2":        func() { DDPM(toy, s, start(), 2, Seeds(1)) },
		"leaves none of 4 steps":            func() { DDIM(toy, s, start(), 4, From(start(), 0.2)) },
		"match the noise":                   func() { DDIM(toy, s, start(), 4, From(ops.Zeros(2, 3, 4, 4), 0.5)) },
		"images of floats":                  func() { From(start().To(ops.Int64), 0.5) },
		"got values from -2 to 2":           func() { Inpaint(start(), start()) },
		"broadcasts to [2 3 2 2], got [3]":  func() { DDIM(toy, s, start(), 4, Inpaint(start(), ops.Ones(3))) },
		"computed by ops from x":            func() { DDIM(toy, s, start(), 4, Steer(func(_, _, t *ops.Tensor) *ops.Tensor { return t }, 1)) },
		"1001":                              func() { RectifiedFlow().AddNoise(start(), ops.Full(1000.5, 1), start()) },
		"needs a function that falls":       func() { FromAlphaBar(5, math.Exp) },
		"Timesteps that fall":               func() { DDIM(toy, s, start(), 2, Timesteps(3, 9)) },
		"only for DDIM":                     func() { Heun(toy, s, start(), 2, Eta(1)) },
		`dpmsolver, got "plms"`:             func() { NewSampler("plms", toy, s, start(), 2) },
		"must return the shape it is given": func() { DDIM(toy, s, ops.Zeros(2, 3), 2) },
		"needs 1 timestep or 2":             func() { s.AddNoise(start(), s.RandomSteps(3), start()) },
		"50":                                func() { s.AddNoise(start(), ops.NewInts([]int{50}, 1), start()) },
		"-1":                                func() { s.AddNoise(start(), ops.NewInts([]int{-1}, 1), start()) },
		"zero terminal SNR":                 func() { s.ZeroTerminalSNR().Loss(toy, start()) },
		"has 3 labels for 2 images":         func() { DDIM(Guided(shifted{}, s.RandomSteps(3), 2), s, start(), 2) },
	} {
		expect.Panic(t, want, f)
	}
}

func TestAModelMayChangeItsInput(t *testing.T) {
	noise := ops.Randn(2, 3)
	plain := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.Scale(0.9) })
	inPlace := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.ScaleInPlace(0.9) })
	for _, method := range Methods() {
		sample := func(model Model) *ops.Tensor {
			ops.Seed(1)
			return NewSampler(method, model, Linear(100), noise, 3, NoClip()).Run()
		}
		expect.Close(t, method, sample(inPlace), sample(plain), 0)
	}
}

func TestOnlyImagesAreClippedByDefault(t *testing.T) {
	three := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return ops.Full(3, x.Shape()...) })
	for want, shapes := range map[float64][][]int{1: {{2, 1, 2, 2}, {2, 3, 2, 2}}, 3: {{2}, {2, 2}, {2, 3, 5}, {2, 4, 2, 2}, {2, 3, 2, 2, 2}}} {
		for _, shape := range shapes {
			for _, method := range Methods() {
				got := NewSampler(method, three, Linear(100).Predicting(Clean), ops.Randn(shape...), 4).Run()
				expect.Close(t, fmt.Sprint(method, shape), got, ops.Full(want, shape...), 0)
			}
		}
	}
}

// A trained model is never exact, and on points no clipping hides its error at the cosine schedule's last timestep.
func TestASmallErrorInTheNoiseStaysSmall(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise := ops.Randn(2000, 1)
	for _, s := range []*Schedule{Cosine(1000), Cosine(20), Linear(1000)} {
		exact := gaussian{s, 2, 0.5}
		trained := ModelFunc(func(x, t *ops.Tensor) *ops.Tensor { return exact.Forward(x, t).AddScalar(0.02) })
		for _, method := range Methods() {
			for _, options := range [][]Option{nil, {Linspace()}, {Karras()}} {
				stats := NewSampler(method, trained, s, noise, 20, options...).Run().Stats()
				expect.Near(t, fmt.Sprint("the mean of ", method, " on the ", s), stats.Mean, 2, 0.07)
			}
		}
	}
}

// With no noise predicted, DDIM only rescales, however few its steps.
func TestLinearSchedulesFollowTheTextbook(t *testing.T) {
	silent := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return ops.ZerosLike(x) })
	for _, total := range []int{50, 100, 1000} {
		for steps := 1; steps <= 5; steps++ {
			s := Linear(total)
			expect.Near(t, fmt.Sprint(steps, " steps on the ", s), DDIM(silent, s, ops.Ones(1, 1), steps).Item(), 1/math.Sqrt(s.AlphaBar()[total-1]), 1e-5)
		}
	}
}

func TestDPMSolverSurvivesALongStep(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise := ops.Linspace(-2, 2, 9).Reshape(-1, 1)
	for _, s := range []*Schedule{Cosine(1000), Linear(1000), ScaledLinear(1000), RectifiedFlow()} {
		for _, steps := range []int{10, 15, 20, 50} {
			model, uneven := gaussian{s, 0, 0.3}, trailing(1000, steps)
			uneven[steps/2] = uneven[steps/2-1] - 0.01
			for name, spacing := range map[string]Option{"linspace": Linspace(), "near the end": Timesteps(append(trailing(1000, steps-1), 3)...), "uneven": Timesteps(uneven...)} {
				miss := func(method string) float64 {
					return NewSampler(method, model, s, noise, steps, spacing).Run().Sub(model.flow(noise)).Abs().Max().Item()
				}
				if second, first := miss("dpmsolver"), miss("ddim"); !(second < first) {
					t.Errorf("in %d %s steps on the %v, DPM-Solver misses by %.3g and DDIM by %.3g", steps, name, s, second, first)
				}
			}
		}
	}
}

func TestSchedulesOfOnesOwn(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise := ops.Randn(1000, 1)
	for name, alphaBar := range map[string]func(float64) float64{
		"flat at first":      func(u float64) float64 { return 1 - math.Pow(u, 6) },
		"ends below zero":    func(u float64) float64 { return 1 - math.Sqrt(u+0.0001) },
		"zero long before":   func(u float64) float64 { return 1 - 1.3*u },
		"flat in the middle": func(u float64) float64 { return 1 - min(u, 0.4)*1.25 - max(u-0.6, 0)*1.25 },
		"underflows":         func(u float64) float64 { return math.Exp(-2000*math.Pow(u, 12)) * (1 - u) },
	} {
		own := FromAlphaBar(1000, alphaBar)
		expect.Near(t, "ᾱ halfway, "+name, own.AlphaBar()[499], alphaBar(0.5)/alphaBar(0), 1e-6)
		for _, s := range []*Schedule{own, own.Predicting(V), own.ZeroTerminalSNR().Predicting(Clean)} {
			model := gaussian{s, 0.3, 0.5}
			if loss := s.MinSNRLoss(ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x }), noise, 5).Item(); !(loss < 100) {
				t.Errorf("%s, predicting %v: the loss is %v", name, s.prediction, loss)
			}
			for _, method := range Methods() {
				for _, options := range [][]Option{nil, {Linspace()}} {
					stats := NewSampler(method, model, s, noise, 100, options...).Run().Stats()
					if stats.NaNs+stats.Infs > 0 || math.Abs(stats.Mean-0.3) > 0.06 || math.Abs(stats.Std-0.5) > 0.12 {
						t.Errorf("%s, %s, predicting %v: the samples have %+v", name, method, s.prediction, stats)
					}
				}
			}
		}
	}
}

func TestChurnKeepsTheDistribution(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise := ops.Randn(8000, 1)
	for _, s := range []*Schedule{EDM(0.5), RectifiedFlow(), Linear(1000)} {
		model := gaussian{s, 0.3, 0.5}
		churned := Heun(model, s, noise, 100, Churn(20))
		expect.Near(t, "the mean on the "+s.name, churned.Stats().Mean, 0.3, 0.06)
		expect.Near(t, "the deviation on the "+s.name, churned.Stats().Std, 0.5, 0.04)
		if distance := churned.Sub(model.flow(noise)).Stats().Std; distance < 0.3 {
			t.Errorf("on the %v, churn moved the samples by only %.3g", s, distance)
		}
	}
}

func TestAPictureDoesNotDependOnItsBatch(t *testing.T) {
	before := ops.CurrentModes()
	for _, method := range Methods() {
		sample := func(seeds ...int) *ops.Tensor {
			return NewSampler(method, toy, Linear(100), SeededNoise(seeds, 3, 3, 3), 5, Seeds(seeds...), NoClip()).Run()
		}
		batch := sample(7, -1, 9)
		expect.Close(t, method, batch.Slice(0, 1, 2), sample(-1), 1e-6)
		if batch.Select(0, 0).Eq(batch.Select(0, 2)).Max().Item() != 0 {
			t.Errorf("%s: two seeds share a value", method)
		}
	}
	expect.Equal(t, "the random stream", ops.CurrentModes(), fmt.Sprint(before))
	s, seeds := Linear(1000), ops.Arange(300).Ints()
	stats := DDPM(gaussian{s, 0, 1}, s, SeededNoise(seeds, 20), 100, Seeds(seeds...)).Stats()
	expect.Near(t, "the deviation, which needs new noise at each step", stats.Std, 1, 0.06)
}

// Tilting N(m, s²) by exp(c·x0) moves its mean by c·s², and for normal data steering by the predicted image does that exactly.
func TestSteeringTiltsTheDistribution(t *testing.T) {
	expect.Precision(t, ops.FP32)
	noise, weight := ops.Linspace(-2, 2, 5).Reshape(-1, 1), ops.Ones(1).RequireGrad()
	for _, s := range append(someSchedules(1000), Cosine(1000), RectifiedFlow(), EDM(0.5)) {
		tilt := Steer(func(_, predicted, _ *ops.Tensor) *ops.Tensor { return predicted.Mul(weight).Neg() }, 2)
		got, want := Heun(gaussian{s, 0.3, 0.5}, s, noise, 50, tilt), Heun(gaussian{s, 0.8, 0.5}, s, noise, 50)
		expect.Close(t, "steering on the "+s.name, got, want, 0.01)
		expect.Equal(t, "a gradient left behind", []bool{weight.Grad() != nil, got.RequiresGrad()}, "[false false]")
	}
}

func TestAModelMayTakeGradients(t *testing.T) {
	score := ModelFunc(func(x, _ *ops.Tensor) (gradient *ops.Tensor) {
		ops.EnableGrad(func() { gradient = ops.Gradients(x.RequireGrad().Square().Sum().Scale(0.45), x)[0] })
		return gradient
	})
	plain := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.Scale(0.9) })
	expect.Close(t, "the samples", DDIM(score, Linear(100), start(), 4), DDIM(plain, Linear(100), start(), 4), 1e-5)
}
