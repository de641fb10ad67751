package ops

import (
	"math"
	"slices"

	"kiln/kernels"
)

// A folding is the shapes of a reduction.
type folding struct {
	// input is the operand's shape, kept has 1 on the folded axes, and result drops them.
	input, kept, result []int
	// count is the number of elements folded into each one.
	count int
}

func (c *call) folding(t *Tensor, axes []int) folding {
	if t.rank() == 0 && len(axes) == 1 {
		c.axis(axes[0], 1)
		axes = nil
	}
	f := folding{input: t.shape, kept: slices.Clone(t.shape), count: 1}
	for axis, folded := range c.axisSet(axes, t.rank()) {
		if folded {
			f.kept[axis], f.count = 1, f.count*t.shape[axis]
		} else {
			f.result = append(f.result, t.shape[axis])
		}
	}
	return f
}

// spread returns a result, or its gradient, stretched back over the folded axes.
func (f folding) spread(y *Tensor) *Tensor { return y.Reshape(f.kept...).Expand(f.input...) }

// fold reduces t to a temporary of shape f.result.
func (c *call) fold(op kernels.ReduceOp, t *Tensor, f folding, dtype DType, scale float64) *Tensor {
	y := c.empty(dtype, rowMajor(f.result))
	switch {
	case y.count() == 0:
	case f.count > 0:
		backend.Reduce(op, y.dense(f.kept...), t.view(), scale)
	case op == kernels.Prod:
		run(y, fillWith(dtype, 1))
	case op == kernels.Maximum || op == kernels.Minimum:
		c.failf("an empty axis has no extreme; the shape is %v", t.shape)
	default:
		run(y, fillWith(dtype, 0*scale)) // NaN for a mean
	}
	return y
}

// sumTo sums g over the axes along which shape was stretched to g's.
func (c *call) sumTo(g *Tensor, shape []int, dtype DType) *Tensor {
	if slices.Equal(g.shape, shape) {
		return g
	}
	whole, kept := g.shape, append(slices.Repeat([]int{1}, max(g.rank()-len(shape), 0)), shape...)
	if g.count() == product(shape) {
		return withGradient(c.reshaped(g, shape...), g, func(u *Tensor) *Tensor { return u.Reshape(whole...) })
	}
	sum := c.fold(kernels.Sum, g, folding{kept: kept, result: shape, count: g.count()}, dtype, 1)
	return withGradient(sum, g, func(u *Tensor) *Tensor { return u.Expand(whole...) })
}

// sumType is the type of a sum of dtype.
func (c *call) sumType(dtype DType) DType {
	if dtype == BFloat16 && c.modes.Precision == BF16 {
		return Float32
	}
	return numeric(dtype)
}

// Sum adds t up along the given axes, which are dropped, or with none given along all.
func (t *Tensor) Sum(axes ...int) *Tensor {
	c := begin("Sum", t)
	defer c.end()
	f := c.folding(t, axes)
	c.grad(t, f.spread)
	return c.result(c.fold(kernels.Sum, t, f, c.sumType(t.dtype), 1))
}

// Mean averages t along the given axes, or with none given along all.
func (t *Tensor) Mean(axes ...int) *Tensor {
	c := begin("Mean", t)
	defer c.end()
	f, dtype := c.folding(t, axes), floating(t.dtype)
	share := 1 / float64(f.count)
	c.grad(t, func(g *Tensor) *Tensor { return f.spread(g.Scale(share)) })
	return c.result(c.fold(kernels.Sum, c.cast(t, dtype), f, c.sumType(dtype), share))
}

// Prod multiplies t's elements along the given axes, or with none given along all.
func (t *Tensor) Prod(axes ...int) *Tensor {
	c := begin("Prod", t)
	defer c.end()
	f := c.folding(t, axes)
	if c.needs(t) {
		x, axes := c.save(t), slices.Clone(axes)
		c.grad(t, func(g *Tensor) *Tensor {
			zero := x.Not()
			factors, zeros := keepWhere(zero.Not(), x).Add(zero), keepWhere(zero, x)
			othersZero := f.spread(zero.Sum(axes...)).Sub(zero)
			// Where just one other factor is zero, the product is zero but has a slope.
			ofZeros := keepWhere(othersZero.AddScalar(-1).Not(), f.spread(zeros.Sum(axes...)).Sub(zeros)).Add(othersZero.Not())
			return keepWhere(othersZero.Clamp(0, 2).AddScalar(-2).To(Bool), f.spread(g.Mul(factors.Prod(axes...))).Div(factors).Mul(ofZeros))
		})
	}
	return c.result(c.fold(kernels.Prod, t, f, c.sumType(t.dtype), 1))
}

// Max returns the largest value along the given axes, or with none given of all.
// Ties share the gradient.
func (t *Tensor) Max(axes ...int) *Tensor { return t.extreme("Max", kernels.Maximum, axes) }

