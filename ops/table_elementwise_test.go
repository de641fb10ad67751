package ops_test

import (
	"math"

	"kiln/ops"
)

func elementwiseRows() []row {
	unary := func(name string, x input, op func(tensor) tensor, want func(float64) float64) row {
		return row{name, in(x), func(t []tensor) tensor { return op(t[0]) }, func(a []array) array { return each(a[0], want) }}
	}
	binary := func(name string, x, y input, op func(a, b tensor) tensor, want func(a, b float64) float64) row {
		return row{name, in(x, y), func(t []tensor) tensor { return op(t[0], t[1]) }, func(a []array) array { return zip(a[0], a[1], want) }}
	}
	compare := func(name string, op func(a, b tensor) tensor, want func(a, b float64) bool) row {
		return binary(name, ints(3, 4, 7), ints(3, 7).as(ops.Float32), op, func(a, b float64) float64 { return truth(want(a, b)) })
	}
	x, p, d := normal(3, 5, 7), positive(3, 5, 7), distinct(3, 5, 7)
	return []row{
		unary("Neg", x, tensor.Neg, func(x float64) float64 { return -x }),
		unary("Scale", normal(4099), func(t tensor) tensor { return t.Scale(0.3) }, func(x float64) float64 { return 0.3 * x }),
		unary("Scale/ints", ints(9, 11), func(t tensor) tensor { return t.Scale(0.5) }, func(x float64) float64 { return x / 2 }),
		unary("AddScalar", normal(), func(t tensor) tensor { return t.AddScalar(2.5) }, func(x float64) float64 { return x + 2.5 }),
		unary("Abs", x, tensor.Abs, math.Abs),
		unary("Sign", x, tensor.Sign, func(x float64) float64 { return math.Copysign(1, x) }),
		unary("Floor", d, tensor.Floor, math.Floor),
		unary("Ceil", d, tensor.Ceil, math.Ceil),
		unary("Round", d, tensor.Round, math.RoundToEven),
		unary("Clamp", d, func(t tensor) tensor { return t.Clamp(-0.5, 1) }, func(x float64) float64 { return min(max(x, -0.5), 1) }),
		unary("Clamp/ints", ints(9, 11), func(t tensor) tensor { return t.Clamp(3, math.Inf(1)) }, func(x float64) float64 { return max(x, 3) }),
		unary("Square", x, tensor.Square, func(x float64) float64 { return x * x }),
		unary("Pow", p, func(t tensor) tensor { return t.Pow(1.7) }, func(x float64) float64 { return math.Pow(x, 1.7) }),
		unary("Pow/negative", x, func(t tensor) tensor { return t.Pow(3) }, func(x float64) float64 { return x * x * x }),
		unary("Exp", x, tensor.Exp, math.Exp),
		unary("Expm1", x, tensor.Expm1, math.Expm1),
		unary("Log", p, tensor.Log, math.Log),
		unary("Log1p", p, tensor.Log1p, math.Log1p),
		unary("Sqrt", p, tensor.Sqrt, math.Sqrt),
		unary("Rsqrt", p, tensor.Rsqrt, func(x float64) float64 { return 1 / math.Sqrt(x) }),
		unary("Sin", x, tensor.Sin, math.Sin),
		unary("Cos", x, tensor.Cos, math.Cos),
		unary("Tanh", x, tensor.Tanh, math.Tanh),
		unary("Erf", x, tensor.Erf, math.Erf),
		unary("Sigmoid", x, ops.Sigmoid, sigmoid),
		unary("ReLU", normal(2, 8, 6, 6), ops.ReLU, func(x float64) float64 { return max(x, 0) }),
		unary("SiLU", normal(2, 8, 6, 6), ops.SiLU, silu),
		unary("GELU", x, ops.GELU, func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 }),
		unary("GELUTanh", normal(33, 64), ops.GELUTanh, func(x float64) float64 {
			return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		}),
		unary("Not", ints(2, 13), tensor.Not, func(x float64) float64 { return 1 - x }),
		unary("IsNaN", x, func(t tensor) tensor { return t.Log().IsNaN() }, func(x float64) float64 { return truth(x < 0) }),
		unary("IsFinite", ints(3, 13), func(t tensor) tensor { return t.Log().IsFinite() }, func(x float64) float64 { return truth(x > 0) }),
		unary("To/ints", d, func(t tensor) tensor { return t.To(ops.Int64) }, math.Trunc),
		unary("To/bfloat16", d, func(t tensor) tensor { return t.To(ops.BFloat16).To(ops.Float32) }, func(x float64) float64 { return x }),
		binary("Add", x, x, tensor.Add, plus),
		binary("Add/channels", normal(2, 16, 5, 3), normal(2, 16, 1, 1), tensor.Add, plus),
		binary("Add/ints", ints(100, 5), ints(100, 3, 1), tensor.Add, plus),
		binary("Sub", normal(3, 1, 7), normal(5, 1), tensor.Sub, minus),
		binary("Mul", x, normal(7), tensor.Mul, times),
		binary("Mul/scalar", x, normal(), tensor.Mul, times),
		binary("Mul/mixed", x, ints(5, 7), tensor.Mul, times),
		binary("Div", x, positive(5, 1), tensor.Div, over),
		binary("Power", p, normal(7), ops.Power, math.Pow),
		binary("Maximum", x, normal(5, 7), ops.Maximum, math.Max),
		binary("Minimum", x, normal(5, 7), ops.Minimum, math.Min),
		binary("AddInPlace", x, normal(7), func(a, b tensor) tensor { return a.Clone().AddInPlace(b) }, plus),
		binary("SubInPlace", x, x, func(a, b tensor) tensor { return a.Clone().SubInPlace(b) }, minus),
		binary("MulInPlace", x, normal(5, 1), func(a, b tensor) tensor { return a.Clone().MulInPlace(b).ScaleInPlace(2) },
			func(a, b float64) float64 { return 2 * a * b }),
		compare("Eq", tensor.Eq, func(a, b float64) bool { return a == b }),
		compare("Ne", tensor.Ne, func(a, b float64) bool { return a != b }),
		compare("Lt", tensor.Lt, func(a, b float64) bool { return a < b }),
		compare("Le", tensor.Le, func(a, b float64) bool { return a <= b }),
		compare("Gt", tensor.Gt, func(a, b float64) bool { return a > b }),
		compare("Ge", tensor.Ge, func(a, b float64) bool { return a >= b }),
		compare("And", tensor.And, func(a, b float64) bool { return a != 0 && b != 0 }),
		compare("Or", tensor.Or, func(a, b float64) bool { return a != 0 || b != 0 }),
		{"Where", in(ints(2, 5, 1).as(ops.Bool), x, normal(7)), func(t []tensor) tensor { return ops.Where(t[0], t[1], t[2]) },
			func(a []array) array {
				return zip(zip(a[0], a[1], times), zip(a[0], a[2], func(c, b float64) float64 { return (1 - c) * b }), plus)
			}},
	}
}
