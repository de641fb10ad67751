package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
)

// An Option changes how a sampler works.
type Option func(*settings)

type settings struct {
	eta, clip float64
	etaGiven  bool
	timesteps func(op string, s *Schedule, n int) []float64
	onStep    func(*Sampler)
}

// Eta sets how much fresh noise DDIM adds at each step, from 0, the default, to
// 1, which is DDPM.
func Eta(eta float64) Option {
	if !(eta >= 0 && eta <= 1) {
		panic(ops.Errorf("diffusion.Eta", "needs a value from 0 to 1, got %v", eta))
	}
	return func(s *settings) { s.eta, s.etaGiven = eta, true }
}

// Clip keeps the predicted image within ±limit. The default is 1.
func Clip(limit float64) Option {
	if !(limit > 0) {
		panic(ops.Errorf("diffusion.Clip", "needs a positive limit, got %v; diffusion.NoClip turns clipping off", limit))
	}
	return func(s *settings) { s.clip = limit }
}

// NoClip leaves the predicted image as it is, for data that is not in [-1, 1].
func NoClip() Option { return Clip(math.Inf(1)) }

// Linspace spaces the timesteps evenly from the last to 0. By default they are
// "trailing": 4 steps of 1,000 are 999, 749, 499 and 249.
func Linspace() Option {
	return func(s *settings) {
		s.timesteps = func(_ string, s *Schedule, n int) []float64 { return linspace(s.Steps(), n) }
	}
}

// Karras visits the schedule's KarrasSigmas, at fractional timesteps.
func Karras() Option {
	return func(s *settings) {
		s.timesteps = func(_ string, s *Schedule, n int) []float64 { return s.karras(n) }
	}
}

// Timesteps visits the given timesteps, one for each step, in falling order. To
// edit an image, noise it to the first of them and pass it in place of noise.
func Timesteps(timesteps ...float64) Option {
	timesteps = slices.Clone(timesteps)
	return func(s *settings) {
		s.timesteps = func(op string, s *Schedule, n int) []float64 {
			s.requireTimesteps(op, timesteps, n)
			return timesteps
		}
	}
}

// OnStep calls f after each step, to show progress.
func OnStep(f func(*Sampler)) Option { return func(s *settings) { s.onStep = f } }
