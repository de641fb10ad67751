package ops

import (
	"math"

	"kiln/kernels"
)

// random returns a row-major temporary, and moves the stream past it.
func (c *call) random(dtype DType, shape []int, kind kernels.Distribution, lo, hi float64) *Tensor {
	t := c.empty(dtype, rowMajor(shape))
	r := kernels.Random{Kind: kind, Lo: lo, Hi: hi}
	r.Seed, r.Counter = modesFor(c.op).stream.advance(uint64(t.count()+3) / 4)
	if t.count() > 0 {
		backend.Random(t.view(), r)
	}
	return t
}

func draw(op string, kind kernels.Distribution, shape []int) *Tensor {
	c := begin(op)
	defer c.end()
	return c.result(c.random(Float32, shape, kind, 0, 1))
}

// Rand returns float32 values drawn uniformly from [0, 1).
func Rand(shape ...int) *Tensor { return draw("Rand", kernels.Uniform, shape) }

// Randn returns float32 values drawn from the standard normal distribution.
func Randn(shape ...int) *Tensor { return draw("Randn", kernels.Normal, shape) }

// RandLike is Rand in t's shape.
func RandLike(t *Tensor) *Tensor {
	return draw("RandLike", kernels.Uniform, t.present("RandLike").shape)
}

// RandnLike is Randn in t's shape.
func RandnLike(t *Tensor) *Tensor {
	return draw("RandnLike", kernels.Normal, t.present("RandnLike").shape)
}

// RandInt returns integers drawn uniformly from [lo, hi).
func RandInt(lo, hi int, shape ...int) *Tensor {
	c := begin("RandInt")
	defer c.end()
	if lo >= hi || lo < -1<<53 || hi > 1<<53 || hi-lo > 1<<32 {
		c.failf("needs lo < hi, at most 2^32 apart and within ±2^53, got %d and %d", lo, hi)
	}
	return c.result(c.random(Int64, shape, kernels.Integers, float64(lo), float64(hi)))
}

// Dropout zeroes each element of x with probability p, and scales the rest to keep
// the mean. In Eval mode it returns x's values unchanged.
func Dropout(x *Tensor, p float64) *Tensor {
	c := begin("Dropout", x)
	defer c.end()
	c.needFloat("the input", x)
	if p < 0 || p > 1 || math.IsNaN(p) {
		c.failf("the probability must be in [0, 1], got %g", p)
	}
	if c.modes.Eval || p == 0 {
		return c.viewResult(x, x.geometry, identity)
	}
	y := c.inner(x).Mul(c.random(Bool, x.shape, kernels.Bernoulli, 1-p, 1))
	if p < 1 {
		y = y.Scale(1 / (1 - p))
	}
	return c.result(y)
}

// Multinomial draws n positions from each row of weights, of shape (..., classes),
// in proportion to them. The result has shape (..., n). It waits for the device,
// to check the weights.
func Multinomial(weights *Tensor, n int, replacement bool) *Tensor {
	c := begin("Multinomial", weights)
	defer c.end()
	last := weights.rank() - 1
	if last < 0 || weights.shape[last] == 0 || n < 1 {
		c.failf("needs weights of shape (..., classes) and at least 1 draw, got %v and %d", weights.shape, n)
	}
	w, shape := c.contiguous(weights, Float32), with(weights.shape, last, n)
	if w.count() == 0 {
		return c.result(c.empty(Int64, rowMajor(shape)))
	}
	if s := w.Stats(); s.NaNs+s.Infs > 0 || s.Min < 0 {
		c.failf("weights must be finite and not negative, got %d NaN, %d infinite and a least value of %g", s.NaNs, s.Infs, s.Min)
	}
	possible := int(w.To(Bool).Sum(last).Min().Item())
	if possible == 0 || possible < n && !replacement {
		c.failf("cannot draw %d from a row with %d weights above zero", n, possible)
	}
	w = w.Div(w.Max(last).Unsqueeze(-1))
	if !replacement {
		// Each position waits an exponential time at its own rate, and the first n to arrive win.
		waits := c.random(Float32, w.shape, kernels.Uniform, 0, 1).Neg().Log1p().Neg().Clamp(1e-12, math.Inf(1))
		_, winners := w.Div(waits).TopK(n, last)
		return c.result(winners)
	}
	totals := w.CumSum(last)
	points := c.random(Float32, shape, kernels.Uniform, 0, 1).Mul(totals.Select(last, -1).Unsqueeze(-1))
	drawn := c.empty(Int64, rowMajor(shape))
	backend.Search(drawn.rows(last), totals.rows(last), points.rows(last))
	return c.result(drawn)
}
