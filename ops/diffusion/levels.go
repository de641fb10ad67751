package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
)

// A level is a point on the way from noise to image, where x = alpha·x0 + sigma·noise.
type level struct{ t, alpha, sigma float64 }

// clean is where every sampler ends.
var clean = level{t: -1, alpha: 1}

// ratio is the noise over the signal, and infinite at zero SNR.
func (l level) ratio() float64 { return l.sigma / l.alpha }

// levelAt interpolates the logarithm of the ratio between whole timesteps, as
// k-diffusion does, or ᾱ next to a timestep of zero SNR.
func (s *Schedule) levelAt(t float64) level {
	below, above := s.alphaBar[int(t)], s.alphaBar[int(math.Ceil(t))]
	share := t - math.Floor(t)
	alphaBar := lerp(below, above, share)
	if share > 0 && above > 0 {
		alphaBar = 1 / (1 + math.Exp(lerp(math.Log(1/below-1), math.Log(1/above-1), share)))
	}
	return level{t, math.Sqrt(alphaBar), math.Sqrt(1 - alphaBar)}
}

// trailing spaces n whole timesteps evenly from the last, as if the next were -1.
func trailing(total, n int) []float64 {
	timesteps := make([]float64, n)
	for i := range timesteps {
		timesteps[i] = math.RoundToEven(float64(total*(n-i))/float64(n)) - 1
	}
	return timesteps
}

// linspace spaces n whole timesteps evenly from the last to 0.
func linspace(total, n int) []float64 {
	timesteps := []float64{float64(total - 1)}
	for i := n - 2; i >= 0; i-- {
		timesteps = append(timesteps, math.RoundToEven(float64((total-1)*i)/float64(n-1)))
	}
	return timesteps
}

// karras returns the fractional timesteps of KarrasSigmas(n), after the last
// timestep if that is pure noise.
func (s *Schedule) karras(n int) (timesteps []float64) {
	if last := s.Steps() - 1; s.alphaBar[last] == 0 {
		if timesteps, n = []float64{float64(last)}, n-1; n == 0 {
			return timesteps
		}
	}
	sigmas := s.Sigmas()
	for _, sigma := range s.KarrasSigmas(n) {
		above, _ := slices.BinarySearch(sigmas, sigma)
		if above == 0 || above == len(sigmas) || math.IsInf(sigmas[above], 1) {
			timesteps = append(timesteps, float64(max(above-1, 0)))
			continue
		}
		below := above - 1
		timesteps = append(timesteps, float64(below)+math.Log(sigma/sigmas[below])/math.Log(sigmas[above]/sigmas[below]))
	}
	return timesteps
}

func (s *Schedule) requireStepCount(op string, n int) {
	if n < 1 || n > s.Steps() {
		panic(ops.Errorf(op, "needs from 1 to %d steps, the schedule's length, got %d", s.Steps(), n))
	}
}

func (s *Schedule) requireTimesteps(op string, timesteps []float64, n int) {
	if len(timesteps) != n {
		panic(ops.Errorf(op, "needs as many Timesteps as steps, got %d for %d", len(timesteps), n))
	}
	for i, t := range timesteps {
		if valid := t >= 0 && t <= float64(s.Steps()-1) && (i == 0 || t < timesteps[i-1]); !valid {
			panic(ops.Errorf(op, "needs Timesteps that fall, from at most %d to at least 0, got %v at index %d", s.Steps()-1, t, i))
		}
	}
}
