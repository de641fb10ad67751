package diffusion

import (
	"fmt"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/tensorio"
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
	randn = ops.Ones
	defer func() { randn = ops.Randn }()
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

const schedulersFixture = "testdata/schedulers.safetensors"

func TestSchedulersMatchDiffusers(t *testing.T) {
	want, configs, err := tensorio.ReadSafetensors(schedulersFixture)
	expect.OK(t, err)
	expect.Equal(t, "the number of configurations", len(configs), "48")
	randn = ops.Ones
	defer func() { randn = ops.Randn }()
	for name, config := range configs {
		scheduler, err := NewScheduler([]byte(config), "")
		expect.OK(t, err)
		for i, steps := range []int{1, 7, 10} {
			tolerance := 1e-4
			if steps == 1 { // diffusers loses digits in a single step from the highest sigma
				tolerance = 3e-4
			}
			expect.Close(t, fmt.Sprint(steps, " steps of ", config), scheduler.Sample(toy, start(), steps), want[name].Select(0, i), tolerance)
		}
	}
}

func TestFlowsEDMAndInversionMatchDiffusers(t *testing.T) {
	want := expect.Arrays(t, schedulersFixture)
	for name, got := range map[string]*ops.Tensor{
		"flow euler":     Euler(toy, RectifiedFlow().Shifted(3), start(), 5, NoClip()),
		"flow heun":      Heun(toy, RectifiedFlow().Shifted(3), start(), 5, NoClip()),
		"edm euler":      Euler(toy, EDM(0.5), start(), 10, NoClip()),
		"inverted noise": Invert(toy, Linear(1000), start().Scale(0.5), 10, Leading(1)),
		"inverted v":     Invert(toy, Linear(1000).Predicting(V), start().Scale(0.5), 10, Leading(1)),
	} {
		expect.Close(t, name, got, want[name], 1e-4)
	}
}

func TestSchedulersRefuseWhatKilnLacks(t *testing.T) {
	for config, want := range map[string]string{
		`{"_class_name": "UniPCMultistepScheduler"}`:                                       `"UniPCMultistepScheduler" is not in kiln`,
		`{"_class_name": "DDPMScheduler", "variance_type": "learned_range"}`:               `variance_type: "learned_range"`,
		`{"_class_name": "DDIMScheduler", "thresholding": true}`:                           "thresholding: true",
		`{"_class_name": "PNDMScheduler"}`:                                                 "skip_prk_steps",
		`{"_class_name": "DPMSolverMultistepScheduler", "solver_order": 3}`:                "solver_order: 3",
		`{"_class_name": "DPMSolverMultistepScheduler", "lambda_min_clipped": -5.1}`:       "lambda_min_clipped",
		`{"_class_name": "DDIMScheduler", "num_train_timesteps": "many"}`:                  "a string for num_train_timesteps",
		`{"_class_name": "DDIMScheduler", "num_train_timesteps": 1000000000}`:              "num_train_timesteps from 2",
		`{"_class_name": "DDIMScheduler", "num_train_timesteps": 2, "trained_betas": [0]}`: "2 trained_betas",
		`{"_class_name": "DDIMScheduler", "rescale_betas_zero_snr": true}`:                 "epsilon",
		`[`: "not a JSON object",
	} {
		_, err := NewScheduler([]byte(config), "")
		expect.Error(t, err, want)
	}
	// diffusers too passes over the fields of other classes, which switching classes leaves behind.
	s, err := NewScheduler([]byte(`{"_class_name": "EulerDiscreteScheduler", "thresholding": true, "lambda_min_clipped": -Infinity}`), "")
	expect.OK(t, err)
	expect.Equal(t, "the method of another class", s.As("plms").Method(), "plms")
	expect.Panic(t, "thresholding", func() { s.As("DDIMScheduler") })
}

func FuzzScheduler(f *testing.F) {
	_, configs, err := tensorio.ReadSafetensors(schedulersFixture)
	expect.OK(f, err)
	for _, config := range configs {
		f.Add(config)
	}
	f.Fuzz(func(t *testing.T, config string) {
		if s, err := NewScheduler([]byte(config), ""); err == nil && s.Schedule().Steps() != s.config.Steps {
			t.Errorf("%s gives the %v", config, s)
		}
	})
}
