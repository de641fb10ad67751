package ptx

import (
	"math"
	"slices"

	"kiln/kernels"
)

const zero, one = "0f00000000", "0f3F800000"

func (w *writer) compute(i int) {
	in, v := &w.Code[i], &w.values[i]
	// Logic on booleans is the same in floats, which is how they are held.
	integer := in.Integer && (in.DType != kernels.Bool || !staysBoolean(in.Map) ||
		slices.ContainsFunc(in.Operands(), func(operand int) bool { return w.Code[operand].DType != kernels.Bool }))
	c, f, prefix := word, asFloat, "float_"
	if integer {
		c, f, prefix = double, asInteger, "integer_"
	}
	arguments := [5]string{3: w.scalar(in.Alpha, f), 4: w.scalar(in.Beta, f)}
	for _, e := range w.elements(v.varies) {
		for j, operand := range in.Operands() {
			arguments[j] = w.convert(w.values[operand].at(e), w.Code[operand].DType == kernels.Int64, integer)
		}
		result := ""
		if !integer {
			result = w.shortFormula(in, arguments)
		}
		if result == "" {
			result = w.register(c)
			w.body.WriteString(w.target.Formulas.paste(prefix+in.Map.String(), result, arguments))
		}
		w.setResult(i, e, result, integer)
	}
}

func staysBoolean(op kernels.MapOp) bool {
	return op == kernels.Copy || op == kernels.Not || op == kernels.And || op == kernels.Or || op == kernels.Where
}

// shortFormula writes the commonest functions as the one instruction that their formulas
// come to, which halves the text of most kernels. For any other it returns nothing.
func (w *writer) shortFormula(in *kernels.Instruction, arguments [5]string) string {
	a, b, c, alpha, beta := arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]
	switch {
	case in.Map == kernels.Copy:
		return a
	case in.Map == kernels.Mul:
		return w.emit(word, "mul.rn.f32", a, b)
	case in.Map == kernels.MulAdd:
		return w.emit(word, "fma.rn.f32", a, b, c)
	case in.Map == kernels.Affine:
		return w.emit(word, "fma.rn.f32", a, alpha, beta)
	case in.Map == kernels.Axpby && in.Beta == kernels.Scalar{Word: math.Float64bits(1)}:
		return w.emit(word, "fma.rn.f32", a, alpha, b)
	case in.Map == kernels.Axpby && in.Beta == kernels.Scalar{Word: math.Float64bits(-1)}:
		return w.emit(word, "fma.rn.f32", a, alpha, w.emit(word, "neg.f32", b))
	}
	return ""
}

// convert turns an int64 into a float32, or a float32 into an int64 with NaN as 0.
func (w *writer) convert(x string, isInteger, toInteger bool) string {
	switch {
	case isInteger == toInteger:
		return x
	case isInteger:
		return w.emit(word, "cvt.rn.f32.s64", x)
	}
	return w.emit(double, "selp.b64", "0", w.emit(double, "cvt.rzi.s64.f32", x), w.emit(predicate, "setp.nan.f32", x, x))
}

// setResult rounds result to the type of instruction i, as storing and loading it would.
func (w *writer) setResult(i int, e element, result string, integer bool) {
	v := &w.values[i]
	switch dtype := w.Code[i].DType; {
	case dtype == kernels.Bool && integer:
		result = w.emit(word, "selp.f32", one, zero, w.emit(predicate, "setp.ne.s64", result, "0"))
	case dtype == kernels.Bool:
		result = w.emit(word, "selp.f32", one, zero, w.emit(predicate, "setp.neu.f32", result, zero))
	case dtype == kernels.BFloat16:
		v.unrounded[e] = w.convert(result, integer, false)
		result = w.emit(word, "cvt.rn.bf16x2.f32", v.unrounded[e], zero)
	default:
		result = w.convert(result, integer, dtype == kernels.Int64)
	}
	v.registers[e] = result
}

// draw follows kernels.Random. One block of Philox gives four neighbours, where the pack has them.
func (w *writer) draw(i int) {
	in, v := &w.Code[i], &w.values[i]
	strides := w.Arrays[in.Array].Strides
	lo, hi, first := w.scalar(in.Alpha, asFloat), w.scalar(in.Beta, asFloat), w.number(in.First)
	inFours := v.varies.pack && w.pack%4 == 0 && in.First%4 == 0 && wholePacks(strides, 4)
	var block [4]string
	for _, e := range w.elements(v.varies) {
		random := block[e.inPack%4]
		if !inFours || e.inPack%4 == 0 {
			index := w.add(w.offset(strides, v.varies, e), first)
			block = w.philox(in, w.emit(word, "shr.u32", index, "2"))
			if random = block[0]; !inFours {
				for j, other := range block[1:] {
					random = w.emit(word, "selp.b32", other, random, w.emit(predicate, "setp.eq.u32", w.emit(word, "and.b32", index, "3"), literal(j+1)))
				}
			}
		}
		const twoToMinus24 = "0f33800000"
		u := w.emit(word, "mul.rn.f32", w.emit(word, "cvt.rn.f32.u32", w.emit(word, "shr.u32", random, "8")), twoToMinus24)
		if in.Distribution == kernels.Bernoulli {
			w.setResult(i, e, w.emit(word, "selp.f32", hi, zero, w.emit(predicate, "setp.lt.f32", u, lo)), false)
		} else {
			w.setResult(i, e, w.emit(word, "add.rn.f32", lo, w.emit(word, "mul.rn.f32", w.emit(word, "sub.rn.f32", hi, lo), u)), false)
		}
	}
}

// philox returns the block of Philox4x32-10 that comes so many after the instruction's counter.
func (w *writer) philox(in *kernels.Instruction, blocks string) (c [4]string) {
	halves := func(x string) (low, high string) {
		low, high = w.register(word), w.register(word)
		w.line("mov.b64", "{"+low+", "+high+"}", x)
		return low, high
	}
	c[0], c[1] = halves(w.emit(double, "mad.wide.u32", blocks, "1", w.scalar(in.Counter, asWord)))
	c[2], c[3] = "0", "0"
	key0, key1 := halves(w.emit(double, "mov.b64", w.scalar(in.Seed, asWord)))
	for range 10 {
		low0, high0 := halves(w.emit(double, "mul.wide.u32", c[0], "0xD2511F53"))
		low1, high1 := halves(w.emit(double, "mul.wide.u32", c[2], "0xCD9E8D57"))
		c = [4]string{
			w.emit(word, "xor.b32", w.emit(word, "xor.b32", high1, c[1]), key0), low1,
			w.emit(word, "xor.b32", w.emit(word, "xor.b32", high0, c[3]), key1), low0,
		}
		key0, key1 = w.add(key0, "0x9E3779B9"), w.add(key1, "0xBB67AE85")
	}
	return c
}
