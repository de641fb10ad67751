package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
)

// A level is a point on the way from noise to image, where x = alpha·x0 + sigma·noise.
type level struct{ t, alpha, sigma float64 }

// clean is where samplers end.
var clean = level{t: -1, alpha: 1}

// ratio is the noise over the signal, and infinite at zero SNR.
func (l level) ratio() float64 { return l.sigma / l.alpha }

// levelAt interpolates the logarithm of the ratio between whole timesteps, as
// k-diffusion does, or ᾱ next to a timestep without signal or without noise.
func (s *Schedule) levelAt(t float64) level {
	if s.family == flow {
		return level{t, 1 - t/lastContinuous, t / lastContinuous}
	}
	below, above := s.alphaBar[int(t)], s.alphaBar[int(math.Ceil(t))]
	share := t - math.Floor(t)
	alphaBar := lerp(below, above, share)
	if share > 0 && above > 0 && below < 1 {
		alphaBar = 1 / (1 + math.Exp(lerp(math.Log(1/below-1), math.Log(1/above-1), share)))
	}
	at := level{t, math.Sqrt(alphaBar), math.Sqrt(1 - alphaBar)}
	if s.family == edm {
		deviation := math.Hypot(at.alpha*s.sigmaData, at.sigma)
		at.alpha, at.sigma = at.alpha/deviation, at.sigma/deviation
	}
	return at
}

// timestepOf returns the fractional timestep with the given noise ratio, or the nearest that the schedule has.
func (s *Schedule) timestepOf(ratio float64) float64 {
	if s.family == flow {
		return lastContinuous / (1 + 1/ratio)
	}
	return timestepIn(s.Sigmas(), ratio)
}

// timestepIn finds ratio in a table of the ratios at whole timesteps, between which its logarithm is linear.
func timestepIn(table []float64, ratio float64) float64 {
	above, _ := slices.BinarySearch(table, ratio)
	if above == 0 || above == len(table) || math.IsInf(table[above], 1) {
		return float64(max(above-1, 0))
	}
	low, high := table[above-1], table[above]
	if low == 0 {
		return float64(above)
	}
	return float64(above-1) + math.Log(ratio/low)/math.Log(high/low)
}

// usualTimesteps returns those that a sampler visits when no option spaces them.
func (s *Schedule) usualTimesteps(n int) []float64 {
	switch s.family {
	case edm:
		return s.karras(n)
	case flow:
		return s.shifted(spaced(n, func(i int) float64 { return lastContinuous * float64(n-i) / float64(n) }))
	}
	return trailing(s.Steps(), n)
}

func spaced(n int, at func(i int) float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = at(i)
	}
	return values
}

// trailing spaces n whole timesteps evenly from the last, as if the next were -1.
func trailing(total, n int) []float64 {
	return spaced(n, func(i int) float64 { return math.RoundToEven(float64(total*(n-i))/float64(n)) - 1 })
}

// leading spaces n timesteps a whole stride apart, so that they end at offset.
func leading(total, n, offset int) []float64 {
	return spaced(n, func(i int) float64 { return float64(total/n*(n-1-i) + offset) })
}

// linspace spaces n whole timesteps evenly from the last to 0.
func linspace(total, n int) []float64 {
	if n == 1 {
		return []float64{float64(total - 1)}
	}
	return spaced(n, func(i int) float64 { return math.RoundToEven(float64((total-1)*(n-1-i)) / float64(n-1)) })
}

// karrasRatios returns n ratios from high to low, evenly spaced in their 7th root.
func karrasRatios(high, low float64, n int) []float64 {
	const rho = 7
	high, low = math.Pow(high, 1.0/rho), math.Pow(low, 1.0/rho)
	return spaced(n, func(i int) float64 { return math.Pow(lerp(high, low, float64(i)/float64(max(n-1, 1))), rho) })
}

// karras returns the fractional timesteps of KarrasSigmas(n), after the last
// timestep if that is pure noise.
func (s *Schedule) karras(n int) (timesteps []float64) {
	if last := s.Steps() - 1; s.alphaBar[last] == 0 {
		if timesteps, n = []float64{float64(last)}, n-1; n == 0 {
			return timesteps
		}
	}
	for _, ratio := range s.KarrasSigmas(n) {
		timesteps = append(timesteps, s.timestepOf(ratio))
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
