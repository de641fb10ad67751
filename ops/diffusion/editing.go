package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// From edits images, one for each of the batch or one for all (img2img; Meng et
// al., 2021). They are mixed with the sampler's noise to a level part of the way
// along, and only the steps from there are taken, which are the share strength of
// all. A strength near 0 changes little, and 1 keeps almost nothing.
func From(images *ops.Tensor, strength float64) Option {
	const op = "diffusion.From"
	requireImages(op, images)
	if !(strength > 0 && strength <= 1) {
		panic(ops.Errorf(op, "needs a strength above 0 and at most 1, got %v", strength))
	}
	return func(s *settings) { s.source, s.strength = images, strength }
}

// Inpaint paints only where mask is 1 or true, and keeps images where it is 0. After
// each step the part to keep is put back, with as much noise as the rest has. The
// mask broadcasts to the images, so (H, W) serves for all.
func Inpaint(images, mask *ops.Tensor) Option {
	const op = "diffusion.Inpaint"
	requireImages(op, images)
	if mask == nil {
		panic(ops.Errorf(op, "needs a mask, got nil"))
	}
	mask = mask.Detach().To(ops.Float32)
	if stats := mask.Stats(); stats.NaNs+stats.Infs > 0 || stats.Min < 0 || stats.Max > 1 {
		panic(ops.Errorf(op, "needs a mask from 0 (keep) to 1 (paint), got values from %v to %v; "+
			"for a picture in [-1, 1], pass mask.Gt(ops.Scalar(0))", stats.Min, stats.Max))
	}
	return func(s *settings) { s.known, s.mask = images, mask }
}

func requireImages(op string, images *ops.Tensor) {
	if batchSize(op, images); !images.DType().IsFloat() {
		panic(ops.Errorf(op, "needs images of floats at the model's scale, usually [-1, 1], got %v", images.DType()))
	}
}

// encoded returns a copy of images, or their latents.
func (s *settings) encoded(images *ops.Tensor) *ops.Tensor {
	if s.codec != nil {
		images = s.codec.ToLatents(images)
	}
	return images.To(ops.Float32).Clone()
}

// startFrom drops the steps that From leaves out, and returns the images at the first that remains.
func (s *Sampler) startFrom(op string, noise *ops.Tensor) *ops.Tensor {
	_, steps := s.Progress()
	kept := int(float64(steps) * s.strength)
	if kept == 0 {
		panic(ops.Errorf(op, "a strength of %v leaves none of %d steps; raise either", s.strength, steps))
	}
	if s.levels = s.levels[steps-kept:]; s.landings != nil {
		s.landings = s.landings[steps-kept:]
	}
	source := s.encoded(s.source)
	requireBatchLike(op, "From", source, noise)
	s.source = nil
	return combine(s.levels[0].alpha, source, s.levels[0].sigma, noise)
}

// prepareInpainting brings the images and the mask of Inpaint to the model's space.
func (s *Sampler) prepareInpainting(op string, noise *ops.Tensor) {
	given, shape := s.mask.Shape(), slices.Concat([]int{noise.Dim(0)}, s.known.Shape()[1:])
	for s.mask.Rank() < len(shape) {
		s.mask = s.mask.Unsqueeze(0)
	}
	if !slices.EqualFunc(s.mask.Shape(), shape, func(have, want int) bool { return have == 1 || have == want }) {
		panic(ops.Errorf(op, "needs a mask for Inpaint that broadcasts to %v, got %v", shape, given))
	}
	s.known, s.mask, s.firstNoise = s.encoded(s.known), s.mask.Clone(), noise
	requireBatchLike(op, "Inpaint", s.known, noise)
	if s.codec != nil && noise.Rank() == 4 {
		s.mask = ops.ResizeNearest(s.mask.Max(1).Unsqueeze(1), noise.Dim(2), noise.Dim(3))
	}
}

func requireBatchLike(op, option string, images, noise *ops.Tensor) {
	if !slices.Equal(images.Shape()[1:], noise.Shape()[1:]) || images.Dim(0) != 1 && images.Dim(0) != noise.Dim(0) {
		panic(ops.Errorf(op, "needs images for %s that match the noise %v, or one for all, got %v", option, noise.Shape(), images.Shape()))
	}
}

// keepKnown puts back into x, which is at the given level, what Inpaint must keep.
func (s *Sampler) keepKnown(x *ops.Tensor, at level) *ops.Tensor {
	if s.mask == nil {
		return x
	}
	known := combine(at.alpha, s.known, at.sigma, s.firstNoise)
	return x.Mul(s.mask).Add(known.Mul(s.mask.Neg().AddScalar(1)))
}

// Invert runs DDIM backwards (Song et al., 2020). It returns the noise from which
// DDIM, with the same steps and spacing, comes back close to images; more steps come
// closer. To edit them, sample from that noise under another label or prompt.
func Invert(model Model, schedule *Schedule, images *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	const op = "diffusion.Invert"
	requireImages(op, images)
	s := &Sampler{name: inversion, model: model, schedule: schedule}
	s.configure(op, steps, options)
	if s.source != nil || s.mask != nil {
		panic(ops.Errorf(op, "takes neither From nor Inpaint; to stop part of the way, give Timesteps"))
	}
	s.plan(op, steps)
	slices.Reverse(s.levels)
	s.levels[0] = schedule.noiseless()
	layer.Infer(func() { s.x = s.encoded(images) })
	s.clip, s.codec = math.Inf(1), nil
	return s.Run()
}

// inversion names the method of Invert.
const inversion = "inversion"

// noiseless returns the level of clean images at the scale that the model takes them.
func (s *Schedule) noiseless() level { return level{alpha: 1 / s.dataDeviation()} }

// invert takes one step towards noise. DDIM's step back will ask the model at the
// noisier level, where x is not yet known, so the model is asked there about x as it is.
func (s *Sampler) invert(from, to level) (next, predicted *ops.Tensor) {
	x := s.x
	if s.done == 0 {
		x = x.Scale(from.alpha)
	}
	output, target := s.output(x, to), s.schedule.targetAt(from)
	predicted = target.image(x, output)
	return combine(to.alpha, predicted, to.sigma, target.noise(x, output)), predicted
}
