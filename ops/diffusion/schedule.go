package diffusion

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
)

// maxBeta keeps some signal at the last timestep of the built-in schedules.
const maxBeta = 0.999

// minAlphaBar is where ᾱ stops falling, so that dividing by its root cannot overflow a float32.
const minAlphaBar = 1e-20

// A Schedule is the noise at each of a number of timesteps, counted from 0.
// It never changes: methods that adjust it return a new one.
type Schedule struct {
	name            string
	betas, alphaBar []float64
	prediction      Prediction
	// scales is (2, steps) on the device: the alpha and the sigma of each timestep's level.
	scales *ops.Tensor `nn:"-"`

	family    family
	sigmaData float64 // EDM's deviation of the data
	// Training draws the logarithm of the noise ratio from this normal
	// distribution, or with a deviation of 0, draws timesteps uniformly.
	logMean, logDeviation float64
	logShift              float64 // added to that logarithm, in training and in sampling
}

// Linear is DDPM's schedule: betas from 1e-4 to 0.02, both scaled by 1000/steps.
func Linear(steps int) *Schedule { return stretched("linear", steps, 1e-4, 0.02) }

// ScaledLinear is Stable Diffusion's schedule: betas from 0.00085 to 0.012,
// linear in their square root, and scaled by 1000/steps.
func ScaledLinear(steps int) *Schedule { return stretched("scaled linear", steps, 0.00085, 0.012) }

// Sigmoid has betas from 1e-4 to 0.02 along a sigmoid over [-6, 6], as in
// diffusers, scaled by 1000/steps.
func Sigmoid(steps int) *Schedule { return stretched("sigmoid", steps, 1e-4, 0.02) }

// betaShapes give the beta a share u of the way from first to last.
var betaShapes = map[string]func(first, last, u float64) float64{
	"linear": lerp,
	"scaled linear": func(first, last, u float64) float64 {
		root := lerp(math.Sqrt(first), math.Sqrt(last), u)
		return root * root
	},
	"sigmoid": func(first, last, u float64) float64 { return lerp(first, last, 1/(1+math.Exp(6-12*u))) },
}

// Cosine is the schedule of Nichol and Dhariwal (2021), whose ᾱ falls as a squared cosine.
func Cosine(steps int) *Schedule {
	return FromAlphaBar(steps, func(u float64) float64 {
		c := math.Cos((u + 0.008) / 1.008 * math.Pi / 2)
		return c * c
	}).Named("cosine")
}

// FromBetas returns the schedule with the given betas, each at least 0 and below
// 1. The last may be 1, which leaves no signal.
func FromBetas(betas []float64) *Schedule {
	const op = "diffusion.FromBetas"
	requireSteps(len(betas))
	s := &Schedule{name: "custom", betas: slices.Clone(betas), alphaBar: make([]float64, len(betas))}
	product := 1.0
	for t, beta := range betas {
		if valid := beta >= 0 && (beta < 1 || beta == 1 && t == len(betas)-1); !valid {
			panic(ops.Errorf(op, "needs betas of at least 0 and below 1, got %v at timestep %d", beta, t))
		}
		if product *= 1 - beta; beta < 1 {
			product = max(product, minAlphaBar)
		}
		s.alphaBar[t] = product
	}
	if product == 1 {
		panic(ops.Errorf(op, "needs betas that add noise, but ᾱ is still 1 at the last timestep"))
	}
	return s.withScales()
}

// withScales puts the levels of a new schedule on the device.
func (s *Schedule) withScales() *Schedule {
	scales := make([]float32, 2*s.Steps())
	for t := range s.Steps() {
		at := s.levelAt(float64(t))
		scales[t], scales[s.Steps()+t] = float32(at.alpha), float32(at.sigma)
	}
	s.scales = ops.New(scales, 2, s.Steps())
	return s
}

