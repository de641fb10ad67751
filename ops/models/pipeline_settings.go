package models

import (
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/diffusion"
)

// pipelineSettings are what a Pipeline's With methods set. Zero fields mean diffusers' defaults.
type pipelineSettings struct {
	steps, count, height, width int
	guidance                    float64
	guidanceGiven               bool
	negative                    string
	seeds, labels               []int
	noise, image, mask          *ops.Tensor
	strength                    float64
	options                     []diffusion.Option
}

func (p *Pipeline) with(change func(*pipelineSettings)) *Pipeline {
	changed := *p
	change(&changed.settings)
	return &changed
}

// WithSteps sets the number of steps. The default is 50, or for DDPM on pixels, every timestep.
func (p *Pipeline) WithSteps(steps int) *Pipeline {
	if steps < 1 {
		panic(ops.Errorf("Pipeline.WithSteps", "needs at least 1, got %d", steps))
	}
	return p.with(func(s *pipelineSettings) { s.steps = steps })
}

func (p *Pipeline) steps() int {
	switch all := p.Scheduler.Schedule().Steps(); {
	case p.settings.steps > 0:
		return p.settings.steps
	case p.VAE == nil && p.Scheduler.Method() == "ddpm":
		return all
	default:
		return min(50, all)
	}
}

// WithScheduler samples by another of diffusers' schedulers, named by its class or its
// method: ddpm, ddim, plms, euler, euler ancestral, heun, lms or dpmsolver.
func (p *Pipeline) WithScheduler(class string) *Pipeline {
	changed := *p
	changed.Scheduler = p.Scheduler.As(class)
	return &changed
}

// WithGuidance sets the scale of classifier-free guidance, which is 7.5 by default. As in
// diffusers, 1 or less turns it off, as Turbo models need, and halves the work.
func (p *Pipeline) WithGuidance(scale float64) *Pipeline {
	if !(scale >= 0) || math.IsInf(scale, 1) {
		panic(ops.Errorf("Pipeline.WithGuidance", "needs a scale of at least 0, got %v", scale))
	}
	return p.with(func(s *pipelineSettings) { s.guidance, s.guidanceGiven = scale, true })
}

func (p *Pipeline) guidance() float64 {
	if p.settings.guidanceGiven {
		return p.settings.guidance
	}
	return 7.5
}

// WithNegative sets the prompt that guidance steers away from, which is empty by default.
func (p *Pipeline) WithNegative(prompt string) *Pipeline {
	return p.with(func(s *pipelineSettings) { s.negative = prompt })
}

// WithCount draws n pictures at once.
func (p *Pipeline) WithCount(n int) *Pipeline {
	if n < 1 {
		panic(ops.Errorf("Pipeline.WithCount", "needs at least 1, got %d", n))
	}
	return p.with(func(s *pipelineSettings) { s.count = n })
}

// WithSeeds draws a picture from each seed, which does not depend on the others in its batch.
// Without seeds, noise comes from the random stream. kiln's generator is not PyTorch's.
func (p *Pipeline) WithSeeds(seeds ...int) *Pipeline {
	return p.with(func(s *pipelineSettings) { s.seeds = append([]int(nil), seeds...) })
}

// WithNoise starts from the given standard normal noise, diffusers' latents, which also sets the size.
func (p *Pipeline) WithNoise(noise *ops.Tensor) *Pipeline {
	noise = asBatch("Pipeline.WithNoise", noise)
	return p.with(func(s *pipelineSettings) { s.noise = noise })
}

// WithSize sets the pictures' size in pixels. The default is the size that the model was trained at.
func (p *Pipeline) WithSize(height, width int) *Pipeline {
	if !sizesValid(height, width) {
		panic(ops.Errorf("Pipeline.WithSize", "needs a positive height and width, got %d by %d", height, width))
	}
	return p.with(func(s *pipelineSettings) { s.height, s.width = height, width })
}

// WithLabels gives a class-conditioned model its classes.
func (p *Pipeline) WithLabels(labels ...int) *Pipeline {
	return p.with(func(s *pipelineSettings) { s.labels = append([]int(nil), labels...) })
}

// WithImage edits images in [-1, 1] (img2img). A strength near 0 changes little, and 1 keeps almost nothing.
// They are stretched to the size that WithSize gives, or else shrunk to the nearest that the VAE takes.
func (p *Pipeline) WithImage(images *ops.Tensor, strength float64) *Pipeline {
	const op = "Pipeline.WithImage"
	if images = asBatch(op, images); !(strength > 0 && strength <= 1) {
		panic(ops.Errorf(op, "needs a strength above 0 and at most 1, got %v", strength))
	}
	return p.with(func(s *pipelineSettings) { s.image, s.strength = images, strength })
}

// WithMask confines WithImage to where mask, (H, W) or (B, 1, H, W), is 1 or true (inpainting).
func (p *Pipeline) WithMask(mask *ops.Tensor) *Pipeline {
	return p.with(func(s *pipelineSettings) { s.mask = mask })
}

// WithOptions adds options of package diffusion, such as OnStep, Steer or Karras.
func (p *Pipeline) WithOptions(options ...diffusion.Option) *Pipeline {
	return p.with(func(s *pipelineSettings) { s.options = slices.Concat(s.options, options) })
}

// asBatch returns images (B, C, H, W), given those or one image (C, H, W).
func asBatch(op string, images *ops.Tensor) *ops.Tensor {
	switch {
	case images == nil:
		panic(ops.Errorf(op, "needs a tensor, got nil"))
	case images.Rank() != 3 && images.Rank() != 4 || !images.DType().IsFloat() || images.Len() == 0:
		panic(ops.Errorf(op, "needs floats (B, C, H, W) or (C, H, W), got %v %v", images.DType(), images.Shape()))
	case images.Rank() == 3:
		return images.Unsqueeze(0)
	}
	return images
}
