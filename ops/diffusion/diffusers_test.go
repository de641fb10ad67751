package diffusion

import (
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
)

const fixture = "testdata/reference.safetensors"

func start() *ops.Tensor { return ops.Linspace(-2, 2, 24).Reshape(2, 3, 2, 2) }

// toy is the model of testdata/reference.py.
var toy = ModelFunc(func(x, t *ops.Tensor) *ops.Tensor {
	t = t.To(ops.Float32).Reshape(-1, 1, 1, 1)
	return x.Mul(t.Scale(1.0 / 2000).AddScalar(0.5)).Add(x.Scale(3).Sin().Mul(t.Scale(-1e-4).AddScalar(0.1)))
})

func TestSchedulesMatchDiffusers(t *testing.T) {
	want := expect.Arrays(t, fixture)
	for _, s := range []*Schedule{Linear(1000), ScaledLinear(1000), Cosine(1000), Sigmoid(1000), Linear(1000).ZeroTerminalSNR()} {
		for step, alphaBar := range want[s.Name()+"/alpha bar"].Floats() {
			expect.Near(t, s.Name(), s.AlphaBar()[step], float64(alphaBar), 2e-4)
		}
	}
	s, steps, noise := Linear(1000), ops.NewInts([]int{3, 640}, 2), start().Cos()
	for _, steps := range []*ops.Tensor{steps, steps.To(ops.Float32)} {
		expect.Close(t, "the noised images", s.AddNoise(start(), steps, noise), want["noised"], 1e-5)
		expect.Close(t, "v", s.Predicting(V).Target(start(), steps, noise), want["velocity"], 1e-5)
	}
	snr := want["snr"]
	capped := snr.Clamp(0, 5)
	for p, weights := range map[Prediction]*ops.Tensor{Noise: capped.Div(snr), V: capped.Div(snr.AddScalar(1)), Clean: capped} {
		expect.Close(t, "the log of min-SNR weights", s.Predicting(p).MinSNRWeights(steps, 5).Log(), weights.Log(), 1e-4)
	}
	expect.Near(t, "the log-SNR", s.LogSNR()[640], snr.Log().At(1), 1e-5)
	for i, sigma := range s.KarrasSigmas(10) {
		expect.Near(t, "a Karras sigma", sigma, want["karras sigmas"].At(i), 2e-4)
		expect.Near(t, "1 + its timestep", 1+s.karras(10)[i], 1+want["karras timesteps"].At(i), 1e-3)
	}
}

func TestSamplersMatchDiffusers(t *testing.T) {
	want := expect.Arrays(t, fixture)
	freshNoise = ops.Ones
	defer func() { freshNoise = ops.Randn }()
	linear := Linear(1000)
	for name, c := range map[string]struct {
		sample   func(Model, *Schedule, *ops.Tensor, int, ...Option) *ops.Tensor
		schedule *Schedule
		options  []Option
	}{
		"ddim":          {DDIM, linear, []Option{NoClip()}},
		"ddim clipped":  {DDIM, linear, nil},
		"ddim eta":      {DDIM, linear, []Option{NoClip(), Eta(0.5)}},
		"ddim zero snr": {DDIM, linear.ZeroTerminalSNR(), []Option{NoClip()}},
		"ddpm":          {DDPM, linear, nil},
		"euler":         {Euler, linear, []Option{NoClip()}},
		"euler karras":  {Euler, linear, []Option{NoClip(), Karras()}},
		"heun":          {Heun, linear, []Option{NoClip()}},
		"dpmsolver":     {DPMSolver, linear, []Option{NoClip()}},
	} {
		for short, p := range map[string]Prediction{"noise": Noise, "v": V, "clean": Clean} {
			sample := func() *ops.Tensor { return c.sample(toy, c.schedule.Predicting(p), start(), 10, c.options...) }
			if name == "ddim zero snr" && p == Noise {
				expect.Panic(t, "Predicting(diffusion.V)", func() { sample() })
			} else {
				expect.Close(t, name+" of "+short, sample(), want[name+"/"+short], 3e-4)
			}
		}
	}
}
