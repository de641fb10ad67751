package main

import (
	"maps"
	"slices"
)

type library []*formula

func (l *library) define(name, doc string) *formula {
	*l = append(*l, &formula{name: name, doc: doc})
	return (*l)[len(*l)-1]
}

func formulas() []*formula {
	var l library
	l.maps()
	l.conversions()
	l.reductions()
	l.softmaxes()
	l.rowNorms()
	for _, activation := range []string{"", "SiLU"} {
		l.groupNorms(activation)
	}
	l.pooling()
	l.training()
	l.random()
	l.winograd()
	return l
}

// maps defines a formula for each kernels.MapOp that has a vector form.
func (l *library) maps() {
	var shared formula
	y, a, b, c := shared.matrix("y"), shared.matrix("a"), shared.matrix("b"), shared.matrix("c")
	alpha, beta := shared.scalar("alpha"), shared.scalar("beta")
	zero, one := num(0), num(1)
	results := map[string]value{
		"Fill":     alpha,
		"Copy":     a,
		"Affine":   fma(a, alpha, beta),
		"Abs":      abs(a),
		"Sign":     ifLess(zero, a, one, ifLess(a, zero, num(-1), zero)),
		"Clamp":    smaller(beta, larger(alpha, a)),
		"Not":      ifEqual(a, zero, one, zero),
		"Axpby":    fma(a, alpha, mul(b, beta)),
		"Mul":      mul(a, b),
		"Max":      maximum(a, b),
		"Min":      minimum(a, b),
		"Equal":    ifEqual(a, b, one, zero),
		"NotEqual": ifEqual(a, b, zero, one),
		"Less":     ifLess(a, b, one, zero),
		"LessEq":   ifLessEq(a, b, one, zero),
		"And":      ifEqual(a, zero, zero, ifEqual(b, zero, zero, one)),
		"Or":       ifEqual(a, zero, ifEqual(b, zero, zero, one), one),
		"MulAdd":   fma(a, b, c),
		"Where":    ifEqual(a, zero, c, b),

		"Exp":      exp(a),
		"Expm1":    expm1(a),
		"Log1p":    log1p(a),
		"Log":      logarithm(a),
		"Sqrt":     sqrt(a),
		"Rsqrt":    div(one, sqrt(a)),
		"Sin":      sin(a),
		"Cos":      cos(a),
		"Tanh":     tanh(a),
		"Sigmoid":  sigmoid(a),
		"Erf":      erf(a),
		"Floor":    floor(a),
		"Ceil":     ceil(a),
		"Round":    nearest(a),
		"IsNaN":    ifNaN(a, one, zero),
		"IsFinite": ifLess(abs(a), num(inf), one, zero),
		"ReLU":     larger(zero, a),
		"SiLU":     silu(a),
		"GELU":     mul(a, normalCDF(a)),
		"GELUTanh": geluTanh(a),
		"Div":      div(a, b),

		"ReLUGrad":     ifLessEq(b, zero, zero, a),
		"SiLUGrad":     mul(a, siluSlope(b)),
		"GELUGrad":     mul(a, geluSlope(b)),
		"GELUTanhGrad": mul(a, geluTanhSlope(b)),
		"TanhGrad":     mul(a, fma(neg(b), b, one)),
		"SigmoidGrad":  mul(mul(a, b), sub(one, b)),
	}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		f := l.define(name, "")
		f.isMap, f.operands = true, shared.operands
		f.store(y, results[name])
	}
}

func (l *library) conversions() {
	f := l.define("Widen", "converts from bfloat16.")
	f.store(f.matrix("y"), shiftLeft(f.declare(halves, "x")[0], "16"))

	f = l.define("Narrow", "rounds as kernels.ToBF16 does.")
	y, x := f.declare(halves, "y")[0], f.matrix("x")
	rounded := addBits(addBits(x, pattern(0x7fff)), and(shiftRight(x, "16"), pattern(1)))
	f.store(y, shiftRight(ifNaN(x, or(x, pattern(1<<22)), rounded), "16"))

	f = l.define("Spread", "fills each row with its value of x.")
	f.store(f.matrix("y"), f.column("x"))
}

