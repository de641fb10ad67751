package diffusion

import (
	"cmp"
	"math"
	"strconv"

	"kiln/ops"
)

// A family is a rule for the scales α and σ, given their ratio.
type family int

const (
	discrete family = iota // α² + σ² = 1, trained at whole timesteps
	flow                   // α + σ = 1
	edm                    // (α·sigmaData)² + σ² = 1
)

// lastContinuous is the last timestep of a flow and of EDM. The sinusoidal
// embeddings of diffusion networks are made for timesteps of this size.
const lastContinuous = 1000

// RectifiedFlow is flow matching along straight lines (Liu et al., 2022; Lipman
// et al., 2022). Timesteps are fractions from 0 to 1000, as in Stable Diffusion 3:
// with σ = t/1000 the model sees (1-σ)·x0 + σ·noise, and predicts the velocity
// noise - x0. Training draws times uniformly; see LogitNormal and Shifted.
func RectifiedFlow() *Schedule {
	s := &Schedule{name: "rectified flow", family: flow, prediction: V}
	return s.withRatios(func(t float64) float64 { return t / (lastContinuous - t) })
}

// EDM is the diffusion of Karras et al. (2022), for data whose standard deviation
// is sigmaData: 0.5 for images in [-1, 1]. The noise ratio r, their σ, runs from
// 0.002 to 80, and training draws ln r from N(-1.2, 1.2²).
//
// Their preconditioning and loss weights are part of the schedule, so the model is
// the bare network F. It sees (x0 + r·noise)/√(r² + sigmaData²), at a timestep from
// 0 to 1000 that is linear in ln r. Samplers visit Karras's ratios by default.
func EDM(sigmaData float64) *Schedule {
	const lowest, highest = 0.002, 80
	if !(sigmaData > 0) || math.IsInf(sigmaData, 1) {
		panic(ops.Errorf("diffusion.EDM", "needs the data's standard deviation, such as 0.5, got %v", sigmaData))
	}
	s := &Schedule{name: "EDM", family: edm, prediction: Preconditioned, sigmaData: sigmaData, logMean: -1.2, logDeviation: 1.2}
	return s.withRatios(func(t float64) float64 { return lowest * math.Pow(highest/lowest, t/lastContinuous) })
}

// withRatios fills the tables of a new schedule from the noise ratio at each timestep.
func (s *Schedule) withRatios(ratioAt func(t float64) float64) *Schedule {
	previous := 1.0
	for t := range lastContinuous + 1 {
		ratio := ratioAt(float64(t))
		alphaBar := 1 / (1 + ratio*ratio)
		s.alphaBar, s.betas, previous = append(s.alphaBar, alphaBar), append(s.betas, 1-alphaBar/previous), alphaBar
	}
	return s.withScales()
}

func (s *Schedule) dataDeviation() float64 { return cmp.Or(s.sigmaData, 1) }

// LogitNormal returns the schedule with training's timesteps drawn so that the
// logarithm of the noise ratio σ/α is normal. In a rectified flow that is the logit
// of the time, and LogitNormal(0, 1) is Stable Diffusion 3's choice (Esser et al.,
// 2024). In EDM the arguments are P_mean and P_std. Sampling does not change.
func (s *Schedule) LogitNormal(mean, deviation float64) *Schedule {
	if !(deviation > 0) || math.IsNaN(mean) || math.IsInf(mean, 0) || math.IsInf(deviation, 0) {
		panic(ops.Errorf("Schedule.LogitNormal", "needs a finite mean and a positive deviation, got %v and %v", mean, deviation))
	}
	changed := s.Named(s.name + ", logit-normal")
	changed.logMean, changed.logDeviation = mean, deviation
	return changed
}

// Shifted returns a rectified flow that trains and samples at noisier times, as
// large images need: a time σ becomes shift·σ/(1 + (shift-1)·σ). Stable Diffusion 3
// uses 3. A timestep keeps its meaning, so a model may be sampled with any shift.
func (s *Schedule) Shifted(shift float64) *Schedule {
	const op = "Schedule.Shifted"
	if s.family != flow {
		panic(ops.Errorf(op, "needs a diffusion.RectifiedFlow, got the %s schedule", s.name))
	}
	if !(shift > 0) || math.IsInf(shift, 1) {
		panic(ops.Errorf(op, "needs a positive shift, got %v", shift))
	}
	changed := s.Named(s.name + ", shift " + strconv.FormatFloat(shift, 'g', 3, 64))
	changed.logShift += math.Log(shift)
	return changed
}

// shifted moves timesteps, in place, by the shift of a flow that has one.
func (s *Schedule) shifted(timesteps []float64) []float64 {
	if s.logShift == 0 {
		return timesteps
	}
	for i, t := range timesteps {
		stretched := math.Exp(s.logShift) * t
		timesteps[i] = lastContinuous * (stretched / (stretched + (lastContinuous - t)))
	}
	return timesteps
}

// RandomSteps returns n timesteps to train at. They are integers, drawn uniformly
// unless the schedule says otherwise, or for a flow or EDM, fractions.
func (s *Schedule) RandomSteps(n int) *ops.Tensor {
	var logRatios *ops.Tensor
	switch {
	case s.logDeviation > 0:
		logRatios = ops.Randn(n).Scale(s.logDeviation).AddScalar(s.logMean + s.logShift)
	case s.family == flow:
		times := ops.Rand(n)
		logRatios = times.Log().Sub(times.Neg().Log1p()).AddScalar(s.logShift)
	default:
		return ops.RandInt(0, s.Steps(), n)
	}
	switch s.family {
	case flow:
		return ops.Sigmoid(logRatios).Scale(lastContinuous)
	case edm:
		low, high := math.Log(s.levelAt(0).ratio()), math.Log(s.levelAt(lastContinuous).ratio())
		return logRatios.AddScalar(-low).Scale(lastContinuous/(high-low)).Clamp(0, lastContinuous)
	}
	// Noise rises with the timestep, so the number of timesteps with too little noise is the index of the first with enough.
	table := s.scales.Select(0, 1).Div(s.scales.Select(0, 0)).Log().Slice(0, 0, s.Steps()-1)
	return table.Lt(logRatios.Unsqueeze(1)).To(ops.Int64).Sum(1)
}

// TrainingShare returns the share of RandomSteps whose log-SNR is at least logSNR.
// It puts schedules of any kind on one axis.
func (s *Schedule) TrainingShare(logSNR float64) float64 {
	logRatio, last := -logSNR/2, float64(s.Steps()-1)
	switch ratio := math.Exp(logRatio); {
	case ratio < s.levelAt(0).ratio():
		return 0
	case ratio >= s.levelAt(last).ratio():
		return 1
	case s.logDeviation > 0:
		return math.Erfc((s.logMean+s.logShift-logRatio)/s.logDeviation/math.Sqrt2) / 2
	case s.family == flow:
		return 1 / (1 + math.Exp(s.logShift-logRatio))
	default:
		return (s.timestepOf(ratio) + 0.5) / float64(s.Steps())
	}
}
