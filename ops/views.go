package ops

import (
	"slices"

	"kiln/kernels"
)

// viewOf returns a temporary over t's storage that follows edits of t's base.
func (c *call) viewOf(t *Tensor, g geometry) *Tensor {
	c.checkShape(g.shape)
	v := c.at(t, g)
	if !c.modes.NoGrad {
		v.base, v.edits = t.root(), t.root().edits
	}
	return v
}

// viewResult ends an op that returns a view of t. back turns the view's gradient into t's.
func (c *call) viewResult(t *Tensor, g geometry, back func(f *flow) *Tensor) *Tensor {
	if to := c.target(t); to != nil {
		c.backward(func(f *flow) { f.give(to, back(f)) })
		c.node.lasting = true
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
	if g, ok := t.reshaped(shape); ok {
		return c.viewResult(t, g, func(f *flow) *Tensor { return f.grad().Reshape(old...) })
	}
	c.grad(t, func(g *Tensor) *Tensor { return g.Reshape(old...) })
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
	order, inverse := make([]int, len(axes)), make([]int, len(axes))
	for i, axis := range axes {
		order[i] = c.axis(axis, t.rank())
		inverse[order[i]] = i
	}
	return c.viewResult(t, t.permuted(order), func(f *flow) *Tensor { return f.grad().Permute(inverse...) })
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
	return c.viewResult(t, t.broadcastTo(shape), (*flow).grad)
}

// Slice returns a view of positions [start, end) of an axis. Negative positions
// count from the end.
func (t *Tensor) Slice(axis, start, end int) *Tensor { return t.slice("Slice", axis, start, end, 1) }

// SliceStep is Slice of every step-th position.
func (t *Tensor) SliceStep(axis, start, end, step int) *Tensor {
	return t.slice("SliceStep", axis, start, end, step)
}

func (t *Tensor) slice(op string, axis, start, end, step int) *Tensor {
	c := begin(op, t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	size := t.shape[axis]
	from, to := fromEnd(start, size), fromEnd(end, size)
	if from < 0 || from > to || to > size {
		c.failf("[%d:%d] is out of range for axis %d of shape %v", start, end, axis, t.shape)
	}
	if step < 1 {
		c.failf("the step must be positive, got %d; Flip reverses an axis", step)
	}
	step = min(step, max(size, 1))
	return c.part(t, func(g geometry) geometry { return g.sliced(axis, from, (to-from+step-1)/step, step) })
}

func fromEnd(position, size int) int {
	if position < 0 {
		return position + size
	}
	return position
}

// part ends an op that returns the view of t that pick chooses.
func (c *call) part(t *Tensor, pick func(geometry) geometry) *Tensor {
	whole := t.geometry
	return c.viewResult(t, pick(whole), func(f *flow) *Tensor {
		all := f.full(f.grad().dtype, whole.packed(), 0)
		copyInto(f.at(all, pick(all.geometry)), f.grad())
		return all
	})
}

// Select returns a view of one position of an axis, without that axis.
func (t *Tensor) Select(axis, position int) *Tensor {
	c := begin("Select", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	i := fromEnd(position, t.shape[axis])
	if i < 0 || i >= t.shape[axis] {
		c.failf("index %d is out of range for an axis of size %d", position, t.shape[axis])
	}
	return c.part(t, func(g geometry) geometry {
		return geometry{g.offset + i*g.strides[axis], without(g.shape, axis), without(g.strides, axis)}
	})
}

// element returns the view of t that leading indices select.
func (c *call) element(t *Tensor, index []int) *Tensor {
	if len(index) > t.rank() {
		c.failf("got %d indices for shape %v", len(index), t.shape)
	}
	t = c.inner(t)
	for _, i := range index {
		t = t.Select(0, i)
	}
	return t
}

// Split returns views of consecutive parts of an axis, whose sizes add up to it.
func (t *Tensor) Split(axis int, sizes ...int) []*Tensor {
	c := begin("Split", t)
	defer c.end()
	return c.split(t, c.axis(axis, t.rank()), sizes)
}

// Chunk splits an axis into n views of one size, of which the last may be shorter.
// As in PyTorch, there are fewer when the axis runs out.
func (t *Tensor) Chunk(axis, n int) []*Tensor {
	c := begin("Chunk", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	const maxChunks = 1 << 24
	if n < 1 || n > maxChunks {
		c.failf("needs 1 to %d chunks, got %d", maxChunks, n)
	}
	var sizes []int
	if t.shape[axis] == 0 {
		sizes = make([]int, n)
	}
	for left, each := t.shape[axis], (t.shape[axis]-1)/n+1; left > 0; left -= each {
		sizes = append(sizes, min(left, each))
	}
	return c.split(t, axis, sizes)
}

func (c *call) split(t *Tensor, axis int, sizes []int) []*Tensor {
	parts, start := make([]*Tensor, len(sizes)), 0
	for i, size := range sizes {
		parts[i] = c.viewOf(t, t.sliced(axis, start, size, 1))
		start += size
	}
	if start != t.shape[axis] {
		c.failf("sizes %v must add up to axis %d of shape %v", sizes, axis, t.shape)
	}
	if to := c.target(t); to != nil {
		sizes := slices.Clone(sizes)
		c.backward(func(f *flow) {
			all, start := f.empty(to.dtype, to.layout.packed()), 0
			for i, g := range f.grads {
				if part := f.at(all, all.sliced(axis, start, sizes[i], 1)); g == nil {
					run(part, fillWith(part.dtype, 0))
				} else {
					copyInto(part, g)
				}
				start += sizes[i]
			}
			f.give(to, all)
		})
		c.node.lasting = true
	}
	c.results(parts...)
	return parts
}
