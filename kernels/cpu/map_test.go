package cpu

import (
	"math"
	"slices"
	"testing"

	"kiln/kernels"
)

const alpha, beta = -2, 3

func logistic(x float64) float64   { return 1 / (1 + math.Exp(-x)) }
func siluSlope(x float64) float64  { return logistic(x) * (1 + x*logistic(-x)) }
func gaussCDF(x float64) float64   { return math.Erfc(-x/math.Sqrt2) / 2 }
func geluInside(x float64) float64 { return 2 * math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x) }

func when(condition bool, yes, no float64) float64 {
	if condition {
		return yes
	}
	return no
}

func exactMap(op kernels.MapOp, a, b, c float64) float64 {
	inside := geluInside(b)
	return [...]float64{
		kernels.Fill: alpha, kernels.Copy: a, kernels.Affine: alpha*a + beta, kernels.Abs: math.Abs(a),
		kernels.Sign: when(a > 0, 1, when(a < 0, -1, 0)), kernels.Clamp: min(max(a, alpha), beta),
		kernels.Not: when(a == 0, 1, 0), kernels.Axpby: alpha*a + beta*b, kernels.Mul: a * b,
		kernels.Max: max(a, b), kernels.Min: min(a, b), kernels.Equal: when(a == b, 1, 0),
		kernels.NotEqual: when(a != b, 1, 0), kernels.Less: when(a < b, 1, 0), kernels.LessEq: when(a <= b, 1, 0),
		kernels.And: when(a != 0 && b != 0, 1, 0), kernels.Or: when(a != 0 || b != 0, 1, 0),
		kernels.MulAdd: a*b + c, kernels.Where: when(a != 0, b, c),
		kernels.Exp: math.Exp(a), kernels.Expm1: math.Expm1(a), kernels.Log: math.Log(a), kernels.Log1p: math.Log1p(a),
		kernels.Sqrt: math.Sqrt(a), kernels.Rsqrt: 1 / math.Sqrt(a), kernels.Sin: math.Sin(a), kernels.Cos: math.Cos(a),
		kernels.Tanh: math.Tanh(a), kernels.Sigmoid: logistic(a), kernels.Erf: math.Erf(a),
		kernels.Floor: math.Floor(a), kernels.Ceil: math.Ceil(a), kernels.Round: math.RoundToEven(a),
		kernels.IsNaN: when(a != a, 1, 0), kernels.IsFinite: when(a-a == 0, 1, 0), kernels.PowScalar: math.Pow(a, alpha),
		kernels.ReLU: max(a, 0), kernels.SiLU: a * logistic(a), kernels.GELU: a * gaussCDF(a),
		kernels.GELUTanh: a * logistic(geluInside(a)), kernels.Div: a / b, kernels.Pow: math.Pow(a, b),
		kernels.ReLUGrad: when(b <= 0, 0, a), kernels.SiLUGrad: a * siluSlope(b),
		kernels.GELUGrad: a * (gaussCDF(b) + b*math.Exp(-b*b/2)/math.Sqrt(2*math.Pi)),
		kernels.GELUTanhGrad: a * logistic(inside) *
			(1 + b*logistic(-inside)*2*math.Sqrt(2/math.Pi)*(1+3*0.044715*b*b)),
		kernels.TanhGrad: a * (1 - b*b), kernels.SigmoidGrad: a * b * (1 - b),
	}[op]
}

func (b *bench) runMap(m kernels.Map) (want []float64) {
	m.Alpha, m.Beta = alpha, beta
	n := m.Dst.Len()
	x, y, z := values(m.A), valuesOr(m.B, 0, n), valuesOr(m.C, 0, n)
	b.Map(m)
	for i := range x {
		want = append(want, exactMap(m.Op, x[i], y[i], z[i]))
	}
	return want
}

func TestFunctionsAgreeWithFloat64(t *testing.T) {
	inf := math.Inf(1)
	inputs := []float64{0, 1, -1, 0.5, 1.5, 2.5, -2.5, inf, -inf, math.NaN(), 1e-42, 1e-20, -1e-20, 1e18, -1e18, 88.7, 89, -87, -100, -110}
	for x := 1e-3; x < 40; x *= 1.07 {
		inputs = append(inputs, x, -x)
	}
	n := len(inputs)
	everywhere(t, func(b *bench) {
		x := b.from(b.float, inputs, n)
		for op := kernels.Fill; op <= kernels.SigmoidGrad; op++ {
			m := kernels.Map{Op: op, Dst: b.out(n), A: x}
			relative, absolute := 4e-7, 1e-44
			switch op {
			case kernels.Sigmoid, kernels.SiLU, kernels.Erf, kernels.Tanh:
				relative, absolute = 6e-7, 1e-35
			case kernels.GELU, kernels.GELUTanh:
				relative, absolute = 5e-6, 1e-12
			case kernels.Affine, kernels.Axpby, kernels.MulAdd, kernels.TanhGrad, kernels.SiLUGrad, kernels.GELUGrad, kernels.GELUTanhGrad:
				absolute = 2e-6
			}
			if op >= kernels.Axpby && op <= kernels.Where || op >= kernels.Div {
				m.A, m.B, m.C = b.in(n), x, b.in(n)
				storeRow(repeated(m.A), []float64{0, 1, math.NaN()})
			}
			b.checkWithin(op, m.Dst, b.runMap(m), relative, absolute)
		}
	})
}

