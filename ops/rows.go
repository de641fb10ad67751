package ops

import "kiln/kernels"

// rows returns t, which lies with axis innermost and is not empty, as a matrix.
func (t *Tensor) rows(axis int) kernels.View { return t.dense(t.count()/t.shape[axis], t.shape[axis]) }

// Softmax turns x into probabilities that add up to 1 along an axis.
func Softmax(x *Tensor, axis int) *Tensor { return softmax("Softmax", x, axis, false) }

// LogSoftmax is the Log of Softmax, computed stably.
func LogSoftmax(x *Tensor, axis int) *Tensor { return softmax("LogSoftmax", x, axis, true) }

func softmax(op string, x *Tensor, axis int, log bool) *Tensor {
	c := begin(op, x)
	defer c.end()
	axis = c.axis(axis, x.rank())
	dtype, layout := floating(x.dtype), axisLast(x.shape, axis)
	y := c.empty(dtype, layout)
	if y.count() > 0 {
		backend.Softmax(y.rows(axis), c.arranged(x, dtype, layout).rows(axis), log)
	}
	if to := c.target(x); to != nil {
		y := c.save(y)
		c.backward(func(f *flow) {
			dx := f.empty(dtype, layout)
			if dx.count() > 0 {
				backend.SoftmaxBackward(dx.rows(axis), f.arranged(f.grad(), dtype, layout).rows(axis), y.rows(axis), log)
			}
			f.give(to, dx)
		})
		c.tangent(func(d *tangent) []*Tensor {
			u, p := d.change(to), d.value(y)
			if log {
				return only(lessMean(u, p.Exp(), axis))
			}
			return only(p.Mul(lessMean(u, p, axis)))
		})
	}
	return c.result(y)
}

// lessMean subtracts from u its mean along an axis, under the probabilities p.
func lessMean(u, p *Tensor, axis int) *Tensor { return u.Sub(p.Mul(u).Sum(axis).Unsqueeze(axis)) }

// CumSum returns the running sum along an axis.
func (t *Tensor) CumSum(axis int) *Tensor {
	c := begin("CumSum", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	if !t.dtype.IsFloat() {
		return c.result(c.cumSumInts(t, axis))
	}
	layout := axisLast(t.shape, axis)
	y := c.empty(Float32, layout)
	if y.count() > 0 {
		backend.CumSum(y.rows(axis), c.arranged(t, Float32, layout).rows(axis))
	}
	c.grad(t, func(g *Tensor) *Tensor { return g.Flip(axis).CumSum(axis).Flip(axis) })
	return c.result(c.cast(y, c.sumType(t.dtype)))
}

// cumSumInts is exact, where the kernel's float32 would round. Each pass doubles
// the number of terms in every sum.
func (c *call) cumSumInts(t *Tensor, axis int) *Tensor {
	sums, size := c.copyAs(t, Int64, t.packed()), t.shape[axis]
	for terms := 1; terms < size; terms *= 2 {
		sums.Slice(axis, terms, size).AddInPlace(sums.Slice(axis, 0, size-terms))
	}
	return sums
}

// needExactFloats refuses integers that float32 would round.
func (c *call) needExactFloats(t *Tensor) {
	const largest = 1 << 24
	if t.dtype != Int64 || t.count() == 0 {
		return
	}
	if s := c.plain(t).Stats(); max(s.Max, -s.Min) > largest {
		c.failf("works on integers up to %d, got %g; convert them with To(ops.Float32)", largest, max(s.Max, -s.Min))
	}
}

// TopK returns the k largest values along an axis, in falling order, and their
// positions. With k the size of the axis, it sorts.
func (t *Tensor) TopK(k, axis int) (values, indices *Tensor) {
	c := begin("TopK", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	if k < 0 || k > t.shape[axis] {
		c.failf("k must be 0 to %d for axis %d of shape %v, got %d", t.shape[axis], axis, t.shape, k)
	}
	c.needExactFloats(t)
	layout := axisLast(with(t.shape, axis, k), axis)
	values, indices = c.empty(Float32, layout), c.empty(Int64, layout)
	if values.count() > 0 {
		backend.TopK(values.rows(axis), indices.rows(axis), c.arranged(t, Float32, axisLast(t.shape, axis)).rows(axis))
	}
	if c.needs(t) || t.dtype != Float32 {
		values = Gather(c.inner(t), axis, indices)
	}
	c.results(values, indices)
	return values, indices
}
