package ops

import "kiln/kernels"

// CopyFrom overwrites t with src, which broadcasts and is converted, and returns t.
//
// Like every edit in place it shows in t's views, and is recorded for Backward.
// A leaf may be edited only under NoGrad or through Detach.
func (t *Tensor) CopyFrom(src *Tensor) *Tensor {
	c := begin("CopyFrom", t, src)
	defer c.end()
	if src = c.asIntegerFor(src, t); c.checkEdit(t, src) {
		return c.recordEdit(t, c.inner(src))
	}
	return c.edit(t, formula{op: kernels.Copy}, c.unaliased(src, t))
}

// Fill sets every element of t to value, and returns t.
func (t *Tensor) Fill(value float64) *Tensor {
	c := begin("Fill", t)
	defer c.end()
	if c.checkEdit(t, t) {
		return c.recordEdit(t, c.full(t.dtype, rowMajor(nil), value))
	}
	return c.edit(t, fillWith(t.dtype, value))
}

// fillWith keeps a fraction from being truncated to false.
func fillWith(dtype DType, value float64) formula {
	if dtype == Bool && value != 0 {
		value = 1
	}
	return formula{op: kernels.Fill, alpha: value}
}

// Set sets the element at index to value, and returns t. With fewer indices than
// axes it sets all that they select.
func (t *Tensor) Set(value float64, index ...int) *Tensor {
	c := begin("Set", t)
	defer c.end()
	c.element(t, index).Fill(value)
	return t
}

// AddInPlace adds u, which broadcasts, to t, and returns t.
func (t *Tensor) AddInPlace(u *Tensor) *Tensor {
	return t.update("AddInPlace", formula{kernels.Axpby, 1, 1}, u, (*Tensor).Add)
}

// SubInPlace subtracts u, which broadcasts, from t, and returns t.
func (t *Tensor) SubInPlace(u *Tensor) *Tensor {
	return t.update("SubInPlace", formula{kernels.Axpby, 1, -1}, u, (*Tensor).Sub)
}

// MulInPlace multiplies t by u, which broadcasts, and returns t.
func (t *Tensor) MulInPlace(u *Tensor) *Tensor {
	return t.update("MulInPlace", formula{op: kernels.Mul}, u, (*Tensor).Mul)
}

// ScaleInPlace multiplies t by factor, and returns t.
func (t *Tensor) ScaleInPlace(factor float64) *Tensor {
	c := begin("ScaleInPlace", t)
	defer c.end()
	c.checkFits(scalarType(t.dtype, factor), t)
	if c.checkEdit(t, t) {
		return c.recordEdit(t, c.inner(t).Scale(factor))
	}
	return c.edit(t, formula{kernels.Affine, factor, 0}, t)
}

// update is an op that writes f(t, u) to t. Where the edit must be recorded, outOfPlace computes the same with a gradient.
func (t *Tensor) update(op string, f formula, u *Tensor, outOfPlace func(t, u *Tensor) *Tensor) *Tensor {
	c := begin(op, t, u)
	defer c.end()
	u = c.asIntegerFor(u, t)
	c.checkFits(u.dtype, t)
	if !c.checkEdit(t, u) {
		return c.edit(t, f, t, c.unaliased(u, t))
	}
	// The gradient may need the values that are about to be overwritten.
	if u = c.inner(u); u.store == t.store {
		u = u.Clone()
	}
	return c.recordEdit(t, outOfPlace(c.inner(t).Clone(), u))
}

func (c *call) checkFits(result DType, t *Tensor) {
	if result.IsFloat() && !t.dtype.IsFloat() {
		c.failf("a result of floats cannot be stored in a tensor of %v", t.dtype)
	}
}

// checkEdit checks that src can be written over t, and reports whether that must be recorded.
func (c *call) checkEdit(t, src *Tensor) (record bool) {
	if !broadcastsTo(src.shape, t.shape) {
		c.failf("shape %v does not broadcast to the tensor's %v", src.shape, t.shape)
	}
	c.needWritable(t)
	if t.noGradView && !c.modes.NoGrad {
		c.failf("cannot record an edit of a view that was made under NoGrad; make the edit there too, or through Detach")
	}
	if !t.dtype.IsFloat() || !c.needs(t, src) {
		return false
	}
	if t.root().repeats() {
		c.failf("cannot record a write to part of an expanded tensor, whose elements share memory; Clone it first")
	}
	if v := t.root().variable; v != nil && v.node == nil {
		c.failf("cannot change a leaf that requires a gradient; do it inside ops.NoGrad, or through Detach")
	}
	return true
}

// unaliased returns src, or a copy if writing t could change it before it is read.
func (c *call) unaliased(src, t *Tensor) *Tensor {
	if src.store != t.store || src.offset == t.offset && src.liesLike(t.geometry) {
		return src
	}
	return c.copyAs(src, src.dtype, src.packed())
}

func (c *call) edit(t *Tensor, f formula, operands ...*Tensor) *Tensor {
	c.working()
	run(t, f, operands...).store.wrote(false)
	c.reportEdit(t)
	return t
}
