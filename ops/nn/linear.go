package nn

import (
	"fmt"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/weights"
)

// Linear is x·Weightᵀ + Bias over the last axis.
type Linear struct {
	Weight *ops.Tensor // (out, in)
	Bias   *ops.Tensor // (out), or nil
	LoRA   *LowRank    `nn:"lora"` // nil unless nn.LoRA added it
}

// NewLinear returns a layer from in to out features. It takes the option NoBias.
func NewLinear(in, out int, options ...Option) *Linear {
	return configure("nn.NewLinear", "NoBias", options).linear(in, out)
}

func (s settings) linear(in, out int) *Linear {
	requirePositive("nn.NewLinear", "sizes", in, out)
	return &Linear{Weight: uniform(in, out, in).RequireGrad(), Bias: s.bias(in, out)}
}

// Forward maps (..., in) to (..., out).
func (l *Linear) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(l, func() *ops.Tensor { return l.LoRA.addTo(ops.Linear(x, l.Weight, l.Bias), x) }, &x)
}

// ForwardAdd is Forward(x) + residual, fused.
func (l *Linear) ForwardAdd(x, residual *ops.Tensor) *ops.Tensor {
	if layer.Unfused() {
		return l.Forward(x).Add(residual)
	}
	return layer.Call(l, func() *ops.Tensor { return l.LoRA.addTo(ops.LinearAdd(x, l.Weight, l.Bias, residual), x) }, &x)
}

// String describes the layer.
func (l *Linear) String() string {
	return fmt.Sprintf("Linear(%d → %d)", l.Weight.Dim(1), l.Weight.Dim(0))
}

// Embedding is a table with a learned vector for each id.
type Embedding struct {
	Weight *ops.Tensor // (count, width)
}

// NewEmbedding returns a table of count standard normal vectors.
func NewEmbedding(count, width int) *Embedding {
	requirePositive("nn.NewEmbedding", "sizes", count, width)
	return &Embedding{weights.Normal(1, count, width)}
}

// Forward maps integer ids (...) to (..., width).
func (e *Embedding) Forward(ids *ops.Tensor) *ops.Tensor {
	return layer.Call(e, func() *ops.Tensor { return ops.Embedding(e.Weight, ids) }, &ids)
}

// String describes the layer.
func (e *Embedding) String() string {
	return fmt.Sprintf("Embedding(%d, %d)", e.Weight.Dim(0), e.Weight.Dim(1))
}
