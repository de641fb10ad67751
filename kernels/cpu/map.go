package cpu

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

func (b *backend) Map(m kernels.Map) {
	w := b.begin()
	defer b.end()
	f := function{m.Op, m.Alpha, m.Beta, m.Integer}
	var t tiling
	t.cover(m.Dst, m.A, m.B, m.C)
	if t.count == 1 { // spares small tensors any allocation
		w.current = t.tile(0)
		f.apply(w, &w.current)
		return
	}
	b.eachTile(new(t), f.apply)
}

type function struct {
	op          kernels.MapOp
	alpha, beta float64
	integer     bool
}

func (f function) apply(w *worker, t *tile) {
	dst, a := t.of[0], t.of[1]
	// Bits can be copied unless the way through float32 or int64 would change them.
	lossless := dst.dtype == a.dtype && f.integer != a.dtype.IsFloat()
	switch {
	case f.op == kernels.Copy && lossless && a.dtype != kernels.Float32 && (a.colStride == 1 || f.integer):
		copyBits(t.rows, t.cols, dst, a)
	case f.integer:
		f.applyToIntegers(w, t)
	case f.op == kernels.Copy && dst.holdsRows(kernels.Float32, t.cols):
		w.load(t.rows, t.cols, dst.mat(), a)
	case f.op == kernels.Copy:
		w.store(t.rows, t.cols, dst, w.read(t.rows, t.cols, a))
	default:
		f.applyToFloats(w, t)
	}
}

func (f function) applyToFloats(w *worker, t *tile) {
	rows, cols := t.rows, t.cols
	y := w.stage(rows, cols, t.of[0])
	a, b, c := w.read(rows, cols, t.of[1]), w.read(rows, cols, t.of[2]), w.read(rows, cols, t.of[3])
	switch loop := w.Map(f.op); {
	case loop != nil:
		loop(rows, cols, y, a, b, c, float32(f.alpha), float32(f.beta))
		if f.op == kernels.Sin || f.op == kernels.Cos {
			finishLargeAngles(rows, cols, y, scalarFunctions[f.op])
		}
	case f.op == kernels.PowScalar && f.alpha == math.Trunc(f.alpha) && math.Abs(f.alpha) <= 4:
		w.smallPower(rows, cols, y, a, int(f.alpha))
	default:
		scalar, b := scalarFunctions[f.op], w.readOr(float32(f.alpha), rows, cols, matrixOf(b))
		for i := range rows {
			y, a, b := y.Row(i, cols), a.Row(i, cols), b.Row(i, cols)
			for j := range y {
				y[j] = float32(scalar(float64(a[j]), float64(b[j])))
			}
		}
	}
	w.store(rows, cols, t.of[0], y)
}

// finishLargeAngles follows the loop of Sin or Cos, which leaves in y the angles that are too large for it.
// No sine exceeds 1, so they are easy to tell.
func finishLargeAngles(rows, cols int, y simd.Mat, scalar func(a, _ float64) float64) {
	for i := range rows {
		y := y.Row(i, cols)
		for j, x := range y {
			if x > 1 || x < -1 {
				y[j] = float32(scalar(float64(x), 0))
			}
		}
	}
}

func (w *worker) smallPower(rows, cols int, y, x simd.Mat, exponent int) {
	step, power, next := w.Map(kernels.Mul), w.filled(cols, 1), w.mat(rows, cols)
	if exponent < 0 {
		step, exponent = w.Map(kernels.Div), -exponent
	}
	for range exponent {
		step(rows, cols, next, power, x, none, 0, 0)
		power = next
	}
	w.load(rows, cols, y, matrixOf(power))
}

// scalarFunctions have no vector form, or none for all arguments. Where there is no b they get α.
var scalarFunctions = map[kernels.MapOp]func(a, b float64) float64{
	kernels.Sin:       func(a, _ float64) float64 { return math.Sin(a) },
	kernels.Cos:       func(a, _ float64) float64 { return math.Cos(a) },
	kernels.Pow:       math.Pow,
	kernels.PowScalar: math.Pow,
}

func (f function) applyToIntegers(w *worker, t *tile) {
	var rows [4][]int64
	for n := range rows {
		rows[n] = take[int64](w, t.cols)
	}
	alpha, beta := convert[int64](f.alpha), convert[int64](f.beta)
	for i := range t.rows {
		for n := 1; n < len(rows); n++ {
			if t.of[n].present() {
				loadRow(rows[n], t.of[n].at(i, 0))
			}
		}
		for j := range t.cols {
			rows[0][j] = integerFunction(f.op, rows[1][j], rows[2][j], rows[3][j], alpha, beta)
		}
		storeRow(t.of[0].at(i, 0), rows[0])
	}
}

func integerFunction(op kernels.MapOp, a, b, c, alpha, beta int64) int64 {
	switch op {
	case kernels.Fill:
		return alpha
	case kernels.Copy:
		return a
	case kernels.Affine:
		return alpha*a + beta
	case kernels.Abs:
		return max(a, -a)
	case kernels.Sign:
		return min(max(a, -1), 1)
	case kernels.Clamp:
		return min(max(a, alpha), beta)
	case kernels.Not:
		return truth(a == 0)
	case kernels.Axpby:
		return alpha*a + beta*b
	case kernels.Mul:
		return a * b
	case kernels.Max:
		return max(a, b)
	case kernels.Min:
		return min(a, b)
	case kernels.Equal:
		return truth(a == b)
	case kernels.NotEqual:
		return truth(a != b)
	case kernels.Less:
		return truth(a < b)
	case kernels.LessEq:
		return truth(a <= b)
	case kernels.And:
		return truth(a != 0 && b != 0)
	case kernels.Or:
		return truth(a != 0 || b != 0)
	case kernels.MulAdd:
		return a*b + c
	case kernels.Where:
		return c + truth(a != 0)*(b-c)
	}
	panic("cpu: a function of floats was applied to integers")
}

func truth(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
