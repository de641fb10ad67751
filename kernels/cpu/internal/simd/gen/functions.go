package main

import "math"

const (
	signBit = 1 << 31
	// ln 2 in two parts, the first so short that its product with an exponent is exact.
	ln2High = 355.0 / 512
	ln2Low  = math.Ln2 - ln2High
	// Adding rounder to a small number leaves its nearest integer, plus the
	// exponent bias, in the low bits.
	rounder = 3<<22 + 127
)

var inf = math.Inf(1)

func neg(x value) value { return xor(x, pattern(signBit)) }
func abs(x value) value { return and(x, pattern(signBit-1)) }

func withSignOf(magnitude, x value) value { return or(magnitude, and(x, pattern(signBit))) }

func ifNaN(x, yes, no value) value { return ifEqual(x, x, no, yes) }

func maximum(a, b value) value { return ifNaN(a, a, larger(a, b)) }
func minimum(a, b value) value { return ifNaN(a, a, smaller(a, b)) }

// polynomial takes its coefficients from the constant term up.
func polynomial(x value, coefficients ...float64) value {
	if len(coefficients) == 1 {
		return num(coefficients[0])
	}
	return fma(polynomial(x, coefficients[1:]...), x, num(coefficients[0]))
}

// splitExp returns m and n with exp(x) = m·2ⁿ, and n + rounder.
func splitExp(x value) (m, n, rounded value) {
	rounded = fma(x, num(math.Log2E), num(rounder))
	n = sub(rounded, num(rounder))
	r := fma(n, num(-ln2Low), fma(n, num(-ln2High), x))
	return polynomial(r, 1, 1, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040), n, rounded
}

// exp scales in two steps, so as to reach both subnormal numbers and infinity.
func exp(x value) value {
	m, n, _ := splitExp(smaller(num(89), larger(num(-105), x)))
	half := floor(mul(n, num(0.5)))
	power := func(n value) value { return shiftLeft(add(n, num(rounder)), "23") }
	return mul(mul(m, power(half)), power(sub(n, half)))
}

func expm1(x value) value {
	near := mul(x, polynomial(x, 1, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040, 1./40320))
	return ifLess(abs(x), num(0.5), near, sub(exp(x), num(1)))
}

// decay is exp for x that is not much above 0. It gives 0 for what would be
// subnormal, which some processors multiply a hundred times more slowly.
func decay(x value) value {
	m, _, rounded := splitExp(ifLess(x, num(-86.5), num(-88), x))
	return mul(m, shiftLeft(rounded, "23")) // at -88 the exponent's bits are 0
}

// logPositive takes normal numbers. With x = m·2ⁿ and m near 1, log m is 2·atanh((m-1)/(m+1)).
func logPositive(x value) value {
	lowest := math.Float32bits(math.Sqrt2 / 2)
	moved := addBits(x, pattern(math.Float32bits(1)-lowest))
	n := sub(fromWhole(shiftRight(moved, "23")), num(127))
	m := addBits(and(moved, pattern(1<<23-1)), pattern(lowest))
	s := div(sub(m, num(1)), add(m, num(1)))
	series := mul(s, polynomial(mul(s, s), 2, 2./3, 2./5, 2./7, 2./9))
	return fma(n, num(ln2High), fma(n, num(ln2Low), series))
}

func logarithm(x value) value {
	ifTiny := func(yes, no float64) value { return ifLess(x, num(0x1p-126), num(yes), num(no)) }
	y := sub(logPositive(mul(x, ifTiny(0x1p23, 1))), ifTiny(23*math.Ln2, 0))
	special := ifEqual(x, num(0), num(-inf), sqrt(x)) // the root is NaN or +Inf just where the logarithm is
	return ifLess(num(0), x, ifLess(x, num(inf), y, special), special)
}

// log1p corrects the logarithm for what rounding 1 + x lost.
func log1p(x value) value {
	u := add(x, num(1))
	lost := div(sub(x, sub(u, num(1))), u)
	return add(logarithm(u), ifNaN(lost, num(0), lost))
}

// sigmoids returns sigmoid(x) and its derivative.
func sigmoids(x value) (y, slope value) {
	e := decay(or(x, pattern(signBit)))
	upper := div(num(1), add(e, num(1)))
	lower := mul(e, upper)
	return ifLess(x, num(0), lower, upper), mul(lower, upper)
}

func sigmoid(x value) value {
	y, _ := sigmoids(x)
	return y
}

