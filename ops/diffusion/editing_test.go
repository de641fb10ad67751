package diffusion

import (
	"fmt"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
)

func everyFamily() []*Schedule {
	return append(someSchedules(1000), RectifiedFlow().Shifted(2), EDM(0.5))
}

func TestFromTakesTheLastSteps(t *testing.T) {
	expect.Precision(t, ops.FP32)
	images, noise := start().Sin().Slice(0, 0, 1), start()
	for _, s := range everyFamily() {
		all := NewSampler("heun", toy, s, noise, 10).Timesteps()
		noised := s.AddNoise(images.Expand(2, 3, 2, 2), ops.Full(all[6], 1), noise)
		expect.Close(t, s.name, Heun(toy, s, noise, 10, From(images, 0.45)), Heun(toy, s, noised, 4, Timesteps(all[6:]...)), 1e-4)
	}
}

// equal is the best model of pairs that are both -1 or both 1.
type equal struct{ schedule *Schedule }

func (e equal) Forward(x, t *ops.Tensor) *ops.Tensor {
	at := e.schedule.levelAt(t.At(0))
	return x.Sum(1).Scale(at.alpha / (at.sigma * at.sigma)).Tanh().Unsqueeze(1).Expand(x.Shape()...)
}

func TestInpaintingKeepsAndCompletes(t *testing.T) {
	expect.Precision(t, ops.FP32)
	known, mask := ops.New([]float32{1, 0}, 1, 2), ops.NewBools([]bool{false, true})
	for _, s := range everyFamily() {
		s = s.Predicting(Clean)
		for _, method := range Methods() {
			means := NewSampler(method, equal{s}, s, ops.Randn(500, 2), 30, Inpaint(known, mask)).Run().Mean(0)
			if means.At(0) != 1 || means.At(1) < 0.35 {
				t.Errorf("%s on the %v gives pairs with the means %v", method, s, means)
			}
		}
	}
}

func TestInversionComesBack(t *testing.T) {
	expect.Precision(t, ops.FP32)
	images := ops.Linspace(-0.5, 1, 7).Reshape(-1, 1)
	for _, s := range append(everyFamily(), Cosine(1000)) {
		model := gaussian{s, 0.3, 0.5}
		noise := Invert(model, s, images, 200)
		expect.Close(t, fmt.Sprint("the exact flow of the noise on the ", s), model.flow(noise), images, 0.06)
		expect.Close(t, fmt.Sprint("the round trip on the ", s), DDIM(model, s, noise, 200), images, 0.06)
	}
}

// halving keeps every other pixel, times 10.
type halving struct{}

func (halving) ToLatents(x *ops.Tensor) *ops.Tensor { return ops.AvgPool2D(x, 2).Scale(10) }
func (halving) ToImages(z *ops.Tensor) *ops.Tensor  { return ops.Upsample(z, 2).Scale(0.1) }

func TestLatents(t *testing.T) {
	expect.Precision(t, ops.FP32)
	five := ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return ops.Full(5, x.Shape()...) })
	left := ops.Pad(ops.Ones(2, 2), 0, 0, 2)
	sampler := NewSampler("ddim", five, Linear(100).Predicting(Clean), ops.Randn(1, 1, 1, 2), 3, Latent(halving{}), Inpaint(ops.Full(-0.3, 1, 1, 2, 4), left))
	path := sampler.Trajectory()
	expect.Close(t, "the latents", sampler.Latents(), ops.New([]float32{5, -3}, 1, 1, 1, 2), 1e-6)
	for _, images := range []*ops.Tensor{sampler.Run(), sampler.Predicted(), path.Decode(path.Predicted[0])} {
		expect.Close(t, "the images", images, left.Scale(0.8).AddScalar(-0.3).Reshape(1, 1, 2, 4), 1e-6)
	}
}
