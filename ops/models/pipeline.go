package models

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
	"kiln/ops/nn"
)

// A Pipeline is a trained diffusion model with all that it needs to draw. Its methods
// named With return a pipeline with one setting changed, which shares the models:
//
//	pipeline.WithSteps(20).WithNegative("blurry").WithSeeds(1, 2).Generate("a red fox")
//
// Of prompts, seeds, labels, noise and images, give either one for each picture or one for all.
type Pipeline struct {
	UNet      *UNet2D              `nn:"unet"`
	Scheduler *diffusion.Scheduler `nn:"-"`
	// These are nil in a pipeline that works on pixels and takes no prompt, such as a DDPM.
	VAE         *VAE
	TextEncoder *CLIPText
	Tokenizer   *CLIPTokenizer `nn:"-"`

	settings pipelineSettings `nn:"-"`
}

// Generate returns pictures (B, C, H, W) in [-1, 1]. A pipeline with a text encoder needs a prompt.
func (p *Pipeline) Generate(prompts ...string) *ops.Tensor {
	model, noise, options := p.prepare("Pipeline.Generate", prompts)
	return p.Scheduler.Sample(model, noise, p.steps(), options...).Clamp(-1, 1)
}

// NewSampler returns the sampler that Generate would run, to be taken a step at a time.
// Its images, its predictions and its trajectory are shown decoded.
func (p *Pipeline) NewSampler(prompts ...string) *diffusion.Sampler {
	model, noise, options := p.prepare("Pipeline.NewSampler", prompts)
	return p.Scheduler.NewSampler(model, noise, p.steps(), options...)
}

// Invert returns the noise that leads back close to images, which prompts describe,
// under WithNoise and WithGuidance(1). The scheduler must add no fresh noise.
func (p *Pipeline) Invert(images *ops.Tensor, prompts ...string) *ops.Tensor {
	const op = "Pipeline.Invert"
	if method := p.Scheduler.Method(); method == "ddpm" || method == "euler ancestral" {
		panic(ops.Errorf(op, `needs a scheduler that adds no fresh noise, not %s; use WithScheduler("ddim")`, method))
	}
	unguided := *p
	unguided.settings.guidance, unguided.settings.guidanceGiven, unguided.settings.negative = 1, true, ""
	return p.Scheduler.Invert(unguided.model(op, prompts), asBatch(op, images), p.steps(), p.codecOption()...)
}

// Model returns the UNet with the prompts, the guidance and any labels bound to it, for
// any sampler of package diffusion. With WithGuidance(1) it suits a schedule's Loss too.
func (p *Pipeline) Model(prompts ...string) diffusion.Model {
	return p.model("Pipeline.Model", prompts)
}

// EncodeText returns the prompts as the UNet's ForwardText takes them: (B, 77, features). What does
// not fit in 77 tokens is left out, with a note on standard error.
func (p *Pipeline) EncodeText(prompts ...string) *ops.Tensor {
	if p.TextEncoder == nil || len(prompts) == 0 {
		panic(ops.Errorf("Pipeline.EncodeText", "needs a pipeline with a text encoder, and at least one prompt"))
	}
	var all []int
	for _, prompt := range prompts {
		tokens, dropped := p.Tokenizer.EncodePadded(prompt)
		if all = append(all, tokens...); dropped > 0 {
			fmt.Fprintf(os.Stderr, "kiln: the model reads %d tokens, so the last %d of the prompt %.40q... are left out\n", len(tokens), dropped, prompt)
		}
	}
	return p.TextEncoder.Forward(ops.NewInts(all, len(prompts), len(all)/len(prompts)))
}

// String lists the pipeline's parts and settings.
func (p *Pipeline) String() string {
	rows := [][]string{{"UNet", table.Count(nn.CountParams(p.UNet)) + " parameters"}}
	if p.VAE != nil {
		rows = append(rows, []string{"VAE", table.Count(nn.CountParams(p.VAE)) + " parameters"})
	}
	height, width := p.size()
	draws := fmt.Sprintf("%d by %d pixels in %d steps", height, width, p.steps())
	if p.TextEncoder != nil {
		rows = append(rows, []string{"TextEncoder", table.Count(nn.CountParams(p.TextEncoder)) + " parameters"})
		draws += fmt.Sprintf(", with a guidance of %g", p.guidance())
	}
	lines := []string{"diffusion pipeline that draws " + draws}
	for _, row := range append(rows, []string{"Scheduler", p.Scheduler.String()}) {
		lines = append(lines, fmt.Sprintf("  %-12s %s", row[0], row[1]))
	}
	return strings.Join(lines, "\n")
}