// Near a multiple of π/2, a sine or a cosine is tiny, and shows any error in reducing the angle.
func TestSinAndCosOfAnyAngleInPlace(t *testing.T) {
	angles := []float64{0x1p17 - 0x1p-7, 0x1p17, math.MaxFloat32}
	for n := range 90_000 {
		angles = append(angles, float64(n)*math.Pi/2)
	}
	for x := 1e-44; x < 3e38; x *= 1.1 {
		angles = append(angles, x, -x)
	}
	everywhere(t, func(b *bench) {
		for op, exact := range []func(float64) float64{math.Sin, math.Cos} {
			x := b.from(b.float, angles, len(angles))
			want := values(x)
			for i := range want {
				want[i] = exact(want[i])
			}
			b.Map(kernels.Map{Op: []kernels.MapOp{kernels.Sin, kernels.Cos}[op], Dst: x, A: x})
			b.checkWithin(op, x, want, 3e-7, 0)
		}
	})
}

func TestPowersOfEveryKind(t *testing.T) {
	bases := []float64{0, -0.75, 1, 3.25, math.Inf(-1), math.NaN()}
	everywhere(t, func(b *bench) {
		for exponent := -5.0; exponent <= 5; exponent += 0.5 {
			x := b.from(b.float, bases, len(bases))
			b.Map(kernels.Map{Op: kernels.PowScalar, Dst: x, A: x, Alpha: exponent})
			var want []float64
			for _, base := range bases {
				want = append(want, math.Pow(base, exponent))
			}
			b.checkWithin(exponent, x, want, 3e-7, 0)
		}
	})
}

func TestFunctionsOfIntegers(t *testing.T) {
	b := newBench(t, backends[0][0], kernels.Int64)
	for op := kernels.Fill; op <= kernels.Where; op++ {
		draw := func() kernels.View { return b.scattered(kernels.Int64, true, 9, 11) }
		m := kernels.Map{Op: op, Dst: b.out(9, 11), A: draw(), B: draw(), C: draw(), Integer: true}
		b.check(op, m.Dst, b.runMap(m), 0)
	}
	b.Map(kernels.Map{Op: kernels.Fill, Dst: b.out(1), Integer: true})
	whole := b.out(5)
	b.Map(kernels.Map{Op: kernels.Copy, Dst: whole, A: b.from(kernels.Float32, []float64{-2.9, 2.9, 1e30, math.Inf(-1), math.NaN()}, 5)})
	if got := elements[int64](whole.Addr, 5); !slices.Equal(got, []int64{-2, 2, math.MaxInt64, math.MinInt64, 0}) {
		t.Errorf("floats became %v", got)
	}
}

func (b *bench) shape() []int {
	return [][]int{{}, {1}, {37}, {3, 1, 5}, {19, 33}, {2, 9, 3, 17}, {130, 141}, {3, 6007}, {2, 700, 24}}[b.rng.IntN(9)]
}

func TestMapAtAnyLayout(t *testing.T) {
	everywhere(t, func(b *bench) {
		for range 25 {
			shape := b.shape()
			draw := func() kernels.View { return b.scattered(kernels.DType(b.pick(0, 0, 1, 2, 3)), true, shape...) }
			m := kernels.Map{Op: kernels.Copy, Dst: b.scattered(b.float, false, shape...), A: draw()}
			if b.rng.IntN(2) == 0 {
				m.Op, m.B, m.C = kernels.Where, draw(), m.Dst
			}
			want := values(m.A)
			if m.Op == kernels.Where {
				yes, no := values(m.B), values(m.C)
				for i := range want {
					want[i] = when(want[i] != 0, yes[i], no[i])
				}
			}
			b.Map(m)
			b.check(m, m.Dst, want, 0)
		}
	})
}

func TestNarrowingRoundsAsTheContractDoes(t *testing.T) {
	const n = 1<<16 + 5
	everywhere(t, func(b *bench) {
		wide, narrow := b.blank(kernels.Float32, n), b.blank(kernels.BFloat16, n)
		for i := range n {
			elements[uint32](wide.Addr, n)[i] = uint32(i<<16 | b.pick(0, 1, 0x7fff, 0x8000, 0x8001, 0xffff))
		}
		b.Map(kernels.Map{Op: kernels.Copy, Dst: narrow, A: wide})
		for i, x := range elements[float32](wide.Addr, n) {
			if got := elements[uint16](narrow.Addr, n)[i]; got != kernels.ToBF16(x) {
				b.Fatalf("%#x became %#x", math.Float32bits(x), got)
			}
		}
	})
}
