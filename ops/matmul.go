package ops

import (
	"slices"

	"kiln/kernels"
)

// MatMul returns the matrix product of the last two axes of a and b; their other
// axes broadcast. A vector counts as one row on the left, or one column on the right.
func MatMul(a, b *Tensor) *Tensor {
	c := begin("MatMul", a, b)
	defer c.end()
	if a.rank() == 0 || b.rank() == 0 || a.shape[a.rank()-1] != b.shape[max(b.rank()-2, 0)] {
		c.failf("needs shapes (..., M, K) and (..., K, N), got %v and %v", a.shape, b.shape)
	}
	left, right := c.inner(a), c.inner(b)
	switch {
	case b.rank() == 1:
		return c.result(MatMul(left, right.Unsqueeze(1)).Squeeze(-1))
	case b.rank() == 2:
		return c.result(Linear(left, right.T(), nil))
	case a.rank() == 1:
		return c.result(MatMul(left.Unsqueeze(0), right).Squeeze(-2))
	}
	batch, ok := broadcastShapes(a.shape[:a.rank()-2], b.shape[:b.rank()-2])
	if !ok {
		c.failf("the leading axes of shapes %v and %v do not broadcast", a.shape, b.shape)
	}
	dtype := c.productType(a, b)
	left, right = c.cast(a, dtype), c.cast(b, dtype)
	shape := append(slices.Clone(batch), a.shape[a.rank()-2], b.shape[b.rank()-1])
	y := c.empty(dtype, rowMajor(shape))
	c.multiply(y, c.stacked(left, batch), c.stacked(right, batch), nil, nil)
	if c.needs(a) {
		right := c.saveOperand(right, b)
		c.grad(a, func(g *Tensor) *Tensor { return MatMul(g.To(dtype), right.T()) })
	}
	if c.needs(b) {
		left := c.saveOperand(left, a)
		c.grad(b, func(g *Tensor) *Tensor { return MatMul(left.T(), g.To(dtype)) })
	}
	return c.result(y)
}

// stacked returns t's matrices, broadcast to batch, along one leading axis.
func (c *call) stacked(t *Tensor, batch []int) *Tensor {
	matrix := t.shape[t.rank()-2:]
	return c.reshaped(c.at(t, t.broadcastTo(slices.Concat(batch, matrix))), product(batch), matrix[0], matrix[1])
}

// reshaped returns t's values in another shape, with no history.
func (c *call) reshaped(t *Tensor, shape ...int) *Tensor {
	if g, ok := t.reshaped(shape); ok {
		return c.at(t, g)
	}
	return c.at(c.contiguous(t, t.dtype), rowMajor(shape))
}

// matrix returns t as a batch of one matrix of the given type.
func (c *call) matrix(t *Tensor, dtype DType, rows, columns int) *Tensor {
	if t.dtype != dtype {
		t = c.cast(t, dtype)
	}
	return c.reshaped(t, 1, rows, columns)
}

// multiply writes a·b + bias + add to y, which is row-major. a is (batch, M, K) and
// b is (batch, K, N); bias and add are dense or nil.
func (c *call) multiply(y, a, b, bias, add *Tensor) {
	batch, m, k, n := a.shape[0], a.shape[1], a.shape[2], b.shape[2]
	c.countFLOPs(2 * batch * m * k * n)
	switch {
	case y.count() == 0:
	case k == 0:
		c.withoutProduct(y, bias, add)
	default:
		backend.MatMul(kernels.MatMul{
			C: y.dense(batch, m, n), A: c.matrices(a), B: c.matrices(b),
			Bias: bias.dense(n), Add: add.dense(batch, m, n), TF32: c.tf32(),
		})
	}
}

// withoutProduct writes the sum of terms, some of which may be nil, to y.
func (c *call) withoutProduct(y *Tensor, terms ...*Tensor) {
	run(y, fillWith(y.dtype, 0))
	for _, term := range terms {
		if term != nil {
			run(y, formula{kernels.Axpby, 1, 1}, y, term)
		}
	}
}

// matrices returns t, of 3 axes, by rows or by columns as kernels need it.
func (c *call) matrices(t *Tensor) kernels.View {
	for _, inner := range []int{2, 1} {
		outer := 3 - inner
		strides := t.strides
		if t.shape[inner] == 1 {
			strides = with(strides, inner, 1)
		}
		if t.shape[outer] == 1 {
			strides = with(strides, outer, t.shape[inner])
		}
		if strides[inner] == 1 && strides[outer] >= t.shape[inner] {
			return t.viewAs(t.shape, strides)
		}
	}
	return c.copyAs(t, t.dtype, rowMajor(t.shape)).view()
}

// transposed returns t, of 3 axes, with its matrices transposed.
func (c *call) transposed(t *Tensor) *Tensor { return c.at(t, t.permuted([]int{0, 2, 1})) }

// Linear returns x·wᵀ + b, for x of shape (..., in), w (out, in) and b (out).
func Linear(x, w, b *Tensor) *Tensor { return linear("Linear", x, w, b, nil) }

// LinearAdd is Linear plus residual, which has the result's shape, in one kernel.
func LinearAdd(x, w, b, residual *Tensor) *Tensor { return linear("LinearAdd", x, w, b, residual) }

func linear(op string, x, w, b, residual *Tensor) *Tensor {
	c := beginWith(op, []*Tensor{x, w}, b, residual)
	defer c.end()
	last := x.rank() - 1
	if last < 0 || w.rank() != 2 || x.shape[last] != w.shape[1] {
		c.failf("needs an input of shape (..., in) and a weight of shape (out, in), got %v and %v", x.shape, w.shape)
	}
	rows, in, out := product(x.shape[:last]), w.shape[1], w.shape[0]
	shape, dtype := with(x.shape, last, out), c.productType(x, w, b, residual)
	c.needShape("the bias", b, out)
	c.needShape("the residual", residual, shape...)

	input, weight := c.matrix(x, dtype, rows, in), c.matrix(w, dtype, out, in)
	y := c.empty(dtype, rowMajor(shape))
	c.multiply(y, input, c.transposed(weight), c.contiguous(b, dtype), c.contiguous(residual, dtype))

	if c.needs(x, w, b, residual) {
		toX, toW, toB, toResidual := c.target(x), c.target(w), c.target(b), c.target(residual)
		input, weight := c.saveIf(toW, input, x), c.saveIf(toX, weight, w)
		c.tangent(func(d *tangent) []*Tensor {
			return only(
				d.linear(toX, func(u *Tensor) *Tensor { return Linear(u, d.value(weight).Select(0, 0), nil) }),
				d.linear(toW, func(u *Tensor) *Tensor { return Linear(d.value(input), u, nil).Reshape(shape...) }),
				d.change(toB), d.change(toResidual))
		})
		c.backward(func(f *flow) {
			g := f.matrix(f.grad(), dtype, rows, out)
			f.give(toResidual, f.grad())
			f.give(toB, g)
			if toW != nil {
				f.give(toW, f.weightGrad(toW.layout, g, input))
			}
			if toX != nil {
				dx := f.empty(dtype, rowMajor(toX.layout.shape))
				f.multiply(dx, g, weight, nil, f.takePending(toX, dx))
				f.give(toX, dx)
			}
		})
	}
	return c.result(y)
}

// weightGrad returns gᵀ·x, lying by rows or by columns as the weight does.
func (f *flow) weightGrad(weight geometry, g, x *Tensor) *Tensor {
	dw := f.empty(g.dtype, weight.packed())
	if weight.order()[0] == 1 {
		g, x = x, g
	}
	f.multiply(dw, f.transposed(g), x, nil, nil)
	return dw
}
