package ops

import (
	"math"

	"kiln/kernels"
)

// A unary is a function of each element. Its gradient is written in terms of
// the argument x or of the result y, whichever is given, and only that is saved.
type unary struct {
	op string
	formula
	// exact functions keep integers as integers.
	exact    bool
	fromX    func(g, x *Tensor) *Tensor
	fromY    func(g, y *Tensor) *Tensor
	constant func(g *Tensor) *Tensor
}

func (u unary) of(x *Tensor) *Tensor {
	c := begin(u.op, x)
	defer c.end()
	dtype := floating(x.dtype)
	if u.exact {
		dtype = scalarType(x.dtype, u.alpha, u.beta)
	}
	y := c.apply(dtype, u.formula, x)
	switch {
	case !c.needs(x):
	case u.fromX != nil:
		kept, of := c.save(x), u.fromX
		c.grad(x, func(g *Tensor) *Tensor { return of(g, kept) })
	case u.fromY != nil:
		kept, of := c.save(y), u.fromY
		c.grad(x, func(g *Tensor) *Tensor { return of(g, kept) })
	default:
		c.grad(x, u.constant)
	}
	return c.result(y)
}

// scalarType is the type of arithmetic between a tensor and scalars.
func scalarType(dtype DType, scalars ...float64) DType {
	for _, s := range scalars {
		if s != math.Trunc(s) || math.Abs(s) >= math.MaxInt64 {
			return floating(dtype)
		}
	}
	return numeric(dtype)
}

func kernel(op kernels.MapOp) formula { return formula{op: op} }

// fusedGrad returns a gradient that is one kernel of g and the saved tensor: g times a slope.
// curvature is the derivative of that slope with respect to the saved tensor, or nil if it has none.
func fusedGrad(op kernels.MapOp, curvature func(saved *Tensor) *Tensor) func(g, saved *Tensor) *Tensor {
	var gradient func(g, saved *Tensor) *Tensor
	gradient = func(g, saved *Tensor) *Tensor {
		c := begin("gradient", g, saved)
		defer c.end()
		if c.needs(g, saved) {
			keptG, kept := c.save(g), c.save(saved)
			c.grad(g, func(u *Tensor) *Tensor { return gradient(u, kept) })
			if curvature != nil {
				c.grad(saved, func(u *Tensor) *Tensor { return u.Mul(keptG).Mul(curvature(kept.To(Float32))) })
			}
		}
		return c.result(c.apply(saved.dtype, kernel(op), g, saved))
	}
	return gradient
}

// Those of Tanh, Sigmoid and ReLU take the result, and the others the argument.
var tanhGrad, sigmoidGrad, reluGrad, siluGrad, geluGrad, geluTanhGrad func(g, saved *Tensor) *Tensor

func init() {
	tanhGrad = fusedGrad(kernels.TanhGrad, func(y *Tensor) *Tensor { return y.Scale(-2) })
	sigmoidGrad = fusedGrad(kernels.SigmoidGrad, func(y *Tensor) *Tensor { return y.Scale(-2).AddScalar(1) })
	reluGrad = fusedGrad(kernels.ReLUGrad, nil)
	siluGrad = fusedGrad(kernels.SiLUGrad, func(x *Tensor) *Tensor { return gatedCurvature(x, 1, 0) })
	geluGrad = fusedGrad(kernels.GELUGrad, func(x *Tensor) *Tensor {
		return x.Square().Scale(-0.5).Exp().Mul(x.Square().Neg().AddScalar(2)).Scale(1 / (math.Sqrt2 * math.SqrtPi))
	})
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	geluTanhGrad = fusedGrad(kernels.GELUTanhGrad, func(x *Tensor) *Tensor { return gatedCurvature(x, linear, 0.044715*linear) })
}

