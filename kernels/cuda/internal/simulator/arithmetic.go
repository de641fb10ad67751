package simulator

import (
	"math"
	"math/bits"
	"strings"

	"kiln/kernels"
)

// A formula is what an instruction computes in one lane, from the bits of up to four operands.
type formula func(a, b, c, d uint64) uint64

func f32(bits uint64) float32 { return math.Float32frombits(uint32(bits)) }

func bits32(x float32) uint64 { return uint64(math.Float32bits(x)) }

func truth(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}

func (t scalar) isFloat() bool { return t.kind == 'f' || t.kind == 'h' }

// float returns the value of a float's bits.
func (t scalar) float(x uint64) float64 {
	switch t.bits {
	case 64:
		return math.Float64frombits(x)
	case 16:
		x <<= 16
	}
	return float64(f32(x))
}

func arithmetic(op opcode) (f formula) {
	switch op[0] {
	case "mov", "cvta":
		return func(a, _, _, _ uint64) uint64 { return a }
	case "selp":
		return func(a, b, c, _ uint64) uint64 { return [2]uint64{b, a}[c&1] }
	case "cvt":
		return conversion(op)
	case "setp":
		return comparison(op)
	case "prmt":
		return permute
	}
	if t := op.scalar(0); t.isFloat() {
		f = floatFormula(op, t)
	} else {
		f = integerFormula(op, t)
	}
	if f == nil {
		op.unknown()
	}
	return f
}

// rounder returns how an instruction turns an exact result into the bits of a t.
func rounder(op opcode, t scalar) func(x float64) uint64 {
	down, up, inwards, saturates := op.has("rm"), op.has("rp"), op.has("rz"), op.has("sat")
	return func(x float64) uint64 {
		if saturates {
			x = min(larger(x, 0), 1)
		}
		y := float32(x)
		switch missed := float64(y) - x; {
		case t.bits == 64:
			return math.Float64bits(x)
		case t.kind == 'h':
			return uint64(kernels.ToBF16(y))
		case down && missed > 0, up && missed < 0, inwards && missed*x > 0:
			y = math.Nextafter32(y, float32(math.Copysign(math.Inf(1), -missed)))
		}
		return bits32(y)
	}
}

// larger is PTX's max, which takes a number before a NaN.
func larger(a, b float64) float64 {
	if a > b || math.IsNaN(b) {
		return a
	}
	return b
}

// Approximate instructions are computed exactly.
var floatFunctions = map[string]func(a, b, c float64) float64{
	"add": func(a, b, _ float64) float64 { return a + b },
	"sub": func(a, b, _ float64) float64 { return a - b },
	"mul": func(a, b, _ float64) float64 { return a * b },
	"div": func(a, b, _ float64) float64 { return a / b },
	"fma": math.FMA, "mad": math.FMA,
	"max":      func(a, b, _ float64) float64 { return larger(a, b) },
	"min":      func(a, b, _ float64) float64 { return -larger(-a, -b) },
	"max.NaN":  func(a, b, _ float64) float64 { return max(a, b) },
	"min.NaN":  func(a, b, _ float64) float64 { return min(a, b) },
	"copysign": func(a, b, _ float64) float64 { return math.Copysign(b, a) },
	"neg":      func(a, _, _ float64) float64 { return -a },
	"rcp":      func(a, _, _ float64) float64 { return 1 / a },
	"rsqrt":    func(a, _, _ float64) float64 { return 1 / math.Sqrt(a) },
	"abs":      unary(math.Abs), "sqrt": unary(math.Sqrt), "ex2": unary(math.Exp2), "lg2": unary(math.Log2),
	"sin": unary(math.Sin), "cos": unary(math.Cos), "tanh": unary(math.Tanh),
}

func unary(f func(float64) float64) func(a, b, c float64) float64 {
	return func(a, _, _ float64) float64 { return f(a) }
}

func floatFormula(op opcode, t scalar) formula {
	name := op[0]
	switch strings.Join(op, ".") { // The most common are spared the general way.
	case "fma.rn.f32":
		return func(a, b, c, _ uint64) uint64 {
			return bits32(float32(float64(f32(a))*float64(f32(b)) + float64(f32(c))))
		}
	case "add.f32":
		return func(a, b, _, _ uint64) uint64 { return bits32(f32(a) + f32(b)) }
	case "mul.f32":
		return func(a, b, _, _ uint64) uint64 { return bits32(f32(a) * f32(b)) }
	}
	if op.has("NaN") {
		name += ".NaN"
	}
	f, round := floatFunctions[name], rounder(op, t)
	if f == nil {
		return nil
	}
	return func(a, b, c, _ uint64) uint64 { return round(f(t.float(a), t.float(b), t.float(c))) }
}

