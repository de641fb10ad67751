package ops

import "kiln/kernels"

// LayerNorm normalizes x over its last axes, as many as w or b has, or else one.
// It then scales by w and adds b.
func LayerNorm(x, w, b *Tensor, eps float64) *Tensor {
	c := beginWith("LayerNorm", []*Tensor{x}, w, b)
	defer c.end()
	y, _ := c.rowNorm(x, nil, w, b, eps, false)
	return c.result(y)
}

// RMSNorm divides x by its root mean square over its last axes, as many as w has,
// or else one. It then scales by w.
func RMSNorm(x, w *Tensor, eps float64) *Tensor {
	c := beginWith("RMSNorm", []*Tensor{x}, w)
	defer c.end()
	y, _ := c.rowNorm(x, nil, w, nil, eps, true)
	return c.result(y)
}

// AddLayerNorm returns x + residual, which have one shape, and the LayerNorm of
// that, from one kernel.
func AddLayerNorm(x, residual, w, b *Tensor, eps float64) (sum, normed *Tensor) {
	c := beginWith("AddLayerNorm", []*Tensor{x, residual}, w, b)
	defer c.end()
	c.needShape("the residual", residual, x.shape...)
	normed, sum = c.rowNorm(x, residual, w, b, eps, false)
	c.results(normed, sum)
	return sum, normed
}

// rowNorm returns a sum only when there is a residual.
func (c *call) rowNorm(x, residual, w, b *Tensor, eps float64, rms bool) (y, sum *Tensor) {
	axes := 1
	for _, p := range []*Tensor{b, w} {
		if p != nil {
			axes = max(p.rank(), 1)
		}
	}
	lead := x.rank() - axes
	if lead < 0 {
		c.failf("needs an input with at least %d axes, got shape %v", axes, x.shape)
	}
	c.checkNorm(x, eps, x.shape[lead:], []*Tensor{w, b})
	dtype, flat := x.dtype, []int{product(x.shape[:lead]), product(x.shape[lead:])}
	if residual != nil {
		dtype = c.productType(x, residual)
		sum = c.empty(dtype, rowMajor(x.shape))
	}
	problem := func(n normOperands) kernels.RowNorm {
		return kernels.RowNorm{
			X: n.x.dense(flat...), Weight: n.w.dense(flat[1]), Bias: n.b.dense(flat[1]), Stats: n.stats.view(), Eps: eps, RMS: rms,
		}
	}
	n := normOperands{x: c.contiguous(x, dtype), w: c.contiguous(w, Float32), b: c.contiguous(b, Float32)}
	y, n.stats = c.empty(dtype, n.x.geometry), c.empty(Float32, rowMajor([]int{flat[0], kernels.StatsWidth}))
	if y.count() > 0 {
		backend.RowNorm(y.dense(flat...), sum.dense(flat...), c.contiguous(residual, dtype).dense(flat...), problem(n))
	}
	if !c.needs(x, residual, w, b) {
		return y, sum
	}
	normalized := x
	if sum != nil {
		n.x, normalized = sum, sum
	}
	saved, to := n.saved(c, normOperands{x: normalized, w: w, b: b}), normTargets{x: c.target(x), residual: c.target(residual), w: c.target(w), b: c.target(b)}
	c.tangent(func(d *tangent) []*Tensor {
		u := sumOf(d.change(to.x), d.change(to.residual))
		standard, change := standardized(d.value(saved.x), u, flat, []int{1}, eps, rms)
		return []*Tensor{affineTangent(d, standard, change, saved, to, identity), u}
	})
	c.backward(func(f *flow) {
		var dSum *Tensor
		if len(f.grads) > 1 {
			dSum = f.grads[1]
		}
		if f.grad() == nil {
			f.give(to.x, dSum)
			f.give(to.residual, dSum)
			return
		}
		f.normBackward(saved, to, flat, f.grad(), dSum, func(g kernels.NormGrads) { backend.RowNormBackward(g, problem(saved)) })
	})
	return y, sum
}