// Min returns the smallest value along the given axes, or with none given of all.
// Ties share the gradient.
func (t *Tensor) Min(axes ...int) *Tensor { return t.extreme("Min", kernels.Minimum, axes) }

func (t *Tensor) extreme(op string, which kernels.ReduceOp, axes []int) *Tensor {
	c := begin(op, t)
	defer c.end()
	f := c.folding(t, axes)
	y := c.fold(which, t, f, t.dtype, 1)
	if c.needs(t) {
		x, y, axes := c.save(t), c.save(y), slices.Clone(axes)
		c.grad(t, func(g *Tensor) *Tensor {
			winners := x.Eq(f.spread(y))
			return f.spread(g.Div(winners.Sum(axes...))).Mul(winners)
		})
	}
	return c.result(y)
}

// ArgMax returns the position of the first largest value along an axis, which is dropped.
func (t *Tensor) ArgMax(axis int) *Tensor { return t.position("ArgMax", kernels.Maximum, axis) }

// ArgMin returns the position of the first smallest value along an axis, which is dropped.
func (t *Tensor) ArgMin(axis int) *Tensor { return t.position("ArgMin", kernels.Minimum, axis) }

func (t *Tensor) position(op string, which kernels.ReduceOp, axis int) *Tensor {
	c := begin(op, t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	f := c.folding(t, []int{axis})
	if f.count == 0 {
		c.failf("an empty axis has no extreme; the shape is %v", t.shape)
	}
	y := c.empty(Int64, rowMajor(f.result))
	if y.count() > 0 {
		backend.ArgReduce(which, y.dense(f.kept...), t.view(), axis)
	}
	return c.result(y)
}

// sumSquares returns scale times the sum of squares, as float32.
func (t *Tensor) sumSquares(scale float64, axes ...int) *Tensor {
	c := begin("SumSquares", t)
	defer c.end()
	f := c.folding(t, axes)
	if c.needs(t) {
		x := c.save(t)
		c.grad(t, func(g *Tensor) *Tensor { return x.Mul(g.Scale(2 * scale).Reshape(f.kept...)) })
	}
	return c.result(c.fold(kernels.SumSquares, t, f, Float32, scale))
}

// Norm returns the Euclidean length along the given axes, or with none given of all.
func (t *Tensor) Norm(axes ...int) *Tensor {
	c := begin("Norm", t)
	defer c.end()
	dtype := floating(t.dtype)
	return c.result(c.inner(t).To(dtype).sumSquares(1, axes...).rootOfSquares().To(c.sumType(dtype)))
}

// rootOfSquares is Sqrt with a gradient of 0 at 0, where a length has no slope.
func (t *Tensor) rootOfSquares() *Tensor {
	return unary{op: "Sqrt", formula: kernel(kernels.Sqrt),
		fromY: func(g, y *Tensor) *Tensor { return keepWhere(y.To(Bool), g.Div(y.Scale(2))) }}.of(t)
}

// Var returns the variance along the given axes, or with none given of all. As in
// PyTorch it divides by one less than the count.
func (t *Tensor) Var(axes ...int) *Tensor {
	c := begin("Var", t)
	defer c.end()
	return c.result(c.variance(t, axes).To(c.sumType(floating(t.dtype))))
}

// Std returns the square root of Var.
func (t *Tensor) Std(axes ...int) *Tensor {
	c := begin("Std", t)
	defer c.end()
	return c.result(c.variance(t, axes).rootOfSquares().To(c.sumType(floating(t.dtype))))
}

func (c *call) variance(t *Tensor, axes []int) *Tensor {
	f, x := c.folding(t, axes), c.inner(t).To(Float32)
	if x.count() > 0 {
		// Subtracting the first value turns equal values into zeros, so that their variance is exactly zero despite rounding in the mean.
		x = x.Sub(c.at(x, geometry{x.offset, f.kept, x.strides}))
	}
	centred := x.Sub(f.spread(x.Mean(axes...)))
	return centred.sumSquares(1/math.Max(float64(f.count-1), 0), axes...)
}

// LogSumExp returns the Log of the Sum of the Exp along the given axes, without overflow.
func (t *Tensor) LogSumExp(axes ...int) *Tensor {
	c := begin("LogSumExp", t)
	defer c.end()
	f, x := c.folding(t, axes), c.inner(t).To(Float32)
	peak := c.full(Float32, rowMajor(f.result), 0)
	if f.count > 0 {
		peak = x.Detach().Max(axes...)
		peak = keepWhere(peak.IsFinite(), peak)
	}
	return c.result(x.Sub(f.spread(peak)).Exp().Sum(axes...).Log().Add(peak).To(c.sumType(floating(t.dtype))))
}
