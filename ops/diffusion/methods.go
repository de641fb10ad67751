package diffusion

import (
	"math"

	"kiln/ops"
)

// DDPM samples as Ho et al. (2020) do, adding fresh noise at each of steps. Like
// all samplers it starts from standard normal noise (B, ...), takes from 1 step
// to as many as the schedule has, and returns the clean images.
func DDPM(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.DDPM", "ddpm", model, schedule, noise, steps, options).Run()
}

// DDIM samples as Song et al. (2020) do: without fresh noise, unless given Eta.
func DDIM(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.DDIM", "ddim", model, schedule, noise, steps, options).Run()
}

// Euler samples by Euler's method in the noise level (Karras et al., 2022),
// which gives the same images as DDIM. It is the usual sampler of a flow.
func Euler(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.Euler", "euler", model, schedule, noise, steps, options).Run()
}

// Heun samples by Heun's second-order method (Karras et al., 2022), which calls
// the model twice a step. It is the usual sampler of EDM.
func Heun(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.Heun", "heun", model, schedule, noise, steps, options).Run()
}

// DPMSolver samples by DPM-Solver++ 2M (Lu et al., 2022), which is of second
// order with one call of the model a step.
func DPMSolver(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.DPMSolver", "dpmsolver", model, schedule, noise, steps, options).Run()
}

// Methods returns the names that NewSampler takes.
func Methods() []string { return []string{"ddpm", "ddim", "euler", "heun", "dpmsolver"} }

// A step takes x between two levels. The model has given output, which stands for the clean images x0.
type step struct {
	x, output, x0 *ops.Tensor
	from, to      level
	earlier       []*ops.Tensor // a multistep method leaves here what the next step needs
}

// methods return the images at the end of a step. The last three serve only a Scheduler.
var methods = map[string]func(*Sampler, *step) *ops.Tensor{
	"ddpm": ddim, "ddim": ddim, "euler": ddim, "heun": heun, "dpmsolver": dpmSolver,
	"euler ancestral": ddim, "plms": plms, "lms": lms,
}

// move returns to.alpha·x0 + sigma·noise, with the noise that x holds beside x0.
func (st *step) move(x0 *ops.Tensor, sigma float64) *ops.Tensor {
	return combine(sigma/st.from.sigma, st.x, st.to.alpha-sigma*st.from.alpha/st.from.sigma, x0)
}

// euler is the first-order step, on which the others build.
func (st *step) euler() *ops.Tensor { return st.move(st.x0, st.to.sigma) }

func ddim(s *Sampler, st *step) *ops.Tensor {
	shrink := st.to.ratio() / st.from.ratio()
	fresh := s.eta * st.to.sigma * math.Sqrt(max(0, 1-shrink*shrink))
	kept := math.Sqrt(max(0, st.to.sigma*st.to.sigma-fresh*fresh))
	var next *ops.Tensor
	if s.asDiffusers && s.name == "ddim" { // it keeps the noise that was predicted before x0 was clipped
		next = combine(st.to.alpha, st.x0, kept, s.schedule.targetAt(st.from).noise(st.x, st.output))
	} else {
		next = st.move(st.x0, kept)
	}
	if s.largeVariance {
		fresh *= st.from.sigma / st.to.sigma
	}
	if fresh == 0 {
		return next
	}
	return next.Add(s.freshNoise().Scale(fresh))
}

// heun averages the slopes at the two ends of Euler's step. They differ by the
// change in the predicted image over the noise at the end.
func heun(s *Sampler, st *step) *ops.Tensor {
	const steep = 16
	fall := st.from.ratio() / st.to.ratio()
	weight := st.to.alpha * (fall - 1) / 2
	switch {
	case s.schedule.family == flow && st.from.sigma < steep*st.to.sigma: // its slopes are taken in σ, not in the ratio
		weight = (st.from.sigma/st.to.sigma - 1) / 2
	case fall > steep && !s.asDiffusers:
		// Over a step this long the weight has no bound, and would swamp the image.
		// Averaging the two predicted images is of second order too, and is stable.
		weight = st.to.alpha * (1 - 1/fall) / 2
	}
	next := st.euler()
	_, x0 := s.denoise(next, st.to)
	return combine(1, next, weight, x0.Sub(st.x0))
}

// dpmSolver extends the line through the last two predicted images, as a function of
// log-SNR, to the middle of this step.
func dpmSolver(s *Sampler, st *step) *ops.Tensor {
	if s.done == 0 {
		return st.euler()
	}
	before := s.levels[s.done-1]
	weight := math.Log(st.from.ratio()/st.to.ratio()) / math.Log(before.ratio()/st.from.ratio()) / 2
	switch {
	case math.IsNaN(weight) || math.IsInf(weight, 0): // the last step had no length
		weight = 0
	case weight > 1 && !s.asDiffusers:
		// The line would be followed further than the distance that it was measured over, as
		// in a step to timestep 0. Predictions level off there, so this takes the two steps as equal.
		weight = 0.5
	}
	return st.move(combine(1+weight, st.x0, -weight, s.predicted), st.to.sigma)
}

// churned returns x with the fresh noise that Churn adds, and the level that it is then at.
func (s *Sampler) churned(x *ops.Tensor, at level) (*ops.Tensor, level) {
	const lowest, highest = 0.05, 50
	if s.churn == 0 || at.ratio() < lowest || at.ratio() > highest {
		return x, at
	}
	raised := s.schedule.levelAt(s.schedule.timestepOf(at.ratio() * (1 + s.churn)))
	fresh := raised.alpha * math.Sqrt(max(0, raised.ratio()*raised.ratio()-at.ratio()*at.ratio()))
	return combine(raised.alpha/at.alpha, x, fresh, s.freshNoise()), raised
}