// prepare returns the arguments of a sampler.
func (p *Pipeline) prepare(op string, prompts []string) (model *boundUNet, noise *ops.Tensor, options []diffusion.Option) {
	s, n := p.settings, p.batchSize(op, prompts)
	model, options = p.model(op, prompts), p.codecOption()
	if noise = s.noise; s.seeds != nil {
		options = append(options, diffusion.Seeds(repeatedTo(n, s.seeds)...))
	}
	switch shape := p.latentShape(op); {
	case noise != nil:
		checkImages(op, "noise", noise, shape[0])
		noise = noise.Expand(n, -1, -1, -1)
	case s.seeds != nil:
		noise = diffusion.SeededNoise(repeatedTo(n, s.seeds), shape...)
	default:
		noise = ops.Randn(append([]int{n}, shape...)...)
	}

	if s.mask != nil && s.image == nil {
		panic(ops.Errorf(op, "needs WithImage beside WithMask, to say what lies outside the mask"))
	}
	s.image, s.mask = p.fitted(op)
	if s.image != nil && (s.mask == nil || s.strength < 1) { // as in diffusers, painting at full strength starts from pure noise
		options = append(options, diffusion.From(s.image, s.strength))
	}
	switch takesMask := p.UNet.Config.Channels != p.UNet.Config.OutChannels; {
	case takesMask && s.mask == nil:
		panic(ops.Errorf(op, "has a model for inpainting, which needs WithImage and WithMask"))
	case takesMask:
		layer.Infer(func() { model.extra = p.maskChannels(s.image, s.mask, noise) })
	case s.mask != nil:
		options = append(options, diffusion.Inpaint(s.image, s.mask))
	}
	return model, noise, append(options, s.options...)
}

func (p *Pipeline) codecOption() []diffusion.Option {
	if p.VAE == nil {
		return nil
	}
	return []diffusion.Option{diffusion.Latent(p.VAE)}
}

// fitted returns the image and the mask, either of which may be nil, stretched to the pictures' size.
func (p *Pipeline) fitted(op string) (image, mask *ops.Tensor) {
	image, mask = p.settings.image, p.settings.mask
	if image == nil {
		return nil, nil
	}
	if mask != nil && (mask.Rank() < 2 || mask.Rank() > 4 || mask.Dim(-2) != image.Dim(2) || mask.Dim(-1) != image.Dim(3)) {
		panic(ops.Errorf(op, "needs a mask of the image's height and width, %d by %d, got %v", image.Dim(2), image.Dim(3), mask.Shape()))
	}
	height, width := p.size()
	if height == image.Dim(2) && width == image.Dim(3) {
		return image, mask
	}
	stretch := func(t *ops.Tensor, by Preprocessing) *ops.Tensor {
		rows, columns := by.filter(t.Dim(-2), height, 0), by.filter(t.Dim(-1), width, 0)
		return ops.MatMul(rows, ops.MatMul(t.To(ops.Float32), columns.T())).Clamp(-1, 1)
	}
	ops.WithModes(ops.Modes{NoGrad: true, Precision: ops.FP32}, func() {
		if image = stretch(image, Preprocessing{Bicubic: true}); mask != nil {
			mask = stretch(mask, Preprocessing{})
		}
	})
	return image, mask
}

// maskChannels returns what an inpainting UNet takes after the latents: the mask, and the latents of what it leaves.
func (p *Pipeline) maskChannels(image, mask, noise *ops.Tensor) *ops.Tensor {
	mask = mask.To(ops.Float32).Ge(ops.Scalar(0.5)).To(ops.Float32)
	for mask.Rank() < 4 {
		mask = mask.Unsqueeze(0)
	}
	mask = mask.Max(1).Unsqueeze(1).Expand(noise.Dim(0), -1, -1, -1)
	return ops.Concat(1, ops.ResizeNearest(mask, noise.Dim(2), noise.Dim(3)), p.VAE.ToLatents(image.Mul(mask.Neg().AddScalar(1))))
}