// gatedCurvature is the second derivative of x·Sigmoid(z), where z = linear·x + cubic·x³.
func gatedCurvature(x *Tensor, linear, cubic float64) *Tensor {
	square := x.Square()
	s, slope := Sigmoid(x.Mul(square.Scale(cubic).AddScalar(linear))), square.Scale(3*cubic).AddScalar(linear)
	return s.Sub(s.Square()).Mul(slope.Scale(2).Add(square.Scale(6 * cubic)).Add(x.Mul(slope.Square()).Mul(s.Scale(-2).AddScalar(1))))
}

func (t *Tensor) affine(op string, scale, shift float64) *Tensor {
	grad := identity
	if scale != 1 {
		grad = func(g *Tensor) *Tensor { return g.Scale(scale) }
	}
	return unary{op: op, formula: formula{kernels.Affine, scale, shift}, exact: true, constant: grad}.of(t)
}

// Scale returns t times factor. Integers stay integers if factor is whole.
func (t *Tensor) Scale(factor float64) *Tensor { return t.affine("Scale", factor, 0) }

// AddScalar returns t plus value. Integers stay integers if value is whole.
func (t *Tensor) AddScalar(value float64) *Tensor { return t.affine("AddScalar", 1, value) }

// Neg returns -t.
func (t *Tensor) Neg() *Tensor { return t.affine("Neg", -1, 0) }

// Abs returns the absolute value of each element.
func (t *Tensor) Abs() *Tensor {
	return unary{op: "Abs", formula: kernel(kernels.Abs), exact: true,
		fromX: func(g, x *Tensor) *Tensor { return g.Mul(x.Sign()) }}.of(t)
}

// Sign returns -1, 0 or 1 for each element.
func (t *Tensor) Sign() *Tensor {
	return unary{op: "Sign", formula: kernel(kernels.Sign), exact: true, constant: ZerosLike}.of(t)
}

// Floor rounds each element down.
func (t *Tensor) Floor() *Tensor { return t.rounded("Floor", kernels.Floor) }

// Ceil rounds each element up.
func (t *Tensor) Ceil() *Tensor { return t.rounded("Ceil", kernels.Ceil) }

// Round rounds each element to the nearest whole number, and halves to the even one.
func (t *Tensor) Round() *Tensor { return t.rounded("Round", kernels.Round) }

func (t *Tensor) rounded(op string, how kernels.MapOp) *Tensor {
	if !t.present(op).dtype.IsFloat() {
		how = kernels.Copy
	}
	return unary{op: op, formula: kernel(how), exact: true, constant: ZerosLike}.of(t)
}

// Clamp limits each element to [lo, hi]. Either bound may be infinite.
func (t *Tensor) Clamp(lo, hi float64) *Tensor {
	if lo > hi || math.IsNaN(lo) || math.IsNaN(hi) {
		panic(Errorf("Clamp", "needs lo <= hi, got %g and %g", lo, hi))
	}
	if !t.present("Clamp").dtype.IsFloat() {
		const farthest = 1<<63 - 1024 // the largest float64 that is an int64
		lo, hi = max(lo, -farthest), min(hi, farthest)
	}
	return unary{op: "Clamp", formula: formula{kernels.Clamp, lo, hi}, exact: true,
		fromX: func(g, x *Tensor) *Tensor { return keepWhere(x.Eq(x.Clamp(lo, hi)), g) }}.of(t)
}

// Square returns t times itself.
func (t *Tensor) Square() *Tensor {
	c := begin("Square", t)
	defer c.end()
	if c.needs(t) {
		x := c.save(t)
		c.grad(t, func(g *Tensor) *Tensor { return g.Mul(x).Scale(2) })
	}
	return c.result(c.apply(numeric(t.dtype), kernel(kernels.Mul), t, t))
}

// Pow raises each element to exponent, giving floats. See [Power] for a tensor of exponents.
func (t *Tensor) Pow(exponent float64) *Tensor {
	return unary{op: "Pow", formula: formula{op: kernels.PowScalar, alpha: exponent}, fromX: func(g, x *Tensor) *Tensor {
		if exponent == 0 {
			return ZerosLike(g)
		}
		return g.Mul(x.Pow(exponent - 1)).Scale(exponent)
	}}.of(t)
}

