package optim_test

import (
	"math"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/optim"
)

type tensors = []*ops.Tensor

// Each step accumulates two gradients and clips them, and one has a frozen parameter.
func TestStepsMatchPyTorch(t *testing.T) {
	want := expect.Arrays(t, "testdata/steps.safetensors")
	for name, build := range map[string]func(a, b *ops.Tensor) optim.Optimizer{
		"adamw": func(a, b *ops.Tensor) optim.Optimizer { return optim.NewAdamW(tensors{a, b}, 0.1) },
		"adamw groups": func(a, b *ops.Tensor) optim.Optimizer {
			return optim.NewAdamW(tensors{a}, 7, optim.Betas(0.8, 0.9), optim.Eps(1e-3), optim.WeightDecay(0.5)).
				AddGroup(tensors{b}, optim.RateScale(0.5), optim.WeightDecay(0))
		},
		"sgd": func(a, b *ops.Tensor) optim.Optimizer { return optim.NewSGD(tensors{a, b}, 0.1) },
		"sgd groups": func(a, b *ops.Tensor) optim.Optimizer {
			return optim.NewSGD(tensors{a}, 0, optim.Momentum(0.9), optim.WeightDecay(0.1)).AddGroup(tensors{b}, optim.Nesterov())
		},
	} {
		a, b := ops.Linspace(-1, 2, 7).RequireGrad(), ops.Linspace(1, 3, 3).RequireGrad()
		opt := build(a, b)
		opt.SetRate(0.1)
		for step := range 6 {
			opt.ZeroGrad()
			if b.RequireGrad(); step == 2 {
				b.Freeze()
			}
			for range 2 {
				a.Sin().Sum().Mul(b.Square().Sum()).Backward()
			}
			ops.ClipGradNorm(opt.Params(), 20)
			opt.Step()
		}
		expect.Close(t, name, ops.Concat(0, a, b), want[name], 1e-5)
	}
}

func TestSchedules(t *testing.T) {
	cosine := optim.Cosine(4, 20, 0.1)
	for i, want := range expect.Arrays(t, "testdata/steps.safetensors")["cosine"].Floats() {
		expect.Near(t, "the cosine", cosine(4+i), float64(want), 1e-6)
	}
	expect.Equal(t, "the ends", []float64{cosine(0), cosine(3), cosine(99), optim.Warmup(0)(0), optim.Warmup(2)(0)}, "[0.25 1 0.1 1 0.5]")
}

func TestEMA(t *testing.T) {
	p := ops.Zeros(2, 3, 2, 2).ChannelsLast().RequireGrad()
	ema := optim.NewEMA(tensors{p}, 0.9)
	ops.NoGrad(func() { p.Fill(1) })
	for range 5 {
		ema.Update()
	}
	average := 1 - math.Pow(0.9, 5)
	expect.Panic(t, "stop", func() {
		ema.Use(func() {
			expect.Near(t, "the weight in Use", p.Mean().Item(), average, 1e-6)
			panic(ops.Errorf("test", "stop"))
		})
	})
	expect.Near(t, "the weight after Use", p.Mean().Item(), 1, 0)
	ema.Apply()
	expect.Near(t, "the weight after Apply", p.Mean().Item(), average, 1e-6)
}

func TestMisuse(t *testing.T) {
	p := ops.Ones(2).RequireGrad()
	for want, f := range map[string]func(){
		"got no parameters":         func() { optim.NewAdamW(nil, 1) },
		"is no parameter":           func() { optim.NewAdamW(tensors{p.Scale(2)}, 1) },
		"was given twice":           func() { optim.NewAdamW(tensors{p}, 1).AddGroup(tensors{p}) },
		"got NaN":                   func() { optim.NewSGD(tensors{p}, math.NaN()) },
		`got "Momentum"`:            func() { optim.NewAdamW(tensors{p}, 1, optim.Momentum(0.9)) },
		"Nesterov needs a Momentum": func() { optim.NewSGD(tensors{p}, 1, optim.Nesterov()) },
		"below 1, got 1":            func() { optim.Betas(0.9, 1) },
		"warmup < total":            func() { optim.Cosine(5, 5, 0) },
	} {
		expect.Panic(t, want, f)
	}
}
