package ops

import "kiln/kernels"

// A formula is an elementwise kernel with its scalars.
type formula struct {
	op          kernels.MapOp
	alpha, beta float64
}

// run writes f of up to three operands, which broadcast, into dst, and returns dst.
func run(dst *Tensor, f formula, operands ...*Tensor) *Tensor {
	if dst.count() == 0 {
		return dst
	}
	m := kernels.Map{Op: f.op, Dst: dst.view(), Alpha: f.alpha, Beta: f.beta}
	m.Integer = f.op.TakesIntegers() && !dst.dtype.IsFloat()
	slots := [...]*kernels.View{&m.A, &m.B, &m.C}
	for i, t := range operands {
		*slots[i] = t.stretched(dst.shape)
		m.Integer = m.Integer && !t.dtype.IsFloat()
	}
	backend.Map(m)
	return dst
}

func copyInto(dst, src *Tensor) *Tensor { return run(dst, formula{op: kernels.Copy}, src) }

// apply returns f of operands as a new temporary. It lies like the first operand
// that was not stretched, so that channels-last images stay so.
func (c *call) apply(dtype DType, f formula, operands ...*Tensor) *Tensor {
	shape := operands[0].shape
	for _, t := range operands[1:] {
		joint, ok := broadcastShapes(shape, t.shape)
		if !ok {
			c.failf("shapes %v and %v do not broadcast: from the last axis back, sizes must be equal or 1", shape, t.shape)
		}
		shape = joint
	}
	for _, t := range operands {
		if g := t.broadcastTo(shape); !g.repeats() {
			return run(c.empty(dtype, g.packed()), f, operands...)
		}
	}
	return run(c.empty(dtype, rowMajor(shape)), f, operands...)
}

// mapped is apply as an op of its own, with no gradient.
func mapped(op string, dtype DType, f formula, operands ...*Tensor) *Tensor {
	c := begin(op, operands...)
	defer c.end()
	return c.result(c.apply(dtype, f, operands...))
}

// promote returns the type of a result. As in PyTorch, a tensor with no axes does
// not widen another of its kind.
func promote(a, b *Tensor) DType {
	if a.dtype.IsFloat() && b.dtype.IsFloat() && (a.rank() == 0) != (b.rank() == 0) {
		if a.rank() == 0 {
			return b.dtype
		}
		return a.dtype
	}
	return kernels.Promote(a.dtype, b.dtype)
}

// floating returns dtype, or Float32 in place of an integer type.
func floating(dtype DType) DType {
	if dtype.IsFloat() {
		return dtype
	}
	return Float32
}

// numeric returns dtype, or Int64 in place of Bool.
func numeric(dtype DType) DType { return kernels.Promote(dtype, Int64) }
