package ops

import (
	"slices"

	"kiln/kernels"
)

// Clone returns a copy of t in memory of its own. Gradients flow through it.
func (t *Tensor) Clone() *Tensor {
	c := begin("Clone", t)
	defer c.end()
	c.grad(t, identity)
	return c.result(c.copyAs(t, t.dtype, t.packed()))
}

// To returns t with elements of another type; a view, if it has that type already.
// Floats become integers by truncation.
func (t *Tensor) To(dtype DType) *Tensor {
	c := begin("To", t)
	defer c.end()
	c.checkDType(dtype)
	if dtype == t.dtype {
		return c.viewResult(t, t.geometry, identity)
	}
	c.grad(t, identity)
	return c.result(c.copyAs(t, dtype, t.packed()))
}

func (c *call) checkDType(dtype DType) {
	if dtype > Bool {
		c.failf("needs Float32, BFloat16, Int64 or Bool, got type number %d", uint8(dtype))
	}
}

// Contiguous returns t laid out in row-major order; a view, if it lies so already.
func (t *Tensor) Contiguous() *Tensor {
	c := begin("Contiguous", t)
	defer c.end()
	return c.layOut(t, rowMajor(t.shape))
}

// ChannelsLast returns t, of shape (N, C, ...), with its channels innermost in
// memory. The shape stays. Convolutions and norms work in this layout, and copy
// what comes in another.
func (t *Tensor) ChannelsLast() *Tensor {
	c := begin("ChannelsLast", t)
	defer c.end()
	if t.rank() < 2 {
		c.failf("needs shape (N, C, ...), got %v", t.shape)
	}
	return c.layOut(t, channelsLast(t.shape))
}

func (c *call) layOut(t *Tensor, g geometry) *Tensor {
	if t.liesLike(g) {
		g.offset = t.offset
		return c.viewResult(t, g, identity)
	}
	c.grad(t, identity)
	return c.result(c.copyAs(t, t.dtype, g))
}

// Flip returns a copy of t with the given axes reversed, or with none given all of them.
func (t *Tensor) Flip(axes ...int) *Tensor {
	c := begin("Flip", t)
	defer c.end()
	flipped := c.inner(t).Clone()
	for axis, chosen := range c.axisSet(axes, t.rank()) {
		if size := t.shape[axis]; chosen {
			flipped = IndexSelect(flipped, axis, generate(c, Int64, size, func(i int) int { return size - 1 - i }))
		}
	}
	return c.result(flipped)
}

// Concat joins tensors along an axis. All their other sizes must be equal.
func Concat(axis int, tensors ...*Tensor) *Tensor {
	c := begin("Concat", tensors...)
	defer c.end()
	if len(tensors) == 0 {
		c.failf("needs at least one tensor")
	}
	first := tensors[0]
	axis = c.axis(axis, first.rank())
	total, dtype, model := 0, first.dtype, first
	for i, t := range tensors {
		if t.rank() != first.rank() || !slices.Equal(without(t.shape, axis), without(first.shape, axis)) {
			c.failf("shapes must be equal but for axis %d; tensor 0 has %v and tensor %d has %v", axis, first.shape, i, t.shape)
		}
		total, dtype = total+t.shape[axis], kernels.Promote(dtype, t.dtype)
		if t.shape[axis] > model.shape[axis] {
			model = t
		}
	}
	joined, end := c.empty(dtype, laidOut(with(first.shape, axis, total), model.order())), 0
	for _, t := range tensors {
		start, size := end, t.shape[axis]
		end += size
		copyInto(c.at(joined, joined.sliced(axis, start, size, 1)), t)
		c.grad(t, func(g *Tensor) *Tensor { return g.Slice(axis, start, start+size) })
	}
	return c.result(joined)
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, tensors ...*Tensor) *Tensor {
	c := begin("Stack", tensors...)
	defer c.end()
	if len(tensors) == 0 {
		c.failf("needs at least one tensor")
	}
	parts := make([]*Tensor, len(tensors))
	for i, t := range tensors {
		if !slices.Equal(t.shape, tensors[0].shape) {
			c.failf("shapes must be equal; tensor 0 has %v and tensor %d has %v", tensors[0].shape, i, t.shape)
		}
		parts[i] = c.inner(t).Unsqueeze(axis)
	}
	return c.result(Concat(axis, parts...))
}

// Pad surrounds x with value. As in PyTorch, pads are pairs (before, after) from
// the last axis back: for an image, left, right, top, bottom. Negative ones crop.
func Pad(x *Tensor, value float64, pads ...int) *Tensor {
	c := begin("Pad", x)
	defer c.end()
	c.checkPads(x, pads)
	kept, shape, starts := c.inner(x), slices.Clone(x.shape), make([]int, x.rank())
	for i := range len(pads) / 2 {
		axis, before, after := x.rank()-1-i, pads[2*i], pads[2*i+1]
		if min(before, after) < -maxElements || max(before, after) > maxElements {
			c.failf("pads %v are too large", pads)
		}
		from, to := max(-before, 0), x.shape[axis]-max(-after, 0)
		if from > to {
			c.failf("pads %v crop more than axis %d of shape %v has", pads, axis, x.shape)
		}
		if before < 0 || after < 0 {
			kept = kept.Slice(axis, from, to)
		}
		shape[axis], starts[axis] = shape[axis]+before+after, max(before, 0)
	}
	sizes := kept.shape
	middle := func(g geometry) geometry {
		for axis, start := range starts {
			g = g.sliced(axis, start, sizes[axis], 1)
		}
		return g
	}
	padded := c.full(x.dtype, laidOut(shape, x.order()), value)
	copyInto(c.at(padded, middle(padded.geometry)), kept)
	c.grad(kept, func(g *Tensor) *Tensor {
		for axis, start := range starts {
			g = g.Slice(axis, start, start+sizes[axis])
		}
		return g
	})
	return c.result(padded)
}

func (c *call) checkPads(x *Tensor, pads []int) {
	if len(pads)%2 != 0 || len(pads) > 2*x.rank() {
		c.failf("needs a pair of pads for each of up to %d axes, got %v", x.rank(), pads)
	}
}
