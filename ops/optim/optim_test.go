package optim_test

import (
	"math"
	"runtime"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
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
		"its Config sets EMA":       func() { (*optim.EMA)(nil).Use(func() {}) },
		"EMA.Use: needs a function": func() { optim.NewEMA(tensors{p}, 0.9).Use(nil) },
		"from 0 to 1, got 999":      func() { (&optim.EMA{Decay: 999}).Update() },
		"warmup < total":            func() { optim.Cosine(5, 5, 0) },
	} {
		expect.Panic(t, want, f)
	}
}

// PyTorch orthogonalizes in bfloat16, and takes no filters: its twin of (2, 3, 2, 2) is (2, 12).
func TestMuonMatchesPyTorch(t *testing.T) {
	want := expect.Arrays(t, "testdata/steps.safetensors")
	for name, options := range map[string][]optim.Option{"muon": nil, "muon matched": {optim.MatchAdamW()}} {
		values := func(n int) *ops.Tensor { return ops.Linspace(-1, 2, n).Square().Sin() }
		params := tensors{values(21).Reshape(7, 3).RequireGrad(), values(24).Reshape(2, 3, 2, 2).ChannelsLast().RequireGrad(), values(3).RequireGrad()}
		flat := func() *ops.Tensor { return ops.Concat(0, params[0].Reshape(-1), params[1].Reshape(-1), params[2]) }
		start, opt := flat(), optim.NewMuon(params, 0.05, options...)
		for range 4 {
			for _, p := range params {
				p.SetGrad(p.Scale(5).Cos())
			}
			opt.Step()
		}
		expect.Close(t, name, flat().Sub(start), want[name], 0.03)
	}
}

var everyOptimizer = map[string]func(tensors) optim.Configurable{
	"AdamW": func(params tensors) optim.Configurable { return optim.NewAdamW(params, 1e-3) },
	"SGD":   func(params tensors) optim.Configurable { return optim.NewSGD(params, 1e-4, optim.Momentum(0.9)) },
	"Muon":  func(params tensors) optim.Configurable { return optim.NewMuon(params, 1e-3) },
}

func TestBFloat16ParametersMoveAsFloat32Ones(t *testing.T) {
	for name, build := range everyOptimizer {
		exact, rounded := ops.Ones(2, 2).RequireGrad(), ops.Ones(2, 2).To(ops.BFloat16).RequireGrad()
		opt, ema := build(tensors{exact, rounded}), optim.NewEMA(tensors{exact, rounded}, 0.999)
		for step := range 300 {
			if step == 100 { // an edit from outside wins over the optimizer's float32 copy
				ops.NoGrad(func() { exact.Fill(2); rounded.Fill(2) })
			}
			exact.Add(rounded).Sum().Backward()
			opt.Step()
			opt.ZeroGrad()
			ema.Update()
		}
		expect.Close(t, name, rounded, exact.To(ops.BFloat16), 0)
		expect.Close(t, "the average under "+name, ema.Averages()[1], ema.Averages()[0], 1e-3)
		if rounded.At(0, 0) > 1.95 {
			t.Errorf("%s left the parameter at %v", name, rounded)
		}
	}
}

func TestAStepWithNoGradientIsAnError(t *testing.T) {
	for _, build := range everyOptimizer {
		p := ops.Ones(2, 2).RequireGrad()
		expect.Panic(t, "make the optimizer again", build(tensors{p}).Step)
		expect.Panic(t, "all are frozen", build(tensors{p.Freeze()}).Step)
		expect.Close(t, "the parameter", p, ops.Ones(2, 2), 0)
	}
}

func TestSettingsChangeAndKeepTheState(t *testing.T) {
	a, b := ops.Ones(1).RequireGrad(), ops.Ones(1).RequireGrad()
	opt := optim.NewSGD(tensors{a, b}, 1)
	opt.Set(optim.Momentum(0.5))
	a.Add(b).Backward()
	opt.Step()
	expect.OK(t, opt.SetSettings(map[*ops.Tensor]map[string]float64{b: {"momentum": 0.25, "rate_scale": 2}}))
	for _, bad := range []map[string]float64{{"moment": 0.5}, {"momentum": 1}, {"eps": -1}, {"eps": math.NaN()}} {
		expect.Error(t, opt.SetSettings(map[*ops.Tensor]map[string]float64{a: bad}), "an optimizer")
	}
	opt.Step()
	expect.Equal(t, "the parameters", []any{a.Item(), b.Item(), opt.Settings(a)}, "[-1.5 -2.5 map[momentum:0.5 rate_scale:1]]")
}

// counter has a buffer that it replaces, and one that cannot be written.
type counter struct{ calls, mask *ops.Tensor }

func TestEMAPutsBuffersBack(t *testing.T) {
	norm, count, loose := nn.NewBatchNorm(2), &counter{ops.Zeros(1), ops.Ones(1).Expand(3)}, ops.Zeros(1)
	ema := optim.NewEMA(nn.Params([]any{nn.NewLinear(2, 2), norm, count, loose}), 0.9)
	runtime.GC()
	ema.Use(func() {
		norm.Forward(ops.Full(5, 3, 2))
		count.calls = count.calls.AddScalar(1)
		loose.Fill(1)
	})
	expect.Equal(t, "the buffers", []any{norm.RunningMean.Floats(), norm.NumBatchesTracked.Item(), count.calls.Item(), loose.Item()}, "[[0 0] 0 0 0]")
}
