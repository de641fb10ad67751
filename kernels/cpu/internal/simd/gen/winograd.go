package main

// Winograd's F(4, 3) takes polynomials at six points: 0, ±inner, ±outer and
// infinity. These lose less to rounding than the usual 1 and 2, and their
// powers are still exact.
const (
	inner = 0.625
	outer = 1.5
)

// lagrange holds, for 0, ±inner and ±outer, one over the product of the distances to the other points.
var lagrange = [3]float64{
	1 / (inner * inner * outer * outer),
	1 / (2 * inner * inner * (inner*inner - outer*outer)),
	1 / (2 * outer * outer * (outer*outer - inner*inner)),
}

func (l *library) winograd() {
	define := func(name, doc string, inputs int, transform func(x []value) []value) {
		f := l.define(name, doc)
		y, x := f.declare(planes, "y")[0], f.declare(planes, "x")[0]
		var values []value
		for i := range inputs {
			values = append(values, x.plane(i))
		}
		for i, result := range transform(values) {
			f.store(y.plane(i), result)
		}
	}
	ones := [3]float64{1, 1, 1}
	define("WinogradInput", "is Bᵀ, from 6 planes to 6.", 6, interpolation)
	define("WinogradFilter", "is G, from 3 planes to 6.", 3, func(x []value) []value { return evaluation(x, lagrange) })
	define("WinogradOutput", "is Aᵀ, from 6 planes to 4.", 6, func(x []value) []value { return powerSums(x, 4, ones) })
	define("WinogradOutputGrad", "is A, from 4 planes to 6.", 4, func(x []value) []value { return evaluation(x, ones) })
	define("WinogradFilterGrad", "is Gᵀ, from 6 planes to 3.", 6, func(x []value) []value { return powerSums(x, 3, lagrange) })
}

func times(x value, factor float64) value {
	if factor == 1 {
		return x
	}
	return mul(x, num(factor))
}

// interpolation weighs x, for each point, by the coefficients of the polynomial whose roots are the others.
func interpolation(x []value) []value {
	end := func(x []value) value {
		return fma(x[0], num(inner*inner*outer*outer), fma(x[2], num(-inner*inner-outer*outer), x[4]))
	}
	y := []value{end(x)}
	for _, p := range [][2]float64{{inner, outer}, {outer, inner}} {
		square := num(-p[1] * p[1])
		even, odd := fma(x[2], square, x[4]), fma(x[1], square, x[3])
		y = append(y, fma(odd, num(p[0]), even), fma(odd, num(-p[0]), even))
	}
	return append(y, end(x[1:]))
}

// evaluation takes x as the coefficients of a polynomial of degree 2 or 3.
func evaluation(x []value, scales [3]float64) []value {
	y := []value{times(x[0], scales[0])}
	for i, p := range []float64{inner, outer} {
		square, scale := num(p*p), scales[1+i]
		even, odd := times(fma(x[2], square, x[0]), scale), x[1]
		if len(x) == 4 {
			odd = fma(x[3], square, odd)
		}
		y = append(y, fma(odd, num(p*scale), even), fma(odd, num(-p*scale), even))
	}
	return append(y, x[len(x)-1])
}

// powerSums is the transpose of evaluation.
func powerSums(x []value, n int, scales [3]float64) (y []value) {
	near, far := []value{add(x[1], x[2]), sub(x[1], x[2])}, []value{add(x[3], x[4]), sub(x[3], x[4])}
	nearWeight, farWeight := scales[1], scales[2]
	for i := range n {
		sum := times(far[i%2], farWeight)
		switch i {
		case 0:
			sum = add(sum, times(x[0], scales[0]))
		case n - 1:
			sum = add(sum, x[5])
		}
		y = append(y, fma(near[i%2], num(nearWeight), sum))
		nearWeight, farWeight = nearWeight*inner, farWeight*outer
	}
	return y
}