func (l *library) reductions() {
	f := l.define("RowSum", "sums each row. Like all sums along rows, it accumulates in float64.")
	f.sum(f.column("sum"), f.matrix("x"))

	f = l.define("RowDot", "sums a·b along each row.")
	f.sum(f.column("sum"), mul(f.matrix("a"), f.matrix("b")))

	f = l.define("RowMax", "finds each row's largest sign·x, or NaN.")
	f.max(f.column("top"), mul(f.matrix("x"), f.scalar("sign")))

	f = l.define("RowMoments", "sums x - centre, and its square, along each row.")
	sum, squares := f.column("sum"), f.column("squares")
	d := sub(f.matrix("x"), f.column("centre"))
	f.sum(sum, d)
	f.sum(squares, mul(d, d))

	f = l.define("AddMoments", "adds x - centre to sum, and its square to squares.")
	sum, squares = f.matrix("sum"), f.matrix("squares")
	d = sub(f.matrix("x"), f.matrix("centre"))
	f.store(sum, add(sum, d))
	f.store(squares, fma(d, d, squares))
}

func (l *library) softmaxes() {
	f := l.define("ExpSum", "is y = exp(x - top), with each row's sum. top is about the row's maximum, or more.")
	y, sum := f.matrix("y"), f.column("sum")
	e := decay(sub(f.matrix("x"), f.column("top")))
	f.store(y, e)
	f.sum(sum, e)

	f = l.define("AddExp", "is y = exp(x - top)·scale + add.")
	f.store(f.matrix("y"), fma(decay(sub(f.matrix("x"), f.column("top"))), f.column("scale"), f.matrix("add")))

	f = l.define("ScaleRows", "is y = x·scale.")
	f.store(f.matrix("y"), mul(f.matrix("x"), f.column("scale")))

	f = l.define("LowerRows", "is y = (x - first) - second.")
	f.store(f.matrix("y"), sub(sub(f.matrix("x"), f.column("first")), f.column("second")))

	f = l.define("SoftmaxGrad", "is dx = y·(dy - dot)·scale.")
	f.store(f.matrix("dx"), mul(mul(f.matrix("y"), sub(f.matrix("dy"), f.column("dot"))), f.scalar("scale")))
}

func (l *library) rowNorms() {
	normalized := func(f *formula) (xhat, scale value) {
		centred := sub(sub(f.matrix("x"), f.column("mean")), f.column("lost"))
		scale = f.column("scale")
		return mul(centred, scale), scale
	}

	f := l.define("RowNorm", "is y = x̂·weight + bias, where x̂ = ((x - mean) - lost)·scale.")
	y := f.matrix("y")
	xhat, _ := normalized(f)
	f.store(y, fma(xhat, f.matrix("weight"), f.matrix("bias")))

	f = l.define("RowNormSums", "sums g = dy·weight and g·x̂ along rows, and adds dy·x̂ to dWeight and dy to dBias.")
	sum, dot, dWeight, dBias, dy := f.column("sum"), f.column("dot"), f.matrix("dWeight"), f.matrix("dBias"), f.matrix("dy")
	xhat, _ = normalized(f)
	g := mul(dy, f.matrix("weight"))
	f.sum(sum, g)
	f.sum(dot, mul(g, xhat))
	f.store(dWeight, fma(dy, xhat, dWeight))
	f.store(dBias, add(dy, dBias))

	f = l.define("RowNormGrad", "is dx = (dy·weight + x̂·slope + level)·scale + add.")
	dx, dy := f.matrix("dx"), f.matrix("dy")
	xhat, scale := normalized(f)
	g = fma(dy, f.matrix("weight"), fma(xhat, f.column("slope"), f.column("level")))
	f.store(dx, fma(g, scale, f.matrix("add")))
}

