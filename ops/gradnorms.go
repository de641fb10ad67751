package ops

import (
	"math"
	"slices"

	"kiln/kernels"
)

// Norms returns the Euclidean length of each tensor, as a vector, from one launch.
func Norms(tensors []*Tensor) *Tensor {
	c := begin("Norms", tensors...)
	defer c.end()
	return c.result(c.norms(tensors, 1))
}

// GradNorms is Norms of the parameters' gradients, with 0 for one that has none.
func GradNorms(params []*Tensor) *Tensor {
	c := begin("GradNorms", params...)
	defer c.end()
	return c.result(c.norms(c.storedGrads(params), 1))
}

// ClipGradNorm scales the parameters' gradients, in place, so that their joint
// Euclidean length is at most limit. It returns the length that they had. A parameter
// that is listed twice counts once.
func ClipGradNorm(params []*Tensor, limit float64) *Tensor {
	c := begin("ClipGradNorm", params...)
	defer c.end()
	if limit <= 0 || math.IsNaN(limit) {
		c.failf("the limit must be positive, got %g", limit)
	}
	seen := make(map[*Tensor]bool, len(params))
	grads := c.storedGrads(slices.DeleteFunc(slices.Clone(params), func(p *Tensor) bool {
		again := seen[p]
		seen[p] = true
		return again
	}))
	// Norms are computed in multiples of this unit, since the norm of finite gradients may itself overflow float32.
	const unit = 1 << 24
	length := c.norms([]*Tensor{c.norms(grads, 1.0/unit)}, 1).Reshape()
	factor := c.full(Float32, rowMajor(nil), limit/unit).Div(length.AddScalar(1e-6/unit)).Clamp(0, 1)
	var slots []kernels.Slot
	for _, g := range grads {
		if g != nil && g.count() > 0 {
			slots = append(slots, kernels.Slot{Param: g.span()})
			g.store.wrote(false)
		}
	}
	if len(slots) > 0 {
		watchingIndices(func() { backend.Update(kernels.Update{Rule: kernels.Rescale, Factor: factor.view().Addr}, slots) })
	}
	return c.result(length.Scale(unit))
}

// storedGrads has nil for a parameter with no gradient.
func (c *call) storedGrads(params []*Tensor) []*Tensor {
	grads := make([]*Tensor, len(params))
	for i, p := range params {
		grads[i] = c.storedGrad(p)
	}
	return grads
}

// norms returns scale times the length of each tensor, and 0 for a nil one.
func (c *call) norms(tensors []*Tensor, scale float64) *Tensor {
	var zero *Tensor
	spans := make([]kernels.Span, len(tensors))
	for i, t := range tensors {
		if t == nil || t.count() == 0 {
			if zero == nil {
				zero = c.full(Float32, rowMajor(nil), 0)
			}
			t = zero
		}
		spans[i] = c.arranged(t, floating(t.dtype), t.packed()).span()
	}
	lengths := c.empty(Float32, rowMajor([]int{len(tensors)}))
	if len(spans) > 0 {
		backend.Norms(lengths.view().Addr, spans, scale)
	}
	return lengths
}
