package ops

import (
	"slices"
	"sync"

	"kiln/kernels"
)

// A call is one running op. Every op has this form:
//
//	c := begin("Exp", x)
//	defer c.end()
//	y := c.empty(...)         // check the arguments, then launch kernels
//	if c.needs(x) {
//		y := c.save(y)
//		c.grad(x, func(g *Tensor) *Tensor { return g.Mul(y) })
//	}
//	return c.result(y)
//
// A tensor that the call makes is its temporary, and so is whatever a public op
// makes from a temporary. All but the results are discarded by end. An op built
// from other ops therefore starts from c.inner(x), and needs no gradient of its own.
type call struct {
	op     string
	modes  Modes
	outer  *call // whose temporaries this call works on, or nil
	inputs []*Tensor
	temps  []*Tensor
	node   *node // set once a gradient is declared
	report *report
}

// Calls are reused, with the room in their slices, because ops are many and short.
var idleCalls = sync.Pool{New: func() any { return new(call) }}

func begin(op string, inputs ...*Tensor) *call { return beginWith(op, inputs) }

// beginWith also takes inputs that may be nil.
func beginWith(op string, inputs []*Tensor, optional ...*Tensor) *call {
	c := idleCalls.Get().(*call)
	c.op, c.inputs = op, append(c.inputs, inputs...)
	for _, t := range optional {
		if t != nil {
			c.inputs = append(c.inputs, t)
		}
	}
	for _, t := range c.inputs {
		if t.present(op).discarded.Load() {
			c.failf("needs a tensor, got one of shape %v that was discarded", t.shape)
		}
		if t.scope != nil {
			c.outer = t.scope
		}
	}
	if c.outer != nil {
		c.op, c.modes = c.outer.op, c.outer.modes
	} else {
		c.modes, c.report = modesFor(op).settings(), startReport()
	}
	if s := segments.Get(); s != nil {
		s.noteInputs(c.inputs)
	}
	return c
}

func (c *call) end() {
	for _, t := range c.temps {
		if t.scope == c {
			Discard(t)
		}
	}
	if c.report != nil {
		backend.SetSpan(nil)
	}
	clear(c.inputs)
	clear(c.temps)
	*c = call{inputs: c.inputs[:0], temps: c.temps[:0]}
	idleCalls.Put(c)
}

// own makes t a temporary.
func (c *call) own(t *Tensor) *Tensor {
	t.scope = c
	c.temps = append(c.temps, t)
	return t
}

// plain returns t's values as a temporary with no history.
func (c *call) plain(t *Tensor) *Tensor { return c.own(t.alias()) }

// inner returns t, which may be nil, as a temporary with its history.
func (c *call) inner(t *Tensor) *Tensor {
	if t == nil {
		return nil
	}
	inner := c.viewOf(t, t.geometry)
	if !c.modes.NoGrad {
		inner.variable = t.history()
	}
	return inner
}

// at returns another arrangement of t's storage as a temporary with no history.
func (c *call) at(t *Tensor, g geometry) *Tensor { return c.own(t.store.handle(t.dtype, g)) }

// operand is at, but spares a handle where t is already such a temporary.
func (c *call) operand(t *Tensor, g geometry) *Tensor {
	if t.scope == c && t.variable == nil && t.base == nil && slices.Equal(t.shape, g.shape) && slices.Equal(t.strides, g.strides) {
		return t
	}
	return c.at(t, g)
}

// result hands y, a temporary, to the caller.
func (c *call) result(y *Tensor) *Tensor {
	c.results(y)
	return y
}

func (c *call) results(ys ...*Tensor) {
	if c.node != nil {
		c.node.produce(ys)
	}
	if c.report != nil {
		c.report.finish(c, ys, false)
	}
	for _, y := range ys {
		y.scope = nil
		if c.outer != nil {
			c.outer.own(y)
		}
	}
}

// maxElements keeps sizes in bytes far from overflow.
const maxElements = 1 << 56

func (c *call) checkShape(shape []int) {
	if len(shape) > kernels.MaxRank {
		c.failf("a tensor has at most %d axes, got shape %v", kernels.MaxRank, shape)
	}
	count := 1
	for _, size := range shape {
		if size < 0 {
			c.failf("sizes cannot be negative, got shape %v", shape)
		}
		if size > maxElements/count {
			c.failf("shape %v has too many elements", shape)
		}
		count *= max(size, 1)
	}
}

// empty returns an uninitialized temporary. g must have no gaps.
func (c *call) empty(dtype DType, g geometry) *Tensor {
	c.checkShape(g.shape)
	s := c.newStorage(g.count()*dtype.Size(), g.shape)
	g.offset = 0
	c.working()
	return c.own(&Tensor{geometry: g, store: s, dtype: dtype})
}

func (c *call) full(dtype DType, g geometry, value float64) *Tensor {
	return run(c.empty(dtype, g), fillWith(dtype, value))
}

// copyAs returns a copy of t with the given type and layout.
func (c *call) copyAs(t *Tensor, dtype DType, g geometry) *Tensor {
	return copyInto(c.empty(dtype, g), t)
}

// arranged returns t's values with the given type and layout, copying only if it must.
func (c *call) arranged(t *Tensor, dtype DType, g geometry) *Tensor {
	if dtype != t.dtype {
		if t.liesLike(g) {
			t = c.cast(t, dtype)
		} else {
			t = c.copyAs(t, dtype, g)
		}
	}
	if !t.liesLike(g) {
		return c.copyAs(t, dtype, g)
	}
	g.offset = t.offset
	return c.operand(t, g)
}

// contiguous returns t, which may be nil, row-major and of the given type.
func (c *call) contiguous(t *Tensor, dtype DType) *Tensor {
	if t == nil {
		return nil
	}
	if t.isRowMajor() {
		return c.cast(t, dtype)
	}
	return c.arranged(t, dtype, rowMajor(t.shape))
}

// cast returns t's values in the given type, with any layout.
func (c *call) cast(t *Tensor, dtype DType) *Tensor {
	switch {
	case t.dtype == dtype:
		return c.operand(t, t.geometry)
	case dtype == BFloat16 && t.dtype == Float32 && t.count() > 0 && t.store.learned.Load():
		return c.shadowOf(t)
	}
	return c.copyAs(t, dtype, t.packed())
}

// productType is the type in which operands, some of which may be nil, are multiplied.
func (c *call) productType(operands ...*Tensor) DType {
	dtype := BFloat16
	for _, t := range operands {
		c.needFloat("each operand", t)
		if t != nil && t.dtype == Float32 && c.modes.Precision != BF16 {
			dtype = Float32
		}
	}
	return dtype
}

func (c *call) tf32() bool { return c.modes.Precision != FP32 }
