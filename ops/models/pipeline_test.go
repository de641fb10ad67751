package models

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

func loadPipeline(t *testing.T, source string) *Pipeline {
	t.Helper()
	pipeline, err := LoadDiffusion(source)
	expect.OK(t, err)
	return pipeline
}

var prompts = []string{"the red cat!", "a hat"}

func TestPipelinesMatchDiffusers(t *testing.T) {
	inSavedModels(t)
	first, second, painter := loadPipeline(t, "sd1"), loadPipeline(t, "sd2"), loadPipeline(t, "inpainting")
	expect.OK(t, os.Rename("sd2/turbo/scheduler_config.json", "sd2/scheduler/scheduler_config.json"))
	turbo := loadPipeline(t, "sd2").WithGuidance(0)
	given := readWanted(t, "sd1").tensors
	image, mask := given["image"], given["mask"]
	for name, pipeline := range map[[2]string]*Pipeline{
		{"sd1", "default"}:        first,
		{"sd1", "guided"}:         first.WithSteps(6).WithNegative("blur").WithGuidance(3),
		{"sd2", "guided"}:         second.WithSteps(6).WithNegative("blur").WithGuidance(3),
		{"sd2", "edited"}:         second.WithSteps(5).WithImage(image, 0.6),
		{"sd2", "painted"}:        second.WithSteps(5).WithImage(image, 1).WithMask(mask),
		{"sd2", "retouched"}:      second.WithSteps(5).WithImage(image, 0.6).WithMask(mask.Squeeze().To(ops.Bool)),
		{"sd2", "turbo"}:          turbo.WithSteps(1),
		{"sd2", "turbo edited"}:   turbo.WithSteps(5).WithImage(image, 0.6),
		{"inpainting", "painted"}: painter.WithSteps(5).WithImage(image, 1).WithMask(mask.Squeeze()),
	} {
		expect.Close(t, fmt.Sprint(name), pipeline.WithNoise(given["noise"]).Generate(prompts...), readWanted(t, name[0]).tensors[name[1]], 1e-4)
	}
	drawn := expect.Arrays(t, "ddpm/drawn.safetensors")
	expect.Close(t, "DDIM", loadPipeline(t, "ddpm").WithScheduler("ddim").WithSteps(4).WithNoise(drawn["noise"]).Generate(), drawn["ddim"], 1e-4)
}

func TestAPipelineIsSteppedLikeAnySampler(t *testing.T) {
	inSavedModels(t)
	pipeline := loadPipeline(t, "sd1").WithSteps(5).WithSeeds(3, 4).WithSize(10, 6)
	sampler := pipeline.NewSampler("a cat")
	sampler.Step()
	expect.Equal(t, "the shapes", [][]int{sampler.Predicted().Shape(), sampler.Latents().Shape()}, "[[2 3 10 6] [2 4 5 3]]")
	path, images := sampler.Trajectory(), pipeline.Generate("a cat")
	expect.Close(t, "the last prediction", path.Decode(path.Predicted[4]), images, 1e-6)
	ancestral := pipeline.WithScheduler("EulerAncestralDiscreteScheduler")
	expect.Close(t, "a picture alone", ancestral.WithSeeds(4).Generate("a cat"), ancestral.Generate("a hat", "a cat").Slice(0, 1, 2), 1e-3)
	expect.Equal(t, "the pipeline", loadPipeline(t, "ddpm"), `diffusion pipeline that draws 8 by 8 pixels in 1000 steps
  UNet         11,767 parameters
  Scheduler    DDPMScheduler with leading spacing, on the linear schedule: 1000 steps, ᾱ from 0.9999 to 4.04e-05, predicting noise`)
}

func TestNoiseSetsAPipelinesSize(t *testing.T) {
	inSavedModels(t)
	pipeline := loadPipeline(t, "sd1").WithSteps(2).WithNoise(ops.Randn(4, 5, 3))
	if text := pipeline.String(); !strings.Contains(text, "10 by 6 pixels") {
		t.Errorf("it describes itself as %s", text)
	}
	expect.Equal(t, "the edited picture", pipeline.WithImage(ops.Zeros(3, 8, 8), 0.5).Generate("a cat").Shape(), "[1 3 10 6]")
}

func TestWordAttentionMatchesDiffusers(t *testing.T) {
	inSavedModels(t)
	want := readWanted(t, "sd2").tensors
	pipeline := loadPipeline(t, "sd2").WithSteps(4).WithNoise(want["noise"].Slice(0, 0, 1))
	got := pipeline.WordAttention(prompts[0])
	expect.Equal(t, "the words, and the maps by step", []any{got.Words, got.ByStep.Shape()}, "[[the red cat !] [4 4 4 4]]")
	expect.Close(t, "the maps", got.Maps, want["attention"].Slice(0, 1, 5), 1e-4)
	expect.Close(t, "the picture", got.Image, pipeline.Generate(prompts[0]), 1e-4)

	// A word of 3 tokens, and one that is cut off; an odd size; and a method that calls the model twice in a step.
	got = loadPipeline(t, "sd1").WithSteps(3).WithSize(10, 6).WordAttention("fox unfathomable beast")
	expect.Equal(t, "the words, and the maps by step", []any{got.Words, got.ByStep.Shape()}, "[[fox unfathomable] [3 2 5 3]]")
	if total := got.Maps.Sum(0).Stats(); total.Max >= 1 || total.Mean < 0.6 {
		t.Errorf("10 of 12 tokens get %+v of the attention", total)
	}
}

