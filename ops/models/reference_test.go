package models

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

// uniform is the generator of bench/peer/reference.py, mapped by f.
func uniform(stream int, f func(float64) float64, shape ...int) *ops.Tensor {
	n := 1
	for _, size := range shape {
		n *= size
	}
	values := make([]float32, n)
	for i := range values {
		z := uint64(i) + uint64(stream)<<32 + 0x9E3779B97F4A7C15
		z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
		z = (z ^ z>>27) * 0x94D049BB133111EB
		z ^= z >> 31
		values[i] = float32(f(float64(z>>40)/(1<<23) - 1))
	}
	return ops.New(values, shape...)
}

func same(x float64) float64 { return x }

// fill gives params, which are those of model in checkpoint order, the reference's weights.
func fill(model any, params []*ops.Tensor) {
	gains := map[*ops.Tensor]float64{}
	for _, p := range nn.NamedParams(model) {
		if p.Tensor.Rank() == 1 && strings.HasSuffix(p.Name, ".weight") {
			gains[p.Tensor] = 1
		}
	}
	for k, p := range params {
		scale, gain := 0.1, gains[p]
		if p.Rank() > 1 {
			scale = math.Sqrt(3 / float64(p.Len()/p.Dim(0)))
		}
		ops.NoGrad(func() { p.CopyFrom(uniform(1000+k, func(x float64) float64 { return x*scale + gain }, p.Shape()...)) })
	}
}

// A referenceCase is a model at the reference's weights, on the reference's batch.
type referenceCase struct {
	params       []*ops.Tensor
	output, loss func() *ops.Tensor
}

func unetCase(config UNetConfig, size int, timesteps ...int) referenceCase {
	net := NewUNet(config)
	fill(net, nn.Params(net))
	shape := []int{len(timesteps), net.Config.Channels, size, size}
	x, target, t := uniform(1, same, shape...), uniform(2, same, shape...), ops.NewInts(timesteps, len(timesteps))
	output := func() *ops.Tensor { return net.Forward(x, t) }
	return referenceCase{nn.Params(net), output, func() *ops.Tensor { return ops.MSE(output(), target) }}
}

func referenceGPT2() *GPT2 {
	net := NewGPT2(GPT2Config{Context: 32, Vocab: 203, Layers: 2, Heads: 4, Width: 64})
	fill(net, net.llmcOrder())
	return net
}

var referenceCases = map[string]func() referenceCase{
	"unet":       func() referenceCase { return unetCase(UNetConfig{}, 64, 17, 803) },
	"unet-small": func() referenceCase { return unetCase(UNetConfig{Channels: 1, Width: 32}, 16, 0, 999) },
	"gpt2": func() referenceCase {
		net := referenceGPT2()
		tokens := uniform(1, func(x float64) float64 { return math.Floor((x + 1) / 2 * 203) }, 2, 25).To(ops.Int64)
		x, y := tokens.Slice(1, 0, 24), tokens.Slice(1, 1, 25)
		return referenceCase{net.llmcOrder(), func() *ops.Tensor { return net.Forward(x) }, func() *ops.Tensor { return net.Loss(x, y) }}
	},
	"autoencoder": func() referenceCase {
		net := NewAutoencoder(AutoencoderConfig{})
		fill(net, nn.Params(net))
		x := uniform(1, same, 2, 3, 16, 16)
		output := func() *ops.Tensor { return net.Forward(x) }
		return referenceCase{nn.Params(net), output, func() *ops.Tensor { return ops.MSE(output(), x) }}
	},
}

// TestReference compares each model with PyTorch in float64, on the device that KILN_DEVICE picks.
func TestReference(t *testing.T) {
	for name, build := range referenceCases {
		t.Run(name, func(t *testing.T) {
			want, c := expect.Arrays(t, "testdata/"+name+".npz"), build()
			for precision, tolerance := range map[ops.Precision]float64{ops.FP32: 1e-4, ops.TF32: 1e-2, ops.BF16: 5e-2} {
				expect.Precision(t, precision)
				ops.NoGrad(func() { expect.Close(t, "the output in "+precision.String(), c.output(), want["output"], tolerance) })
			}
			opt := optim.NewAdamW(c.params, 1e-4, optim.WeightDecay(0))
			backward := func() *ops.Tensor {
				opt.ZeroGrad()
				loss := c.loss()
				loss.Backward()
				return loss
			}
			expect.Precision(t, ops.BF16)
			backward()
			checkGradNorms(t, c.params, want["grad_norms"].Floats(), 0.1, 1e-2)

			expect.Precision(t, ops.FP32)
			for step, loss := range want["losses"].Floats() {
				expect.Near(t, fmt.Sprint("loss ", step), backward().Item(), float64(loss), 1e-3)
				if step == 0 {
					checkGradNorms(t, c.params, want["grad_norms"].Floats(), 1e-3, 1e-5)
				}
				opt.Step()
			}
		})
	}
}

// checkGradNorms lets a norm that is zero but for rounding be up to noise times the largest.
func checkGradNorms(t *testing.T, params []*ops.Tensor, want []float32, tolerance, noise float64) {
	t.Helper()
	if len(params) != len(want) {
		t.Fatalf("the model has %d parameters, want %d", len(params), len(want))
	}
	largest := float64(slices.Max(want))
	for i, norm := range ops.GradNorms(params).Floats() {
		what := fmt.Sprintf("in %v, the gradient norm of parameter %d", ops.CurrentModes().Precision, i)
		if float64(want[i]) > 1e-10*largest {
			expect.Near(t, what, float64(norm), float64(want[i]), tolerance)
		} else if !(float64(norm) < noise*largest) {
			t.Errorf("%s is %v, want about 0", what, norm)
		}
	}
}
