package ops

import (
	"slices"

	"kiln/kernels"
)

// viewOf returns a temporary over t's storage that follows edits of t's base.
func (c *call) viewOf(t *Tensor, g geometry) *Tensor {
	c.checkShape(g.shape)
	v := c.at(t, g)
	v.noGradView = t.noGradView || c.modes.NoGrad && t.tracked()
	if !c.modes.NoGrad {
		v.base, v.edits = t.root(), t.root().edits
	}
	return v
}

// viewResult ends an op that returns a view of t. back turns the view's gradient into t's.
func (c *call) viewResult(t *Tensor, g geometry, back func(g *Tensor) *Tensor) *Tensor {
	if c.grad(t, back); c.node != nil {
		c.node.isView = true
	}
	return c.result(c.viewOf(t, g))
}

// Reshape returns t's elements, in row-major order, in a new shape. One size may
// be -1, for whatever is left. It is a view where strides allow, else a copy.
func (t *Tensor) Reshape(shape ...int) *Tensor {
	c := begin("Reshape", t)
	defer c.end()
	shape = slices.Clone(shape)
	if free := slices.Index(shape, -1); free >= 0 {
		shape[free] = 1
		c.checkShape(shape)
		if known := product(shape); known == 0 || t.count()%known != 0 {
			c.failf("cannot turn shape %v (%d elements) into %v", t.shape, t.count(), with(shape, free, -1))
		}
		shape[free] = t.count() / product(shape)
	}
	c.checkShape(shape)
	if product(shape) != t.count() {
		c.failf("cannot turn shape %v (%d elements) into %v (%d)", t.shape, t.count(), shape, product(shape))
	}
	return c.reshape(t, shape)
}

func (c *call) reshape(t *Tensor, shape []int) *Tensor {
	old := t.shape
	back := func(g *Tensor) *Tensor { return g.Reshape(old...) }
	if g, ok := t.reshaped(shape); ok {
		return c.viewResult(t, g, back)
	}
	c.grad(t, back)
	return c.result(c.at(c.contiguous(t, t.dtype), rowMajor(shape)))
}

// Flatten joins the axes from the given one onward into one.
func (t *Tensor) Flatten(from int) *Tensor {
	c := begin("Flatten", t)
	defer c.end()
	from = c.axis(from, max(t.rank(), 1))
	return c.reshape(t, append(slices.Clone(t.shape[:from]), product(t.shape[from:])))
}

// Squeeze drops the given axes, which must have size 1, or with none given all such axes.
func (t *Tensor) Squeeze(axes ...int) *Tensor {
	c := begin("Squeeze", t)
	defer c.end()
	var shape []int
	for axis, chosen := range c.axisSet(axes, t.rank()) {
		if size := t.shape[axis]; !chosen || size != 1 {
			if chosen && len(axes) > 0 {
				c.failf("axis %d of shape %v does not have size 1", axis, t.shape)
			}
			shape = append(shape, size)
		}
	}
	return c.reshape(t, shape)
}

// Unsqueeze inserts an axis of size 1 at the given place.
func (t *Tensor) Unsqueeze(axis int) *Tensor {
	c := begin("Unsqueeze", t)
	defer c.end()
	return c.reshape(t, slices.Insert(slices.Clone(t.shape), c.axis(axis, t.rank()+1), 1))
}

// Permute returns a view whose axis i is t's axis axes[i].
func (t *Tensor) Permute(axes ...int) *Tensor {
	c := begin("Permute", t)
	defer c.end()
	if len(axes) != t.rank() {
		c.failf("needs each of the %d axes of shape %v, got %v", t.rank(), t.shape, axes)
	}
	c.axisSet(axes, t.rank())
	return c.permute(t, axes)
}

func (c *call) permute(t *Tensor, axes []int) *Tensor {
	both := make([]int, 2*len(axes))
	order, inverse := both[:len(axes)], both[len(axes):]
	for i, axis := range axes {
		order[i] = c.axis(axis, t.rank())
		inverse[order[i]] = i
	}
	return c.viewResult(t, t.permuted(order), func(g *Tensor) *Tensor { return g.Permute(inverse...) })
}

// Transpose returns a view with two axes swapped.
func (t *Tensor) Transpose(a, b int) *Tensor {
	c := begin("Transpose", t)
	defer c.end()
	axes := naturalOrder(new([kernels.MaxRank]int), t.rank())
	a, b = c.axis(a, t.rank()), c.axis(b, t.rank())
	axes[a], axes[b] = b, a
	return c.permute(t, axes)
}

// T returns a view with the last two axes swapped.
func (t *Tensor) T() *Tensor {
	if t.present("T").rank() < 2 {
		panic(Errorf("T", "needs at least 2 axes, got shape %v", t.shape))
	}
	return t.Transpose(-2, -1)
}

// Expand returns a view that repeats t along its axes of size 1, and along new
// leading ones. A size of -1 keeps that axis.
func (t *Tensor) Expand(shape ...int) *Tensor {
	c := begin("Expand", t)
	defer c.end()
	shape = slices.Clone(shape)
	for i, size := range shape {
		if axis := i - len(shape) + t.rank(); size == -1 && axis >= 0 {
			shape[i] = t.shape[axis]
		}
	}
	if !broadcastsTo(t.shape, shape) {
		c.failf("cannot expand shape %v to %v: only sizes of 1 stretch", t.shape, shape)
	}
	return c.viewResult(t, t.broadcastTo(shape), identity)
}
