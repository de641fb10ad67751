package diffusion

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
)

// maxBeta keeps some signal at the last timestep of the built-in schedules.
const maxBeta = 0.999

// A Schedule is the noise at each of a number of timesteps, counted from 0.
// It never changes: methods that adjust it return a new one.
type Schedule struct {
	name            string
	betas, alphaBar []float64
	prediction      Prediction
	// scales is (2, steps) on the device: √ᾱ and √(1-ᾱ).
	scales *ops.Tensor `nn:"-"`
}

// Linear is DDPM's schedule: betas from 1e-4 to 0.02, both scaled by 1000/steps.
func Linear(steps int) *Schedule {
	return stretched("linear", steps, func(u float64) float64 { return lerp(1e-4, 0.02, u) })
}

// ScaledLinear is Stable Diffusion's schedule: betas from 0.00085 to 0.012,
// linear in their square root, and scaled by 1000/steps.
func ScaledLinear(steps int) *Schedule {
	return stretched("scaled linear", steps, func(u float64) float64 {
		root := lerp(math.Sqrt(0.00085), math.Sqrt(0.012), u)
		return root * root
	})
}

// Sigmoid has betas from 1e-4 to 0.02 along a sigmoid over [-6, 6], as in
// diffusers, scaled by 1000/steps.
func Sigmoid(steps int) *Schedule {
	return stretched("sigmoid", steps, func(u float64) float64 { return lerp(1e-4, 0.02, 1/(1+math.Exp(6-12*u))) })
}

// Cosine is the schedule of Nichol and Dhariwal (2021), whose ᾱ falls as a squared cosine.
func Cosine(steps int) *Schedule {
	return FromAlphaBar(steps, func(u float64) float64 {
		c := math.Cos((u + 0.008) / 1.008 * math.Pi / 2)
		return c * c
	}).Named("cosine")
}

// FromBetas returns the schedule with the given betas, each above 0 and below
// 1. The last may be 1, which leaves no signal.
func FromBetas(betas []float64) *Schedule {
	requireSteps(len(betas))
	for t, beta := range betas {
		if valid := beta > 0 && (beta < 1 || beta == 1 && t == len(betas)-1); !valid {
			panic(ops.Errorf("diffusion.FromBetas", "needs betas above 0 and below 1, got %v at timestep %d", beta, t))
		}
	}
	s := &Schedule{name: "custom", betas: slices.Clone(betas), alphaBar: make([]float64, len(betas))}
	scales, product := make([]float32, 2*len(betas)), 1.0
	for t, beta := range betas {
		if !(product*(1-beta) < product) {
			panic(ops.Errorf("diffusion.FromBetas", "needs an ᾱ that falls, but it stays at %v at timestep %d", product, t))
		}
		product *= 1 - beta
		s.alphaBar[t] = product
		scales[t], scales[len(betas)+t] = float32(math.Sqrt(product)), float32(math.Sqrt(1-product))
	}
	s.scales = ops.New(scales, 2, len(betas))
	return s
}

// FromAlphaBar returns the schedule whose ᾱ follows alphaBar, a function that
// falls as u goes from 0 to 1, relative to its value at 0. Betas are capped at 0.999.
func FromAlphaBar(steps int, alphaBar func(u float64) float64) *Schedule {
	requireSteps(steps)
	betas := make([]float64, steps)
	for t := range betas {
		u, next := float64(t)/float64(steps), float64(t+1)/float64(steps)
		before, after := alphaBar(u), alphaBar(next)
		if !(after >= 0 && after < before) {
			panic(ops.Errorf("diffusion.FromAlphaBar", "needs a function that falls and is not negative, got %v at %v and %v at %v", before, u, after, next))
		}
		betas[t] = min(1-after/before, maxBeta)
	}
	return FromBetas(betas)
}

// stretched spreads over steps the noise that beta gives over 1,000.
func stretched(name string, steps int, beta func(u float64) float64) *Schedule {
	requireSteps(steps)
	betas := make([]float64, steps)
	for t := range betas {
		u := 1.0
		if steps > 1 {
			u = float64(t) / float64(steps-1)
		}
		betas[t] = min(beta(u)*1000/float64(steps), maxBeta)
	}
	return FromBetas(betas).Named(name)
}

