package ops

import "slices"

// Gather picks from x along an axis: for axis 1 of three, result[i, j, k] is
// x[i, index[i, j, k], k]. index has x's rank, and the result has index's shape.
func Gather(x *Tensor, axis int, index *Tensor) *Tensor {
	c := begin("Gather", x, index)
	defer c.end()
	c.needInts("the index", index)
	axis = c.axis(axis, x.rank())
	if index.rank() != x.rank() {
		c.failf("the index must have the %d axes of shape %v, got shape %v", x.rank(), x.shape, index.shape)
	}
	source := c.inner(x)
	for i, size := range index.shape {
		if i != axis && size > x.shape[i] {
			c.failf("but for axis %d, the index's shape %v must fit within %v", axis, index.shape, x.shape)
		} else if i != axis && size < x.shape[i] {
			source = source.Slice(i, 0, size)
		}
	}
	return c.result(c.gather(source, axis, index, rowMajor(index.shape)))
}

// gather returns a temporary with the given layout, whose shape index has.
func (c *call) gather(x *Tensor, axis int, index *Tensor, layout geometry) *Tensor {
	y, site := c.empty(x.dtype, layout), c.site()
	if y.count() > 0 {
		if x.shape[axis] == 0 {
			c.failf("cannot pick from axis %d of shape %v, which is empty", axis, x.shape)
		}
		watchingIndices(func() { backend.Gather(y.view(), x.view(), index.view(), axis, site) })
	}
	if to := c.target(x); to != nil {
		index := c.save(index)
		c.backward(func(f *flow) { f.give(to, f.scatterInto(to.layout.packed(), axis, index, f.grad(), site)) })
		c.tangent(func(d *tangent) []*Tensor { return only(Gather(d.change(to), axis, d.value(index))) })
	}
	return y
}

// scatterInto is the reverse of gather: it returns a float32 temporary with the given
// layout, of zeros plus each element of src at the place that index gives.
func (c *call) scatterInto(layout geometry, axis int, index, src *Tensor, site int) *Tensor {
	sums := c.full(Float32, layout, 0)
	if index.count() > 0 {
		backend.ScatterAdd(sums.view(), src.view(), index.view(), axis, site)
	}
	return sums
}

// IndexSelect returns the positions of an axis that index lists, in that order.
// The axis is replaced by index's own axes.
func IndexSelect(x *Tensor, axis int, index *Tensor) *Tensor {
	c := begin("IndexSelect", x, index)
	defer c.end()
	c.needInts("the index", index)
	axis = c.axis(axis, x.rank())
	if index.rank() != 1 {
		picked := IndexSelect(c.inner(x), axis, c.inner(index).Reshape(index.count()))
		return c.result(picked.Reshape(slices.Concat(x.shape[:axis], index.shape, x.shape[axis+1:])...))
	}
	shape := with(x.shape, axis, index.count())
	spread := geometry{index.offset, shape, with(make([]int, x.rank()), axis, index.strides[0])}
	return c.result(c.gather(x, axis, c.at(index, spread), laidOut(shape, x.order())))
}

// Embedding returns the rows of table, of shape (V, C), that ids name: (ids..., C).
func Embedding(table, ids *Tensor) *Tensor {
	c := begin("Embedding", table, ids)
	defer c.end()
	c.needInts("the ids", ids)
	if table.rank() != 2 {
		c.failf("the table must have shape (V, C), got %v", table.shape)
	}
	return c.result(IndexSelect(c.inner(table), 0, ids))
}
