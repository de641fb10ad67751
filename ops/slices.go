package ops

import "slices"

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
	return c.part(t, t.sliced(axis, from, (to-from+step-1)/step, step), slicePart{axis: axis, start: from, step: step})
}

func fromEnd(position, size int) int {
	if position < 0 {
		return position + size
	}
	return position
}

// part ends an op that returns g, a view of the given slice of t, with or without the slice's axis.
func (c *call) part(t *Tensor, g geometry, slice slicePart) *Tensor {
	if to := c.target(t); to != nil {
		c.step(func(f *flow) {
			part := slice
			if part.grad = f.grad(); part.grad.rank() < to.layout.rank() {
				part.grad = part.grad.Unsqueeze(part.axis)
			}
			f.givePart(to, part)
		})
		c.node.isView = true
	}
	return c.result(c.viewOf(t, g))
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
	return c.part(t, geometry{t.offset + i*t.strides[axis], without(t.shape, axis), without(t.strides, axis)}, slicePart{axis: axis, start: i, step: 1})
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
		c.step(func(f *flow) {
			start := 0
			for i, g := range f.grads {
				if g != nil {
					f.givePart(to, slicePart{axis, start, 1, g})
				}
				start += sizes[i]
			}
		})
		c.node.isView = true
	}
	c.results(parts...)
	return parts
}
