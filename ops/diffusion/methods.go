package diffusion

import (
	"math"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// DDPM samples as Ho et al. (2020) do, adding fresh noise at each of steps. Like
// all samplers it starts from standard normal noise (B, ...), takes from 1 step
// to as many as the schedule has, and returns the clean images.
func DDPM(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.DDPM", "ddpm", model, schedule, noise, steps, options).Run()
}

// DDIM samples as Song et al. (2020) do: without fresh noise, unless given Eta.
// Predicted images are clipped to [-1, 1] unless given Clip or NoClip.
func DDIM(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.DDIM", "ddim", model, schedule, noise, steps, options).Run()
}

// Euler samples by Euler's method in the noise level (Karras et al., 2022),
// which gives the same images as DDIM.
func Euler(model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return newSampler("diffusion.Euler", "euler", model, schedule, noise, steps, options).Run()
}

// Heun samples by Heun's second-order method (Karras et al., 2022), which calls
// the model twice a step.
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

// A method moves s.x between two noisy levels, given x0, its predicted clean image.
type method func(s *Sampler, x0 *ops.Tensor, from, to level) *ops.Tensor

var methods = map[string]method{"ddpm": ddim, "ddim": ddim, "euler": ddim, "heun": heun, "dpmsolver": dpmSolver}

// freshNoise is a variable so that tests can give the noise that diffusers was given.
var freshNoise = ops.Randn

// move keeps kept of the noise that x holds beside x0, and scales x0 to its new level.
func move(x, x0 *ops.Tensor, from, to level, kept float64) *ops.Tensor {
	return combine(kept/from.sigma, x, to.alpha-kept*from.alpha/from.sigma, x0)
}

func ddim(s *Sampler, x0 *ops.Tensor, from, to level) *ops.Tensor {
	if s.eta == 0 {
		return move(s.x, x0, from, to, to.sigma)
	}
	var tmp layer.Temps
	defer tmp.Discard()
	shrink := to.ratio() / from.ratio()
	fresh := s.eta * to.sigma * math.Sqrt(max(0, 1-shrink*shrink))
	kept := math.Sqrt(max(0, to.sigma*to.sigma-fresh*fresh))
	return tmp.Keep(move(s.x, x0, from, to, kept)).Add(tmp.Keep(tmp.Keep(freshNoise(x0.Shape()...)).Scale(fresh)))
}

func heun(s *Sampler, x0 *ops.Tensor, from, to level) *ops.Tensor {
	// The correction grows with the first level's ratio, and from nearly pure
	// noise, as at the end of the cosine schedule, it would swamp the image.
	const maxRatio = 1000
	euler := move(s.x, x0, from, to, to.sigma)
	if from.ratio() > maxRatio {
		return euler
	}
	var tmp layer.Temps
	defer tmp.Discard()
	change := tmp.Keep(tmp.Keep(s.denoise(tmp.Keep(euler), to)).Sub(x0))
	return combine(1, euler, to.alpha*(from.ratio()/to.ratio()-1)/2, change)
}

func dpmSolver(s *Sampler, x0 *ops.Tensor, from, to level) *ops.Tensor {
	if s.done > 0 {
		// Steps are measured in log-SNR. After an infinite one the weight is 0.
		weight := math.Log(from.ratio()/to.ratio()) / math.Log(s.levels[s.done-1].ratio()/from.ratio()) / 2
		x0 = combine(1+weight, x0, -weight, s.predicted)
		defer ops.Discard(x0)
	}
	return move(s.x, x0, from, to, to.sigma)
}
