package bench

import (
	"encoding/json"
	"math"
	"sync"

	"kiln/ops"
)

type tensors = []*ops.Tensor

// An opCase is one op in bfloat16, with a float32 twin made of other ops to check it by.
type opCase struct {
	name        string
	inputs      func() tensors
	fused, twin func(t tensors) tensors
}

const eps = 1e-5

// activation returns bfloat16 values, channels-last if they are square images.
func activation(shape ...int) *ops.Tensor {
	t := ops.Randn(shape...).To(ops.BFloat16)
	if len(shape) == 4 && shape[2] == shape[3] {
		return t.ChannelsLast()
	}
	return t
}

// standardized returns each of so many equal parts of x with mean 0 and variance 1.
func standardized(x *ops.Tensor, parts int) *ops.Tensor {
	rows := x.Reshape(parts, -1)
	rows = rows.Sub(rows.Mean(1).Unsqueeze(1))
	return rows.Mul(rows.Square().Mean(1).AddScalar(eps).Rsqrt().Unsqueeze(1)).Reshape(x.Shape()...)
}

func plainChannelNorm(t tensors, groups int) *ops.Tensor {
	return standardized(t[0], t[0].Dim(0)*groups).Mul(t[1].Reshape(-1, 1, 1)).Add(t[2].Reshape(-1, 1, 1))
}

func normInputs() tensors {
	return tensors{activation(32, 192, 64, 64), ops.Randn(192), ops.Randn(192)}
}

var opCases = []opCase{
	{
		"groupnorm+silu 32x192x64x64", normInputs,
		func(t tensors) tensors { return tensors{ops.GroupNormSiLU(t[0], nil, t[1], t[2], 32, eps)} },
		func(t tensors) tensors { return tensors{ops.SiLU(plainChannelNorm(t, 32))} },
	},
	{
		"instancenorm 32x192x64x64", normInputs,
		func(t tensors) tensors { return tensors{ops.InstanceNorm(t[0], t[1], t[2], eps)} },
		func(t tensors) tensors { return tensors{plainChannelNorm(t, 192)} },
	},
	{
		"residual+layernorm 32768x768",
		func() tensors {
			return tensors{activation(32768, 768), activation(32768, 768), ops.Randn(768), ops.Randn(768)}
		},
		func(t tensors) tensors {
			sum, normed := ops.AddLayerNorm(t[0], t[1], t[2], t[3], eps)
			return tensors{sum, normed}
		},
		func(t tensors) tensors {
			sum := t[0].Add(t[1])
			return tensors{sum, standardized(sum, sum.Dim(0)).Mul(t[2]).Add(t[3])}
		},
	},
	{
		"conv3x3 32x192x64x64->64",
		func() tensors { return tensors{activation(32, 192, 64, 64), activation(64, 192, 3, 3), ops.Randn(64)} },
		func(t tensors) tensors { return tensors{ops.Conv2D(t[0], t[1], t[2], ops.ConvOptions{Padding: 1})} },
		func(t tensors) tensors {
			return tensors{ops.Conv2D(ops.Pad(t[0], 0, 1, 1, 1, 1), t[1], nil, ops.ConvOptions{}).Add(t[2].Reshape(-1, 1, 1))}
		},
	},
	{
		"causal attention 16x12x1024x64",
		func() tensors {
			return tensors{activation(16, 12, 1024, 64), activation(16, 12, 1024, 64), activation(16, 12, 1024, 64)}
		},
		func(t tensors) tensors {
			return tensors{ops.Attention(t[0], t[1], t[2], ops.AttentionOptions{Causal: true})}
		},
		func(t tensors) tensors {
			positions := ops.Arange(t[0].Dim(2))
			scores := ops.MatMul(t[0], t[1].T()).Scale(1 / math.Sqrt(float64(t[0].Dim(3))))
			return tensors{ops.MatMul(ops.Softmax(scores.Add(positions.Le(positions.Unsqueeze(1)).Log()), -1), t[2])}
		},
	},
}

func benchOps(lines *json.Encoder) error {
	for _, c := range opCases {
		if err := c.run(lines); err != nil {
			return err
		}
	}
	tiny := ops.Ones(16)
	return lines.Encode(struct {
		Case string  `json:"case"`
		US   float64 `json:"us"`
	}{"one tiny eager op", rounded(1e3*medianMS(func() { tiny.Add(tiny) }, 2000), 2)})
}

func (c opCase) run(lines *json.Encoder) error {
	inputs := c.inputs()
	for _, t := range inputs {
		t.RequireGrad()
	}
	ops.SetPrecision(ops.BF16)
	var upstream tensors
	for _, y := range c.fused(inputs) {
		upstream = append(upstream, activation(y.Shape()...))
	}
	if err := c.check(inputs, upstream); err != nil {
		return err
	}
	// Each pass is a step of its own, whose results outlive it. So the two are not fused, and all results are written.
	var outputs, grads tensors
	forwardPass := captured(func() {
		ops.Discard(outputs...)
		outputs = c.fused(inputs)
	})
	backwardPass := captured(func() {
		ops.Discard(grads...)
		grads = gradients(outputs, upstream, inputs)
	})
	forward := deviceMS(func() { ops.NoGrad(forwardPass) })
	both := deviceMS(func() {
		forwardPass()
		backwardPass()
	})
	return lines.Encode(struct {
		Case    string  `json:"case"`
		Mode    string  `json:"mode"`
		Forward float64 `json:"forward_ms"`
		Both    float64 `json:"both_ms"`
	}{c.name, "eager", forward, both})
}

// deviceMS times captured steps, which leave no gaps between launches.
func deviceMS(run func()) float64 {
	for range warmUpRuns {
		run()
	}
	if !onGPU() {
		return rounded(medianMS(run, 1), 4)
	}
	return rounded(medianMS(run, 50), 4)
}

// gradients is the peer's torch.autograd.grad: one pass back from several outputs.
func gradients(outputs, upstream, inputs tensors) tensors {
	root := ops.CustomGrad(placeholder(), outputs, func(g *ops.Tensor) tensors {
		ops.Discard(g)
		return upstream
	})
	defer ops.Discard(root)
	return ops.Gradients(root, inputs...)
}

// placeholder is the value of gradients' root. It is made once, so that it adds no kernel to a timed pass.
var placeholder = sync.OnceValue(func() *ops.Tensor { return ops.Scalar(0) })

// check compares the op's results and gradients with its twin's.
func (c opCase) check(inputs, upstream tensors) error {
	results := func(op func(tensors) tensors, precision ops.Precision, operands tensors) tensors {
		ops.SetPrecision(precision)
		outputs := op(operands)
		return append(outputs, gradients(outputs, upstream, inputs)...)
	}
	var widened tensors
	for _, t := range inputs {
		widened = append(widened, t.To(ops.Float32))
	}
	want := results(c.twin, ops.FP32, widened)
	for i, got := range results(c.fused, ops.BF16, inputs) {
		if err := agree(c.name, got, want[i], 2e-2); err != nil {
			return err
		}
	}
	return nil
}
