package ops

import (
	"cmp"
	"slices"

	"kiln/kernels"
)

// recordEdit writes value over t, and gives t's base a new history. The base's gradient then goes to
// value where t lies, and to the base's old history everywhere else.
func (c *call) recordEdit(t, value *Tensor) *Tensor {
	root := t.root()
	whole, part, size := root.geometry, t.geometry, t.store.Bytes/t.dtype.Size()
	toOld, toValue := c.target(root), c.target(value)
	c.backward(func(f *flow) {
		flat := f.full(f.grad().dtype, rowMajor([]int{size}), 0)
		all, written := copyInto(f.at(flat, whole), f.grad()), f.at(flat, part)
		f.give(toValue, written.Clone())
		run(written, formula{op: kernels.Fill})
		f.give(toOld, all)
	})
	c.tangent(func(d *tangent) []*Tensor {
		flat := d.full(Float32, rowMajor([]int{size}), 0)
		d.linear(toOld, d.placeIn(flat, whole).CopyFrom)
		d.placeIn(flat, part).CopyFrom(cmp.Or(d.change(toValue), d.scalar(0)))
		return only(d.placeIn(flat, whole))
	})
	value = c.unaliased(value, t)
	c.node.produce([]*Tensor{root})
	root.variable.retained = toOld != nil && toOld.keepsGrad()
	root.outdateViews()
	return c.edit(t, formula{op: kernels.Copy}, value)
}

// root returns the tensor that t is a view of, or t.
func (t *Tensor) root() *Tensor {
	if t.base != nil {
		return t.base
	}
	return t
}

// outdateViews has the views of t, a base, take new histories from it when they are next used. A view is matched
// with its base by where both lie in memory, which is ambiguous if t is expanded, so then its views keep their histories.
func (t *Tensor) outdateViews() {
	if !t.repeats() {
		t.edits++
	}
}

// outdated reports whether t is a view whose base has a newer history.
func (t *Tensor) outdated() bool { return t.base != nil && t.edits != t.base.edits }

// tracked reports whether t requires a gradient.
func (t *Tensor) tracked() bool {
	if t.outdated() {
		return t.base.variable != nil
	}
	return t.variable != nil
}

// history returns t's place on the tape, or nil. An outdated view takes a new one
// from its base.
func (t *Tensor) history() *variable {
	if !t.outdated() {
		return t.variable
	}
	if t.base.variable == nil {
		return nil
	}
	to, whole, part, size := t.base.variable, t.base.geometry, t.geometry, t.store.Bytes/t.dtype.Size()
	v := viewVariable(t, to, func(f *flow) *Tensor {
		distinct := geometry{part.offset, slices.Clone(part.shape), part.strides}
		for axis, stride := range part.strides {
			if stride == 0 {
				distinct.shape[axis] = min(1, part.shape[axis])
			}
		}
		flat := f.full(to.dtype, rowMajor([]int{size}), 0)
		copyInto(f.at(flat, distinct), f.sumTo(f.grad(), distinct.shape, to.dtype))
		return f.at(flat, whole)
	})
	v.node.hasKernels, v.node.tangent = true, func(d *tangent) []*Tensor {
		flat := d.full(Float32, rowMajor([]int{size}), 0)
		d.linear(to, d.placeIn(flat, whole).CopyFrom)
		return only(d.placeIn(flat, part))
	}
	return v
}

// placeIn returns a view of flat, a temporary vector, with any geometry. No view op can describe that to the
// tape, so the view is marked as outdated from the start, and history derives its gradient from its place in flat.
func (c *call) placeIn(flat *Tensor, g geometry) *Tensor {
	view := c.viewOf(flat, g)
	view.edits--
	return view
}