// Exp returns e to the power of each element.
func (t *Tensor) Exp() *Tensor {
	return unary{op: "Exp", formula: kernel(kernels.Exp), fromY: (*Tensor).Mul}.of(t)
}

// Expm1 returns Exp minus 1, accurately near zero.
func (t *Tensor) Expm1() *Tensor {
	return unary{op: "Expm1", formula: kernel(kernels.Expm1),
		fromX: func(g, x *Tensor) *Tensor { return g.Mul(x.Exp()) }}.of(t)
}

// Log returns the natural logarithm of each element.
func (t *Tensor) Log() *Tensor {
	return unary{op: "Log", formula: kernel(kernels.Log), fromX: (*Tensor).Div}.of(t)
}

// Log1p returns the Log of 1 plus each element, accurately near zero.
func (t *Tensor) Log1p() *Tensor {
	return unary{op: "Log1p", formula: kernel(kernels.Log1p),
		fromX: func(g, x *Tensor) *Tensor { return g.Div(x.AddScalar(1)) }}.of(t)
}

// Sqrt returns the square root of each element.
func (t *Tensor) Sqrt() *Tensor {
	return unary{op: "Sqrt", formula: kernel(kernels.Sqrt),
		fromY: func(g, y *Tensor) *Tensor { return g.Div(y.Scale(2)) }}.of(t)
}

// Rsqrt returns 1 over the square root of each element.
func (t *Tensor) Rsqrt() *Tensor {
	return unary{op: "Rsqrt", formula: kernel(kernels.Rsqrt),
		fromY: func(g, y *Tensor) *Tensor { return g.Mul(y.Pow(3)).Scale(-0.5) }}.of(t)
}

// Sin returns the sine of each element, in radians.
func (t *Tensor) Sin() *Tensor {
	return unary{op: "Sin", formula: kernel(kernels.Sin),
		fromX: func(g, x *Tensor) *Tensor { return g.Mul(x.Cos()) }}.of(t)
}

// Cos returns the cosine of each element, in radians.
func (t *Tensor) Cos() *Tensor {
	return unary{op: "Cos", formula: kernel(kernels.Cos),
		fromX: func(g, x *Tensor) *Tensor { return g.Mul(x.Sin()).Neg() }}.of(t)
}

// Tanh returns the hyperbolic tangent of each element.
func (t *Tensor) Tanh() *Tensor {
	return unary{op: "Tanh", formula: kernel(kernels.Tanh), fromY: tanhGrad}.of(t)
}

// Erf returns the error function of each element.
func (t *Tensor) Erf() *Tensor {
	return unary{op: "Erf", formula: kernel(kernels.Erf),
		fromX: func(g, x *Tensor) *Tensor { return g.Mul(x.Square().Neg().Exp()).Scale(2 / math.SqrtPi) }}.of(t)
}

// Sigmoid returns 1/(1 + exp(-x)).
func Sigmoid(x *Tensor) *Tensor {
	return unary{op: "Sigmoid", formula: kernel(kernels.Sigmoid), fromY: sigmoidGrad}.of(x)
}

// ReLU returns max(x, 0).
func ReLU(x *Tensor) *Tensor {
	return unary{op: "ReLU", formula: kernel(kernels.ReLU), fromY: reluGrad}.of(x)
}

// SiLU returns x times Sigmoid(x).
func SiLU(x *Tensor) *Tensor {
	return unary{op: "SiLU", formula: kernel(kernels.SiLU), fromX: siluGrad}.of(x)
}

// GELU returns x times the normal distribution's cumulative probability at x.
func GELU(x *Tensor) *Tensor {
	return unary{op: "GELU", formula: kernel(kernels.GELU), fromX: geluGrad}.of(x)
}

// GELUTanh is the approximation of GELU that GPT-2 uses.
func GELUTanh(x *Tensor) *Tensor {
	return unary{op: "GELUTanh", formula: kernel(kernels.GELUTanh), fromX: geluTanhGrad}.of(x)
}
