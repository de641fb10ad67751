package ops

import (
	"math"

	"kiln/kernels"
)

// Scalar returns a float32 tensor with no axes. Beside a tensor of integers, a whole value
// counts as an integer, and is exact even where float32 would round it.
func Scalar(value float64) *Tensor {
	t := filled("Scalar", value, nil)
	if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
		t.store.whole = &value
	}
	return t
}

// asIntegerFor returns t, or if it is an unedited, whole Scalar and other holds integers, that number as an integer.
func (c *call) asIntegerFor(t, other *Tensor) *Tensor {
	if whole := t.store.whole; whole != nil && other.dtype == Int64 && t.store.version.Load() == 0 && !t.tracked() {
		return c.full(Int64, rowMajor(t.shape), *whole)
	}
	return t
}

// paired returns the operands of arithmetic, after a Scalar among them has taken the other's type.
func (c *call) paired(a, b *Tensor) (_, _ *Tensor) { return c.asIntegerFor(a, b), c.asIntegerFor(b, a) }

// compare returns a comparison of a and b as booleans. As in PyTorch, a float with no
// axes is first rounded to the type of the floats beside it.
func compare(op string, which kernels.MapOp, a, b *Tensor) *Tensor {
	c := begin(op, a, b)
	defer c.end()
	if a, b = c.paired(a, b); a.dtype != b.dtype && a.dtype.IsFloat() && b.dtype.IsFloat() && promote(a, b) == BFloat16 {
		a, b = c.cast(a, BFloat16), c.cast(b, BFloat16)
	}
	return c.result(c.apply(Bool, kernel(which), a, b))
}