// FromAlphaBar returns the schedule whose ᾱ follows alphaBar, relative to its
// value at 0, as u goes from 0 to 1. The function must never rise. It may be flat,
// and counts as 0 where it is negative. Betas are capped at 0.999.
func FromAlphaBar(steps int, alphaBar func(u float64) float64) *Schedule {
	const op, rounding = "diffusion.FromAlphaBar", 1e-9
	requireSteps(steps)
	betas, first := make([]float64, steps), alphaBar(0)
	if !(first > 0) || math.IsInf(first, 1) {
		panic(ops.Errorf(op, "needs a function that starts above 0, got %v at 0", first))
	}
	before := first
	for t := range betas {
		u := float64(t+1) / float64(steps)
		after := max(alphaBar(u), 0)
		if !(after <= before+rounding*first) {
			panic(ops.Errorf(op, "needs a function that falls, got %v at %v after %v", after, u, before))
		}
		if betas[t] = maxBeta; after > 0 && before > 0 {
			betas[t] = min(max(1-after/before, 0), maxBeta)
		}
		before = min(before, after)
	}
	if before == first {
		panic(ops.Errorf(op, "needs a function that falls, got %v throughout", first))
	}
	return FromBetas(betas)
}

// stretched spreads over steps the noise that one of betaShapes adds over 1,000.
func stretched(name string, steps int, first, last float64) *Schedule {
	requireSteps(steps)
	betas := make([]float64, steps)
	for t := range betas {
		u := 1.0
		if steps > 1 {
			u = float64(t) / float64(steps-1)
		}
		betas[t] = min(betaShapes[name](first, last, u)*1000/float64(steps), maxBeta)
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
	if p < Noise || p > Preconditioned {
		panic(ops.Errorf("Schedule.Predicting", "needs diffusion.Noise, V, Clean or Preconditioned, got %d", int(p)))
	}
	if p == Preconditioned && s.family != edm {
		panic(ops.Errorf("Schedule.Predicting", "can predict Preconditioned only with diffusion.EDM, not with the %s schedule", s.name))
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
	if last == first {
		panic(ops.Errorf("Schedule.ZeroTerminalSNR", "needs an ᾱ that falls after the first timestep"))
	}
	if s.family == edm {
		panic(ops.Errorf("Schedule.ZeroTerminalSNR", "is not for EDM, whose noise ratio is finite by design"))
	}
	betas, previous := make([]float64, s.Steps()), 1.0
	for t, alphaBar := range s.alphaBar {
		root := (math.Sqrt(alphaBar) - last) * first / (first - last)
		squared := max(root*root, minAlphaBar)
		betas[t], previous = min(max(1-squared/previous, 0), math.Nextafter(1, 0)), squared
	}
	betas[len(betas)-1] = 1
	rescaled := FromBetas(betas).Named(s.name + ", zero terminal SNR").Predicting(s.prediction)
	rescaled.logMean, rescaled.logDeviation = s.logMean, s.logDeviation
	return rescaled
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

// KarrasSigmas returns n noise ratios from the schedule's highest finite one to
// its lowest above 0, spaced as in Karras et al. (2022) with ρ = 7.
func (s *Schedule) KarrasSigmas(n int) []float64 {
	if n < 1 {
		panic(ops.Errorf("Schedule.KarrasSigmas", "needs at least 1 level, got %d", n))
	}
	finite := slices.DeleteFunc(s.Sigmas(), func(ratio float64) bool { return ratio == 0 || math.IsInf(ratio, 1) })
	if len(finite) == 0 {
		panic(ops.Errorf("Schedule.KarrasSigmas", "needs a schedule with a timestep that holds both signal and noise"))
	}
	return karrasRatios(finite[len(finite)-1], finite[0], n)
}

// String describes the schedule.
func (s *Schedule) String() string {
	return fmt.Sprintf("%s schedule: %d steps, ᾱ from %.4g to %.3g, predicting %v",
		s.name, s.Steps(), s.alphaBar[0], s.alphaBar[s.Steps()-1], s.prediction)
}
