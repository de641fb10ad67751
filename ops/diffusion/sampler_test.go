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
	return map[Prediction]*ops.Tensor{Noise: noise, V: combine(at.alpha, noise, -at.sigma, x0), Clean: x0}[g.schedule.prediction]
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
	for _, s := range append(someSchedules(1000), Cosine(1000)) {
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
		"got 0":                             func() { Cosine(0) },
		"got 1.5 at timestep 1":             func() { FromBetas([]float64{0.1, 1.5}) },
		"stays at 1 at timestep 0":          func() { FromBetas([]float64{1e-20}) },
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
