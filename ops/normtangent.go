package ops

import "slices"

// The tangents of the norms, through which their gradients are differentiated.

// standardized returns x normalized over some axes of another shape, and the change in that
// for a change u in x, which may be nil.
func standardized(x, u *Tensor, shape, axes []int, eps float64, rms bool) (standard, change *Tensor) {
	mean := func(t *Tensor) *Tensor { return t.MeanKeep(axes...) }
	centred := func(t *Tensor) *Tensor {
		if t = t.To(Float32).Expand(x.shape...).Reshape(shape...); rms {
			return t
		}
		return t.Sub(mean(t))
	}
	standard = centred(x)
	gain := mean(standard.Square()).AddScalar(eps).Rsqrt()
	if standard = standard.Mul(gain); u != nil {
		u = centred(u)
		change = u.Sub(standard.Mul(mean(standard.Mul(u)))).Mul(gain).Reshape(x.shape...)
	}
	return standard.Reshape(x.shape...), change
}

// affineTangent is the change in standard·weight + bias. spread gives a parameter the shape that broadcasts.
func affineTangent(d *tangent, standard, change *Tensor, n normOperands, to normTargets, spread func(*Tensor) *Tensor) *Tensor {
	if change != nil && n.w != nil {
		change = change.Mul(spread(d.value(n.w)))
	}
	return sumOf(change, d.linear(to.w, func(u *Tensor) *Tensor { return standard.Mul(spread(u)) }), d.linear(to.b, spread))
}

func (g grouping) tangent(d *tangent, n normOperands, to normTargets) *Tensor {
	x := d.value(n.x)
	spread := func(t *Tensor) *Tensor {
		return t.Reshape(slices.Concat(t.shape, slices.Repeat([]int{1}, x.rank()-2))...)
	}
	if n.shift != nil {
		x = x.Add(spread(d.value(n.shift)))
	}
	shape, axes := []int{x.shape[0], g.groups, product(x.shape[1:]) / g.groups}, []int{2}
	if g.wholeBatch {
		axes = []int{0, 2}
	}
	standard, change := standardized(x, sumOf(d.change(to.x), d.linear(to.shift, spread)), shape, axes, g.eps, false)
	if change = affineTangent(d, standard, change, n, to, spread); !g.silu {
		return change
	}
	if n.w != nil {
		standard = standard.Mul(spread(d.value(n.w)))
	}
	if n.b != nil {
		standard = standard.Add(spread(d.value(n.b)))
	}
	return siluGrad(change, standard)
}