func silu(x value) value { return mul(x, sigmoid(x)) }

func siluSlope(x value) value {
	y, slope := sigmoids(x)
	return fma(x, slope, y)
}

func tanh(x value) value {
	size := abs(x)
	e := decay(mul(size, num(-2)))
	far := div(sub(num(1), e), add(num(1), e))
	near := mul(size, polynomial(mul(x, x), 1, -1./3, 2./15, -17./315, 62./2835, -1382./155925))
	return withSignOf(ifLess(size, num(0.3), near, far), x)
}

// erfc takes x >= 0. It is the Chebyshev fit of Press et al., with a relative error of 1.2e-7.
func erfc(x value) value {
	t := div(num(1), fma(x, num(0.5), num(1)))
	fit := polynomial(t, -1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
		0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277)
	return mul(t, decay(fma(neg(x), x, fit)))
}

func erf(x value) value {
	size := abs(x)
	series := polynomial(mul(x, x), 1, -1./3, 1./10, -1./42, 1./216, -1./1320, 1./9360)
	near := mul(mul(size, num(2/math.SqrtPi)), series)
	return withSignOf(ifLess(size, num(0.6), near, sub(num(1), erfc(size))), x)
}

func normalCDF(x value) value {
	tail := mul(erfc(mul(abs(x), num(1/math.Sqrt2))), num(0.5))
	return ifLess(x, num(0), tail, sub(num(1), tail))
}

func geluSlope(x value) value {
	density := mul(decay(mul(mul(x, x), num(-0.5))), num(1/(math.Sqrt2*math.SqrtPi)))
	return fma(x, density, normalCDF(x))
}

// The tanh form of GELU is x·sigmoid(geluLinear·x + geluCubic·x³).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = geluLinear * 0.044715
)

func geluTanh(x value) value {
	return mul(x, sigmoid(mul(x, polynomial(mul(x, x), geluLinear, geluCubic))))
}

func geluTanhSlope(x value) value {
	square := smaller(num(1e6), mul(x, x)) // past this the slope is 0 or 1, and must not be 0·Inf
	y, slope := sigmoids(mul(x, polynomial(square, geluLinear, geluCubic)))
	return fma(mul(x, slope), polynomial(square, geluLinear, 3*geluCubic), y)
}

// maxAngle bounds the angles that sin and cos take. They return any other unchanged, for the caller to find.
const maxAngle = 1 << 17

func sin(x value) value {
	y := xor(shiftedSine(abs(x), 0), and(x, pattern(signBit)))
	return ifLess(abs(x), num(maxAngle), y, x)
}

func cos(x value) value { return ifLess(abs(x), num(maxAngle), shiftedSine(abs(x), 1), x) }

// shiftedSine is sin(x + quarters·π/2) within 3.2 ulp, for x in [0, maxAngle). It finds x = n·π/2 + r by Cody and Waite's method:
// π/2 is split into parts. All but the last have 7 bits and n has 17, so their products are exact even where fma rounds twice.
func shiftedSine(x value, quarters uint32) value {
	const integers = 3 << 22 // Adding it leaves the nearest integer in the low bits.
	rounded := fma(x, num(2/math.Pi), num(integers))
	n, r := sub(rounded, num(integers)), x
	for _, part := range []float64{0x65p-6, -0x78p-14, -0x4bp-24, 0x44p-32, 0x43p-40, -1.65139954e-13} {
		r = fma(n, num(-part), r)
	}
	square := mul(r, r)
	sine := fma(mul(r, square), polynomial(square, -1./6, 1./120, -1./5040, 1./362880), r)
	cosine := polynomial(square, 1, -1./2, 1./24, -1./720, 1./40320, -1./3628800)
	quadrant := addBits(rounded, pattern(quarters))
	y := ifEqual(fromWhole(and(quadrant, pattern(1))), num(0), sine, cosine)
	return xor(y, shiftLeft(shiftRight(quadrant, "1"), "31"))
}

// sinTurns is sin(2π·t), for t in [-1/4, 1/4].
func sinTurns(t value) value {
	x := mul(t, num(2*math.Pi))
	return mul(x, polynomial(mul(x, x), 1, -1./6, 1./120, -1./5040, 1./362880, -1./39916800, 1./6227020800))
}

// cosTurns is cos(2π·t).
func cosTurns(t value) value { return sinTurns(sub(num(0.25), abs(sub(t, nearest(t))))) }