func (l *library) groupNorms(activation string) {
	affine := func(f *formula) (u, z, scale value) {
		u, scale = sub(f.matrix("x"), f.matrix("centre")), f.matrix("scale")
		return u, fma(u, scale, f.matrix("offset")), scale
	}
	gradient := func(f *formula) (u, dz, scale value) {
		dz = f.matrix("dy")
		u, z, scale := affine(f)
		if activation != "" {
			dz = mul(dz, siluSlope(z))
		}
		return u, dz, scale
	}

	f := l.define("GroupNorm"+activation, "is y = "+activation+"(z), where z = u·scale + offset and u = x - centre.")
	y := f.matrix("y")
	_, z, _ := affine(f)
	if activation != "" {
		z = silu(z)
	}
	f.store(y, z)

	f = l.define("GroupNormSums"+activation, "adds z's gradient dz to sum, dz·u to dot, and u to drift.")
	sum, dot, drift := f.matrix("sum"), f.matrix("dot"), f.matrix("drift")
	u, dz, _ := gradient(f)
	f.store(sum, add(dz, sum))
	f.store(dot, fma(dz, u, dot))
	f.store(drift, add(u, drift))

	f = l.define("GroupNormGrad"+activation, "is dx = dz·scale + u·slope + level + add.")
	dx := f.matrix("dx")
	u, dz, scale := gradient(f)
	f.store(dx, add(fma(dz, scale, fma(u, f.matrix("slope"), f.matrix("level"))), f.matrix("add")))
}

func (l *library) pooling() {
	f := l.define("TrackMax", "puts x in best and tap in winner where x is larger or NaN, or winner is negative.")
	best, winner, x, tap := f.matrix("best"), f.matrix("winner"), f.matrix("x"), f.scalar("tap")
	f.store(winner, ifLess(winner, num(0), tap, ifNaN(x, tap, ifLess(best, x, tap, winner))))
	f.store(best, maximum(x, best))

	f = l.define("MaxGrad", "adds dy to dx where winner is tap.")
	dx, dy := f.matrix("dx"), f.matrix("dy")
	f.store(dx, ifEqual(f.matrix("winner"), f.scalar("tap"), add(dx, dy), dx))
}

func (l *library) training() {
	f := l.define("AdamW", "moves m and v towards g and g² by their gains, then sets p = p·keep - rate·m/(√v·unbias + eps).")
	p, m, v, g := f.matrix("p"), f.matrix("m"), f.matrix("v"), f.matrix("g")
	newM := fma(sub(g, m), f.scalar("gainM"), m)
	newV := fma(mul(g, f.scalar("gainV")), g, mul(v, f.scalar("beta2")))
	keep, rate := f.scalar("keep"), f.scalar("rate")
	step := div(mul(newM, rate), fma(sqrt(newV), f.scalar("unbias"), f.scalar("eps")))
	f.store(m, newM)
	f.store(v, newV)
	f.store(p, sub(mul(p, keep), step))
}

func (l *library) random() {
	f := l.define("Philox", "is Philox4x32-10, from counters to words in place. All are bits in the guise of floats.")
	words, k0, k1 := f.declare(matrix, "w0 w1 w2 w3"), f.scalar("key0"), f.scalar("key1")
	c0, c1, c2, c3 := words[0], words[1], words[2], words[3]
	for round := range uint32(10) {
		const m0, m1 = 0xD2511F53, 0xCD9E8D57
		c0, c1, c2, c3 = xor(mulHigh(c2, m1), xor(c1, addBits(k0, pattern(round*0x9E3779B9)))), mulLow(c2, pattern(m1)),
			xor(mulHigh(c0, m0), xor(c3, addBits(k1, pattern(round*0xBB67AE85)))), mulLow(c0, pattern(m0))
	}
	for i, word := range []value{c0, c1, c2, c3} {
		f.store(words[i], word)
	}

	f = l.define("Unit", "turns the top 24 bits of each word into a number in [0, 1), in place.")
	word := f.matrix("words")
	f.store(word, mul(fromWhole(shiftRight(word, "8")), num(0x1p-24)))

	f = l.define("BoxMuller", "turns two uniform draws in [0, 1) into two normal ones, in place.")
	first, second, mean := f.matrix("first"), f.matrix("second"), f.scalar("mean")
	radius := mul(sqrt(mul(logPositive(sub(num(1), first)), num(-2))), f.scalar("deviation"))
	f.store(first, fma(cosTurns(second), radius, mean))
	f.store(second, fma(cosTurns(sub(second, num(0.25))), radius, mean))
}
