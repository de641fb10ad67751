package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
)

// An Option changes how a sampler works.
type Option func(*settings)

type settings struct {
	eta       float64
	etaGiven  bool
	churn     float64
	clip      float64 // 0 until an option or the data's shape decides
	timesteps func(op string, s *Schedule, n int) []float64
	onStep    func(*Sampler)
	seeds     []int
	codec     Codec

	steer      func(x, predicted, t *ops.Tensor) *ops.Tensor
	steerScale float64

	source   *ops.Tensor // the images of From
	strength float64
	known    *ops.Tensor // the images of Inpaint
	mask     *ops.Tensor
}

// Eta sets how much fresh noise DDIM adds at each step, from 0, the default, to
// 1, which is DDPM.
func Eta(eta float64) Option {
	if !(eta >= 0 && eta <= 1) {
		panic(ops.Errorf("diffusion.Eta", "needs a value from 0 to 1, got %v", eta))
	}
	return func(s *settings) { s.eta, s.etaGiven = eta, true }
}

// Churn makes Euler or Heun the stochastic sampler of Karras et al. (2022), whose
// S_churn is amount; 40 suits 256 steps. Each step that starts at a noise ratio from
// 0.05 to 50 first adds fresh noise, raising the ratio by the share amount/steps, at most 41%.
func Churn(amount float64) Option {
	if !(amount >= 0) {
		panic(ops.Errorf("diffusion.Churn", "needs an amount of at least 0, got %v", amount))
	}
	return func(s *settings) { s.churn = amount }
}

// Clip keeps the predicted image within ±limit. By default images, which are
// (B, 1, H, W) or (B, 3, H, W), are clipped to ±1, and other data is not clipped.
func Clip(limit float64) Option {
	if !(limit > 0) {
		panic(ops.Errorf("diffusion.Clip", "needs a positive limit, got %v; diffusion.NoClip turns clipping off", limit))
	}
	return func(s *settings) { s.clip = limit }
}

// NoClip leaves the predicted image as it is, for images that are not in [-1, 1].
func NoClip() Option { return Clip(math.Inf(1)) }

func spacing(timesteps func(op string, s *Schedule, n int) []float64) Option {
	return func(s *settings) { s.timesteps = timesteps }
}

// Linspace spaces the timesteps evenly from the last to 0. By default they are
// "trailing": 4 steps of 1,000 are 999, 749, 499 and 249.
func Linspace() Option {
	return spacing(func(_ string, s *Schedule, n int) []float64 { return s.shifted(linspace(s.Steps(), n)) })
}

// Leading spaces the timesteps as the DDIM paper does, and adds offset to each: 4
// steps of 1,000 are 750, 500, 250 and 0. Stable Diffusion's offset is 1.
func Leading(offset int) Option {
	return spacing(func(op string, s *Schedule, n int) []float64 {
		timesteps := leading(s.Steps(), n, offset)
		s.requireTimesteps(op, timesteps, n)
		return s.shifted(timesteps)
	})
}

// Karras visits the schedule's KarrasSigmas, at fractional timesteps.
func Karras() Option {
	return spacing(func(_ string, s *Schedule, n int) []float64 { return s.karras(n) })
}

// Timesteps visits the given timesteps, one for each step, in falling order. What
// is passed as noise must be at the first of them, as from AddNoise or Invert.
func Timesteps(timesteps ...float64) Option {
	timesteps = slices.Clone(timesteps)
	return spacing(func(op string, s *Schedule, n int) []float64 {
		s.requireTimesteps(op, timesteps, n)
		return timesteps
	})
}

// OnStep calls f after each step, to show progress.
func OnStep(f func(*Sampler)) Option { return func(s *settings) { s.onStep = f } }

// Steer guides a sampler down the gradient of a loss: at each step it adds
// -scale·∂loss/∂x to the model's score. The loss is given the noisy images x, the
// clean ones predicted from them, and the timesteps. It returns a value for each
// image, or their sum. The negative log-probability of a class, under a classifier
// of x, is classifier guidance (Dhariwal and Nichol, 2021). A loss on predicted
// works with any ordinary network or formula (Chung et al., 2023).
//
//	bright := diffusion.Steer(func(x, predicted, t *ops.Tensor) *ops.Tensor { return predicted.Mean(1, 2, 3).Neg() }, 50)
func Steer(loss func(x, predicted, t *ops.Tensor) *ops.Tensor, scale float64) Option {
	if loss == nil || math.IsNaN(scale) || math.IsInf(scale, 0) {
		panic(ops.Errorf("diffusion.Steer", "needs a loss function and a finite scale"))
	}
	return func(s *settings) { s.steer, s.steerScale = loss, scale }
}

// A Codec converts between images and the latents that a model denoises. A models.VAE is one.
type Codec interface {
	ToLatents(images *ops.Tensor) *ops.Tensor
	ToImages(latents *ops.Tensor) *ops.Tensor
}

// Latent says that the model works on codec's latents. The noise has their shape,
// and Steer sees them. Images that are given to the sampler are encoded, those that
// it returns and shows are decoded, and by default nothing is clipped.
func Latent(codec Codec) Option { return func(s *settings) { s.codec = codec } }
