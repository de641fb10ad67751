package ops

import "math"

// scalar returns a float32 temporary with no axes.
func (c *call) scalar(value float64) *Tensor { return c.full(Float32, rowMajor(nil), value) }

// inFloat32 is an op that applies f, which is made of other ops, to x as float32,
// and rounds only the result.
func inFloat32(op string, x *Tensor, f func(c *call, x *Tensor) *Tensor) *Tensor {
	c := begin(op, x)
	defer c.end()
	return c.result(f(c, c.inner(x).To(Float32)).To(floating(x.dtype)))
}

// LeakyReLU returns x where it is positive, and slope times x elsewhere. PyTorch's
// default slope is 0.01.
func LeakyReLU(x *Tensor, slope float64) *Tensor {
	return inFloat32("LeakyReLU", x, func(c *call, x *Tensor) *Tensor { return Where(x.Gt(c.scalar(0)), x, x.Scale(slope)) })
}

// ELU returns x where it is positive, and alpha·(exp(x) - 1) elsewhere. PyTorch's
// default alpha is 1.
func ELU(x *Tensor, alpha float64) *Tensor {
	return inFloat32("ELU", x, func(c *call, x *Tensor) *Tensor {
		return Where(x.Gt(c.scalar(0)), x, x.Clamp(math.Inf(-1), 0).Expm1().Scale(alpha))
	})
}

// Softplus returns log(1 + exp(x)), without overflow.
func Softplus(x *Tensor) *Tensor {
	const linearFrom = 20 // above this the result is x itself, in float32
	return inFloat32("Softplus", x, func(c *call, x *Tensor) *Tensor {
		return Where(x.Gt(c.scalar(linearFrom)), x, x.Clamp(math.Inf(-1), linearFrom).Exp().Log1p())
	})
}

// LogSigmoid is the Log of Sigmoid, computed stably.
func LogSigmoid(x *Tensor) *Tensor {
	return inFloat32("LogSigmoid", x, func(_ *call, x *Tensor) *Tensor { return Softplus(x.Neg()).Neg() })
}