// less compares two integers that have been extended.
func (t scalar) less(a, b uint64) bool {
	if t.kind == 's' {
		return int64(a) < int64(b)
	}
	return a < b
}

// divide returns a quotient and a remainder, which for a divisor of zero are all ones.
func (t scalar) divide(a, b uint64) [2]uint64 {
	switch a, b = t.extend(a), t.extend(b); {
	case b == 0:
		return [2]uint64{math.MaxUint64, math.MaxUint64}
	case t.kind == 's':
		return [2]uint64{uint64(int64(a) / int64(b)), uint64(int64(a) % int64(b))}
	}
	return [2]uint64{a / b, a % b}
}

// highProduct returns the upper half of a product.
func (t scalar) highProduct(a, b uint64) uint64 {
	if t.bits < 64 {
		return t.extend(a) * t.extend(b) >> t.bits
	}
	high, _ := bits.Mul64(a, b)
	if t.kind == 's' {
		high -= a>>63*b + b>>63*a
	}
	return high
}

// integerFormula also has the operations of atomics, whose first operand is the old value.
func integerFormula(op opcode, t scalar) formula {
	name := op[0]
	if op.has("hi") {
		name += ".hi"
	}
	if op.has("cc") || op.has("sat") || op.has("clamp") {
		return nil
	}
	if name == "shf" {
		name += "." + op[1]
	}
	wide := t.extend
	return map[string]formula{
		"add":    func(a, b, _, _ uint64) uint64 { return a + b },
		"sub":    func(a, b, _, _ uint64) uint64 { return a - b },
		"neg":    func(a, _, _, _ uint64) uint64 { return -a },
		"abs":    func(a, _, _, _ uint64) uint64 { return uint64(max(int64(wide(a)), -int64(wide(a)))) },
		"mul":    func(a, b, _, _ uint64) uint64 { return t.extend(a) * t.extend(b) },
		"mad":    func(a, b, c, _ uint64) uint64 { return t.extend(a)*t.extend(b) + c },
		"mul.hi": func(a, b, _, _ uint64) uint64 { return t.highProduct(a, b) },
		"mad.hi": func(a, b, c, _ uint64) uint64 { return t.highProduct(a, b) + c },
		"div":    func(a, b, _, _ uint64) uint64 { return t.divide(a, b)[0] },
		"rem":    func(a, b, _, _ uint64) uint64 { return t.divide(a, b)[1] },
		"min":    func(a, b, _, _ uint64) uint64 { return [2]uint64{b, a}[truth(t.less(wide(a), wide(b)))] },
		"max":    func(a, b, _, _ uint64) uint64 { return [2]uint64{a, b}[truth(t.less(wide(a), wide(b)))] },
		"and":    func(a, b, _, _ uint64) uint64 { return a & b },
		"or":     func(a, b, _, _ uint64) uint64 { return a | b },
		"xor":    func(a, b, _, _ uint64) uint64 { return a ^ b },
		"not":    func(a, _, _, _ uint64) uint64 { return ^a },
		"shl":    func(a, b, _, _ uint64) uint64 { return a << uint32(b) },
		"shr": func(a, b, _, _ uint64) uint64 {
			if t.kind == 's' {
				return uint64(int64(t.extend(a)) >> uint32(b))
			}
			return t.extend(a) >> uint32(b)
		},
		"shf.l": func(a, b, c, _ uint64) uint64 { return (b<<32 | wide(a)) << (c % 32) >> 32 },
		"shf.r": func(a, b, c, _ uint64) uint64 { return (b<<32 | wide(a)) >> (c % 32) },
		"popc":  func(a, _, _, _ uint64) uint64 { return uint64(bits.OnesCount64(wide(a))) },
		"clz":   func(a, _, _, _ uint64) uint64 { return uint64(int(t.bits) - bits.Len64(wide(a))) },
		"bfe":   func(a, b, c, _ uint64) uint64 { return scalar{t.kind, uint(uint8(c))}.extend(wide(a) >> uint8(b)) },
		"bfi": func(a, b, c, d uint64) uint64 {
			field := (uint64(1)<<uint8(d) - 1) << uint8(c)
			return b&^field | a<<uint8(c)&field
		},
		"exch": func(_, b, _, _ uint64) uint64 { return b },
		"cas":  func(a, b, c, _ uint64) uint64 { return [2]uint64{a, c}[truth(a == wide(b))] },
		"inc":  func(a, b, _, _ uint64) uint64 { return (a + 1) * truth(a < wide(b)) },
	}[name]
}