func requireSteps(steps int) {
	const limit = 1 << 24 // float32 timesteps are exact up to here
	if steps < 1 || steps > limit {
		panic(ops.Errorf("diffusion", "a schedule needs from 1 to %d timesteps, got %d", limit, steps))
	}
}

func lerp(a, b, u float64) float64 { return a + (b-a)*u }

// Named returns the schedule under another name, which plots show.
func (s *Schedule) Named(name string) *Schedule {
	renamed := *s
	renamed.name = name
	return &renamed
}

// Predicting returns the schedule for a model that predicts p. Train and sample
// a model with the same one.
func (s *Schedule) Predicting(p Prediction) *Schedule {
	if p < Noise || p > Clean {
		panic(ops.Errorf("Schedule.Predicting", "needs diffusion.Noise, V or Clean, got %d", int(p)))
	}
	changed := *s
	changed.prediction = p
	return &changed
}

// ZeroTerminalSNR returns the schedule rescaled so that its last timestep is
// pure noise (Lin et al., 2023). Its model must predict V or Clean.
func (s *Schedule) ZeroTerminalSNR() *Schedule {
	if s.Steps() < 2 {
		panic(ops.Errorf("Schedule.ZeroTerminalSNR", "needs at least 2 timesteps, got %d", s.Steps()))
	}
	first, last := math.Sqrt(s.alphaBar[0]), math.Sqrt(s.alphaBar[s.Steps()-1])
	if last == 0 {
		return s
	}
	betas, previous := make([]float64, s.Steps()), 1.0
	for t, alphaBar := range s.alphaBar {
		root := (math.Sqrt(alphaBar) - last) * first / (first - last)
		betas[t], previous = 1-root*root/previous, root*root
	}
	return FromBetas(betas).Named(s.name + ", zero terminal SNR").Predicting(s.prediction)
}

// Name returns the schedule's name, such as "cosine".
func (s *Schedule) Name() string { return s.name }

// Steps returns the number of timesteps.
func (s *Schedule) Steps() int { return len(s.betas) }

// Prediction returns what the schedule's model predicts.
func (s *Schedule) Prediction() Prediction { return s.prediction }

// Betas returns the variance of the noise that each timestep adds.
func (s *Schedule) Betas() []float64 { return slices.Clone(s.betas) }

// AlphaBar returns ᾱ, the share of the variance that is still signal at each timestep.
func (s *Schedule) AlphaBar() []float64 { return slices.Clone(s.alphaBar) }

// Sigmas returns the ratio of noise to signal at each timestep, √((1-ᾱ)/ᾱ).
func (s *Schedule) Sigmas() []float64 {
	sigmas := s.AlphaBar()
	for t, alphaBar := range sigmas {
		sigmas[t] = math.Sqrt((1 - alphaBar) / alphaBar)
	}
	return sigmas
}

// LogSNR returns the logarithm of the signal-to-noise ratio ᾱ/(1-ᾱ) at each timestep.
func (s *Schedule) LogSNR() []float64 {
	logs := s.Sigmas()
	for t, sigma := range logs {
		logs[t] = -2 * math.Log(sigma)
	}
	return logs
}

// KarrasSigmas returns n noise levels from the schedule's highest finite one to
// its lowest, spaced as in Karras et al. (2022) with ρ = 7.
func (s *Schedule) KarrasSigmas(n int) []float64 {
	const rho = 7
	if n < 1 {
		panic(ops.Errorf("Schedule.KarrasSigmas", "needs at least 1 level, got %d", n))
	}
	all := s.Sigmas()
	for len(all) > 1 && math.IsInf(all[len(all)-1], 1) {
		all = all[:len(all)-1]
	}
	high, low := math.Pow(all[len(all)-1], 1.0/rho), math.Pow(all[0], 1.0/rho)
	sigmas := make([]float64, n)
	for i := range sigmas {
		sigmas[i] = math.Pow(lerp(high, low, float64(i)/float64(max(n-1, 1))), rho)
	}
	return sigmas
}

// String describes the schedule.
func (s *Schedule) String() string {
	return fmt.Sprintf("%s schedule: %d steps, ᾱ from %.4g to %.3g, predicting %v",
		s.name, s.Steps(), s.alphaBar[0], s.alphaBar[s.Steps()-1], s.prediction)
}
