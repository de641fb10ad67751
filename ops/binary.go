package ops

import "kiln/kernels"

// Add returns t + u. Like all arithmetic, it broadcasts.
func (t *Tensor) Add(u *Tensor) *Tensor {
	c := begin("Add", t, u)
	defer c.end()
	t, u = c.paired(t, u)
	y := c.apply(promote(t, u), formula{kernels.Axpby, 1, 1}, t, u)
	c.grad(t, identity)
	c.grad(u, identity)
	return c.result(y)
}

// Sub returns t - u.
func (t *Tensor) Sub(u *Tensor) *Tensor {
	c := begin("Sub", t, u)
	defer c.end()
	t, u = c.paired(t, u)
	y := c.apply(numeric(promote(t, u)), formula{kernels.Axpby, 1, -1}, t, u)
	c.grad(t, identity)
	c.grad(u, (*Tensor).Neg)
	return c.result(y)
}

// Mul returns t times u, element by element.
func (t *Tensor) Mul(u *Tensor) *Tensor {
	c := begin("Mul", t, u)
	defer c.end()
	t, u = c.paired(t, u)
	y := c.apply(promote(t, u), kernel(kernels.Mul), t, u)
	for _, pair := range [][2]*Tensor{{t, u}, {u, t}} {
		if c.needs(pair[0]) {
			c.grad(pair[0], c.save(pair[1]).Mul)
		}
	}
	return c.result(y)
}

// Div returns t over u, element by element, as floats.
func (t *Tensor) Div(u *Tensor) *Tensor {
	c := begin("Div", t, u)
	defer c.end()
	y := c.apply(floating(promote(t, u)), kernel(kernels.Div), t, u)
	if c.needs(t, u) {
		divisor := c.save(u)
		c.grad(t, func(g *Tensor) *Tensor { return g.Div(divisor) })
		if c.needs(u) {
			dividend := c.save(t)
			c.grad(u, func(g *Tensor) *Tensor { return g.Mul(dividend.Div(divisor).Div(divisor)).Neg() })
		}
	}
	return c.result(y)
}

// Power returns base raised to exponent, element by element, as floats.
func Power(base, exponent *Tensor) *Tensor {
	c := begin("Power", base, exponent)
	defer c.end()
	y := c.apply(floating(promote(base, exponent)), kernel(kernels.Pow), base, exponent)
	if c.needs(base, exponent) {
		a, b := c.save(base), c.save(exponent)
		c.grad(base, func(g *Tensor) *Tensor {
			return keepWhere(b.To(Bool), g.Mul(b).Mul(Power(a, b.AddScalar(-1))))
		})
		c.grad(exponent, func(g *Tensor) *Tensor {
			return keepWhere(a.To(Bool), g.Mul(Power(a, b)).Mul(a.Log()))
		})
	}
	return c.result(y)
}

// Maximum returns the larger of a and b, element by element. Ties share the gradient.
func Maximum(a, b *Tensor) *Tensor { return extreme("Maximum", kernels.Max, a, b, (*Tensor).Lt) }

// Minimum returns the smaller of a and b, element by element. Ties share the gradient.
func Minimum(a, b *Tensor) *Tensor { return extreme("Minimum", kernels.Min, a, b, (*Tensor).Gt) }

func extreme(op string, which kernels.MapOp, a, b *Tensor, loses func(a, b *Tensor) *Tensor) *Tensor {
	c := begin(op, a, b)
	defer c.end()
	a, b = c.paired(a, b)
	y := c.apply(promote(a, b), kernel(which), a, b)
	if c.needs(a, b) {
		share := func(own, other *Tensor) func(g *Tensor) *Tensor {
			return func(g *Tensor) *Tensor {
				return keepWhere(loses(own, other).Not(), Where(own.Eq(other), g.Scale(0.5), g))
			}
		}
		keptA, keptB := c.save(a), c.save(b)
		c.grad(a, share(keptA, keptB))
		c.grad(b, share(keptB, keptA))
	}
	return c.result(y)
}

// Where takes a's element where cond, a tensor of booleans, is true, and b's elsewhere.
func Where(cond, a, b *Tensor) *Tensor {
	c := begin("Where", cond, a, b)
	defer c.end()
	if cond.dtype != Bool {
		c.failf("the condition must hold booleans, got %v; make it with a comparison such as Gt", cond.dtype)
	}
	a, b = c.paired(a, b)
	y := c.apply(promote(a, b), kernel(kernels.Where), cond, a, b)
	if c.needs(a, b) {
		kept := c.save(cond)
		c.grad(a, func(g *Tensor) *Tensor { return keepWhere(kept, g) })
		c.grad(b, func(g *Tensor) *Tensor { return keepWhere(kept.Not(), g) })
	}
	return c.result(y)
}

// keepWhere returns x where cond is true and zero elsewhere, even if x is NaN there.
func keepWhere(cond, x *Tensor) *Tensor {
	c := begin("Where", cond, x)
	defer c.end()
	return c.result(Where(cond, c.inner(x), c.full(x.dtype, rowMajor(nil), 0)))
}

// Eq returns t == u as booleans.
func (t *Tensor) Eq(u *Tensor) *Tensor { return compare("Eq", kernels.Equal, t, u) }

// Ne returns t != u as booleans.
func (t *Tensor) Ne(u *Tensor) *Tensor { return compare("Ne", kernels.NotEqual, t, u) }

// Lt returns t < u as booleans.
func (t *Tensor) Lt(u *Tensor) *Tensor { return compare("Lt", kernels.Less, t, u) }

// Le returns t <= u as booleans.
func (t *Tensor) Le(u *Tensor) *Tensor { return compare("Le", kernels.LessEq, t, u) }

// Gt returns t > u as booleans.
func (t *Tensor) Gt(u *Tensor) *Tensor { return compare("Gt", kernels.Less, u, t) }

// Ge returns t >= u as booleans.
func (t *Tensor) Ge(u *Tensor) *Tensor { return compare("Ge", kernels.LessEq, u, t) }

// And is true where neither t nor u is zero.
func (t *Tensor) And(u *Tensor) *Tensor { return mapped("And", Bool, kernel(kernels.And), t, u) }

// Or is true where t or u is not zero.
func (t *Tensor) Or(u *Tensor) *Tensor { return mapped("Or", Bool, kernel(kernels.Or), t, u) }

// Not is true where t is zero.
func (t *Tensor) Not() *Tensor { return mapped("Not", Bool, kernel(kernels.Not), t) }

// IsNaN is true where t is not a number.
func (t *Tensor) IsNaN() *Tensor { return mapped("IsNaN", Bool, kernel(kernels.IsNaN), t) }

// IsFinite is true where t is neither NaN nor infinite.
func (t *Tensor) IsFinite() *Tensor { return mapped("IsFinite", Bool, kernel(kernels.IsFinite), t) }