func TestEditsHoldByStep(t *testing.T) {
	inSavedModels(t)
	pipeline := loadPipeline(t, "sd2").WithScheduler("heun").WithSteps(4).WithSeeds(1)
	plain := pipeline.NewSampler("a cat").Trajectory()
	var edited diffusion.Trajectory
	var steps []int
	nn.Intervene(pipeline, func() { edited = pipeline.NewSampler("a cat").Trajectory() },
		nn.Ablate("unet.mid_block.**.attn2:heads").At(1, 0).AtSteps(2),
		nn.EditOutput("unet.down_blocks.0", func(x *ops.Tensor) *ops.Tensor {
			steps = append(steps, nn.Step())
			return x
		}))
	expect.Equal(t, "the steps of the model's calls", steps, "[0 0 1 1 2 2 3]")
	expect.Close(t, "the images before the edit", edited.Noisy[2], plain.Noisy[2], 1e-4)
	if change := edited.Predicted[2].Sub(plain.Predicted[2]).Abs().Max().Item(); change < 1e-2 {
		t.Errorf("the edit changed its step by only %g", change)
	}
}

func TestAPipelineInverts(t *testing.T) {
	inSavedModels(t)
	for _, scheduler := range []string{"ddim", "euler", "dpmsolver", "plms"} {
		pipeline := loadPipeline(t, "sd1").WithScheduler(scheduler).WithGuidance(1)
		pipeline.UNet.ConvOut.Weight.Detach().ScaleInPlace(0.002) // a random network's flow is too wild to retrace
		images := readWanted(t, "sd1").tensors["image"]
		sampler := pipeline.WithSteps(20).WithNoise(pipeline.WithSteps(20).Invert(images, "a cat")).NewSampler("a cat")
		sampler.Run()
		expect.Close(t, "the latents after "+scheduler, sampler.Latents(), pipeline.VAE.ToLatents(images), 0.05)
	}
}

func TestAPipelineTrains(t *testing.T) {
	inSavedModels(t)
	pipeline := loadPipeline(t, "sd2")
	latents, text := pipeline.VAE.ToLatents(ops.Randn(2, 3, 8, 8)), pipeline.EncodeText(prompts...)
	model := diffusion.ModelFunc(func(x, t *ops.Tensor) *ops.Tensor { return pipeline.UNet.ForwardText(x, t, text) })
	pipeline.Scheduler.Schedule().Loss(model, latents).Backward()
	for _, part := range []any{pipeline.UNet, pipeline.TextEncoder, pipeline.VAE.Encoder} {
		for _, p := range nn.NamedParams(part) {
			if p.Tensor.Grad() == nil {
				t.Errorf("%s has no gradient", p.Name)
			}
		}
	}
}

func TestAnImageIsFittedToThePicture(t *testing.T) {
	inSavedModels(t)
	photo, leftHalf := ops.Full(0.5, 3, 17, 24), ops.Pad(ops.Ones(17, 12), 0, 0, 12)
	painted := loadPipeline(t, "ddpm").WithSteps(2).WithImage(photo, 1).WithMask(leftHalf).WithSize(8, 8).Generate()
	expect.Close(t, "the part that is kept", painted.Slice(3, 5, 8), ops.Full(0.5, 1, 3, 8, 3), 1e-3)
	for _, name := range []string{"sd2", "inpainting"} {
		drawn := loadPipeline(t, name).WithSteps(2).WithImage(photo, 1).WithMask(leftHalf).Generate("")
		expect.Equal(t, "the shape from "+name, drawn.Shape(), "[1 3 16 24]")
	}
}

func TestPipelineMisuse(t *testing.T) {
	inSavedModels(t)
	text, plain, image := loadPipeline(t, "sd2").WithSteps(2), loadPipeline(t, "ddpm").WithSteps(2), ops.Zeros(3, 8, 8)
	for want, f := range map[string]func(){
		"needs a prompt":               func() { text.Generate() },
		"takes no prompt":              func() { plain.Generate("a cat") },
		"guidance above 1":             func() { text.WithGuidance(0).WithNegative("blur").Generate("") },
		"2 prompts and 3 seeds":        func() { text.WithSeeds(1, 2, 3).Generate(prompts...) },
		"same picture 4 times":         func() { text.WithSeeds(1).WithCount(4).Generate("") },
		"multiples of 2":               func() { text.WithSize(7, 8).Generate("") },
		"needs noise (B, 4, H, W)":     func() { text.WithNoise(image).Generate("") },
		"WithImage beside WithMask":    func() { text.WithMask(image).Generate("") },
		"a model for inpainting":       func() { loadPipeline(t, "inpainting").Generate("") },
		"needs floats":                 func() { text.WithImage(image.To(ops.Int64), 0.5) },
		"mask of the image's height":   func() { text.WithImage(image, 0.5).WithMask(ops.Ones(4, 4)).Generate("") },
		"adds no fresh noise":          func() { plain.Invert(image) },
		`"unipc" is not in kiln`:       func() { plain.WithScheduler("unipc") },
		"of 0 classes":                 func() { plain.WithLabels(1).Generate() },
		"attends to a text, and needs": func() { text.UNet.Forward(ops.Zeros(1, 4, 4, 4), ops.Zeros(1)) },
		"a label for no class":         func() { diffusion.Guided(plain.UNet, ops.Arange(1), 2) },
	} {
		expect.Panic(t, want, f)
	}
}