// permute is prmt: each nibble of c picks one of the eight bytes of a and b, or that byte's sign.
func permute(a, b, c, _ uint64) (result uint64) {
	bytes := b<<32 | a&math.MaxUint32
	for i := range 4 {
		nibble := c >> (4 * i)
		picked := uint8(bytes >> (nibble & 7 * 8))
		if nibble&8 != 0 {
			picked = uint8(int8(picked) >> 7)
		}
		result |= uint64(picked) << (8 * i)
	}
	return result
}

// The ways that two values can compare.
const (
	below = 1 << iota
	equal
	above
	unordered
)

var relations = map[string]int{
	"eq": equal, "ne": below | above, "lt": below, "le": below | equal, "gt": above, "ge": above | equal,
	"lo": below, "ls": below | equal, "hi": above, "hs": above | equal, "num": below | equal | above, "nan": unordered,
}

func comparison(op opcode) formula {
	t, accepted := op.scalar(0), relations[op[1]]
	if ordered, ok := strings.CutSuffix(op[1], "u"); ok {
		accepted = relations[ordered] | unordered
	}
	holds := func(less, same, more bool) uint64 {
		outcome := [...]int{unordered, below, equal, above}[truth(less)+2*truth(same)+3*truth(more)]
		return truth(outcome&accepted != 0)
	}
	f := func(a, b, _, _ uint64) uint64 {
		if t.isFloat() {
			x, y := t.float(a), t.float(b)
			return holds(x < y, x == y, x > y)
		}
		a, b = t.extend(a), t.extend(b)
		return holds(t.less(a, b), a == b, t.less(b, a))
	}
	if op.has("and") || op.has("or") {
		combine := integerFormula(op[2:], t)
		return func(a, b, c, _ uint64) uint64 { return combine(f(a, b, 0, 0), c, 0, 0) }
	}
	return f
}

var toWhole = map[string]func(float64) float64{"rni": math.RoundToEven, "rzi": math.Trunc, "rmi": math.Floor, "rpi": math.Ceil}

func conversion(op opcode) formula {
	switch {
	case op.has("bf16x2"):
		return func(a, b, _, _ uint64) uint64 {
			return uint64(kernels.ToBF16(f32(a)))<<16 | uint64(kernels.ToBF16(f32(b)))
		}
	case op.has("tf32"):
		return func(a, _, _, _ uint64) uint64 {
			if math.IsNaN(float64(f32(a))) {
				return a
			}
			return (a + 0x1000) &^ 0x1fff
		}
	}
	to, from, whole := op.scalar(1), op.scalar(0), toWhole[op[1]]
	round := rounder(op, to)
	return func(a, _, _, _ uint64) uint64 {
		var x float64
		switch a = from.extend(a); {
		case from.isFloat():
			x = from.float(a)
		case !to.isFloat():
			return to.extend(a)
		case from.kind == 's':
			x = float64(int64(a))
		default:
			x = float64(a)
		}
		if whole != nil {
			x = whole(x)
		}
		if to.isFloat() {
			return round(x)
		}
		return to.saturate(x)
	}
}

// saturate converts a whole number to an integer type. NaN gives 0, except in 64 bits,
// where the hardware gives the lowest signed value.
func (t scalar) saturate(x float64) uint64 {
	switch {
	case math.IsNaN(x):
		return truth(t.bits == 64) << 63
	case t.kind == 's':
		return uint64(kernels.Saturate(math.Ldexp(x, 64-int(t.bits))) >> (64 - t.bits))
	case x >= math.Ldexp(1, int(t.bits)):
		return t.extend(math.MaxUint64)
	}
	return uint64(max(x, 0))
}