// batchSize returns the number of pictures. The prompts and the settings that give more than one of anything must agree on it.
func (p *Pipeline) batchSize(op string, prompts []string) int {
	s := p.settings
	counts := map[string]int{"prompts": len(prompts), "seeds": len(s.seeds), "labels": len(s.labels), "asked for by WithCount": s.count}
	for name, t := range map[string]*ops.Tensor{"noises": s.noise, "images": s.image} {
		if t != nil {
			counts[name] = t.Dim(0)
		}
	}
	n, source := 1, ""
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] > 1 && n > 1 && counts[name] != n {
			panic(ops.Errorf(op, "needs one of each, or one for every picture, got %d %s and %d %s", n, source, counts[name], name))
		}
		if counts[name] > 1 {
			n, source = counts[name], name
		}
	}
	if s.count > 1 && len(s.seeds) == 1 && max(len(prompts), len(s.labels), counts["images"], counts["noises"]) <= 1 {
		panic(ops.Errorf(op, "would draw the same picture %d times from one seed; give WithSeeds a seed for each", n))
	}
	return n
}

func repeatedTo(n int, values []int) []int { return slices.Repeat(values, n/len(values)) }

// latentShape returns the shape of one picture as the UNet denoises it.
func (p *Pipeline) latentShape(op string) []int {
	height, width := p.size()
	if height%p.factor() != 0 || width%p.factor() != 0 {
		panic(ops.Errorf(op, "needs a height and width that are multiples of %d, got %d by %d", p.factor(), height, width))
	}
	return []int{p.UNet.Config.OutChannels, height / p.factor(), width / p.factor()}
}

func (p *Pipeline) factor() int {
	if p.VAE == nil {
		return 1
	}
	return p.VAE.Factor()
}

func (p *Pipeline) size() (height, width int) {
	s, c := p.settings, p.UNet.Config
	if s.noise != nil {
		return s.noise.Dim(2) * p.factor(), s.noise.Dim(3) * p.factor()
	}
	if s.image != nil && s.height == 0 {
		fit := func(size int) int { return max(size/p.factor(), 1) * p.factor() }
		return fit(s.image.Dim(2)), fit(s.image.Dim(3))
	}
	return cmp.Or(s.height, c.SampleHeight*p.factor()), cmp.Or(s.width, c.SampleWidth*p.factor())
}

func (p *Pipeline) model(op string, prompts []string) *boundUNet {
	s, model := p.settings, &boundUNet{unet: p.UNet}
	switch {
	case p.TextEncoder == nil && (len(prompts) > 0 || s.negative != "" || s.guidanceGiven && s.guidance > 1):
		panic(ops.Errorf(op, "has no text encoder, so it takes no prompt and no guidance"))
	case p.TextEncoder != nil && len(prompts) == 0:
		panic(ops.Errorf(op, `needs a prompt, which may be ""`))
	case s.negative != "" && p.guidance() <= 1:
		panic(ops.Errorf(op, "needs a guidance above 1 for a negative prompt to act, got %v", p.guidance()))
	case (p.UNet.Config.Classes > 0) != (s.labels != nil):
		panic(ops.Errorf(op, "has a model of %d classes, and needs WithLabels exactly if it has any", p.UNet.Config.Classes))
	}
	if s.labels != nil {
		model.labels = ops.NewInts(s.labels)
	}
	if p.TextEncoder != nil {
		layer.Infer(func() {
			if model.text, model.guidance = p.EncodeText(prompts...), p.guidance(); model.guidance > 1 {
				model.negative = p.EncodeText(s.negative)
			}
		})
	}
	return model
}

// A boundUNet is a UNet with all its arguments but the images and the timesteps. Any of the tensors may be nil.
type boundUNet struct {
	unet           *UNet2D
	text, negative *ops.Tensor
	guidance       float64
	labels         *ops.Tensor
	extra          *ops.Tensor // channels that follow those of the images
}

// Forward runs the UNet once. With guidance its batch is twice as large: the prompts' half, then the negative's.
func (m *boundUNet) Forward(x, t *ops.Tensor) *ops.Tensor {
	n := x.Dim(0)
	if m.extra != nil {
		x = ops.Concat(1, x, m.extra)
	}
	labels := m.labels
	if labels != nil {
		labels = labels.Expand(n)
	}
	if m.negative == nil {
		return m.unet.ForwardConditioned(x, t, m.text, labels)
	}
	if t = t.Reshape(-1).Expand(n); labels != nil {
		labels = ops.Concat(0, labels, labels)
	}
	texts := ops.Concat(0, m.text.Expand(n, -1, -1), m.negative.Expand(n, -1, -1))
	halves := m.unet.ForwardConditioned(ops.Concat(0, x, x), ops.Concat(0, t, t), texts, labels).To(ops.Float32).Chunk(0, 2)
	return halves[0].Sub(halves[1]).Scale(m.guidance).Add(halves[1])
}
