package queue

import (
	"math"

	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// Calls has a method for each call of a back end, which lists the call's fields once and
// serves in both directions. On a queue it writes the fields to the tape. On a replayer it is
// given zero values, fills them in from a record, and calls the device.
type Calls struct {
	// For recording. The queue is locked from begin to end.
	queue          *Queue
	header         int
	flags, scalars []int
	// lost is set if an operand never got its values, which the flush then reports.
	lost bool

	// For replaying: what is left of a record, and where its buffers and scalars are.
	device kernels.Backend
	rest   plan.Record
	addrs  []kernels.Addr
	words  []uint64
}

func (c *Calls) begin(kind plan.Kind) *Calls {
	if q := c.queue; q != nil {
		if q.mu.Lock(); q.stepState == afterUpdate && q.steps == 0 && kind != update {
			q.endStepOrUnlock()
		}
		c.header, c.flags, c.scalars = len(q.batch.tape), c.flags[:0], c.scalars[:0]
		q.batch.tape = append(q.batch.tape, int(kind), 0, 0, 0)
	}
	return c
}

// end reports whether the caller must call the device.
func (c *Calls) end() bool {
	q := c.queue
	if q == nil {
		return true
	}
	b := &q.batch
	b.tape[c.header+headerFlags], b.tape[c.header+headerScalars] = len(c.flags), len(c.scalars)
	b.tape = append(append(b.tape, c.flags...), c.scalars...)
	if q.span != nil {
		b.spans = append(append(b.spans, make([]*Span, b.records-len(b.spans))...), q.span)
	}
	if b.records++; q.isFull() || c.lost {
		c.lost = false
		q.flushOrUnlock()
	}
	q.mu.Unlock()
	return false
}

func (c *Calls) writes(views ...*kernels.View) *Calls {
	for _, v := range views {
		c.operand(v, plan.Write)
	}
	return c
}

func (c *Calls) reads(views ...*kernels.View) *Calls {
	for _, v := range views {
		c.operand(v, plan.Read)
	}
	return c
}

func (c *Calls) operand(v *kernels.View, use plan.Use) {
	q := c.queue
	if q == nil {
		o := &c.rest.Operands[0]
		*v, c.rest.Operands = kernels.View{Addr: addressOf(o, c.addrs), DType: o.DType, Shape: o.Shape, Strides: o.Strides}, c.rest.Operands[1:]
		return
	}
	b := &q.batch
	b.tape[c.header+headerOperands]++
	id, _ := split(v.Addr)
	if id == 0 {
		b.tape = append(b.tape, 0)
		return
	}
	number, offset := q.locate(v.Addr)
	e, size := q.pool.Entry(id), v.DType.Size()
	c.lost = c.lost || e.Lost != nil
	b.tape = append(b.tape, number, offset/size, int(v.DType)|int(use)<<8|len(v.Shape)<<16)
	b.tape = append(append(b.tape, v.Shape...), v.Strides...)
	b.bytes += float64(min(v.Len()*size, e.Bytes))
}

func addressOf(o *plan.Operand, addrs []kernels.Addr) kernels.Addr {
	return addrs[o.Buffer] + kernels.Addr(o.Offset*o.DType.Size())
}

// address lists memory whose extent the call's other fields give.
func (c *Calls) address(addr *kernels.Addr, use plan.Use) {
	v := kernels.View{Addr: *addr, DType: kernels.Bool}
	c.operand(&v, use)
	*addr = v.Addr
}

// flags lists settings that a plan is made for.
func flags[T ~int | ~int64 | ~uint8](c *Calls, values ...*T) {
	for _, value := range values {
		if c.queue != nil {
			c.flags = append(c.flags, int(*value))
		} else {
			*value, c.rest.Flags = T(c.rest.Flags[0]), c.rest.Flags[1:]
		}
	}
}

func (c *Calls) bools(values ...*bool) *Calls {
	for _, value := range values {
		n := bit(*value)
		flags(c, &n)
		*value = n != 0
	}
	return c
}

func (c *Calls) pairs(values ...*[2]int) {
	for _, pair := range values {
		flags(c, &pair[0], &pair[1])
	}
}

// word lists a scalar that may change from one run of a plan to the next.
func (c *Calls) word(value *uint64) {
	if q := c.queue; q != nil {
		c.scalars, q.batch.words = append(c.scalars, varies), append(q.batch.words, *value)
	} else {
		*value, c.rest.Scalars = c.rest.Scalars[0].In(c.words), c.rest.Scalars[1:]
	}
}

func (c *Calls) floats(values ...*float64) *Calls {
	for _, value := range values {
		word := math.Float64bits(*value)
		c.word(&word)
		*value = math.Float64frombits(word)
	}
	return c
}

func (c *Calls) integer(value *int) {
	word := uint64(*value)
	c.word(&word)
	*value = int(word)
}

// coefficient lists a scalar as floats does, unless it is a whole number from least to most. That becomes
// a constant of the plan, so that a kernel can skip a multiplication and the planner can recognize a plain sum.
func (c *Calls) coefficient(value *float64, least, most float64) {
	if x := *value; c.queue != nil && x >= least && x <= most && math.Float64bits(x) == math.Float64bits(float64(int(x))) {
		c.scalars = append(c.scalars, int(x))
		return
	}
	c.floats(value)
}

// work counts a call's arithmetic towards the batch's limit.
func (c *Calls) work(flops func() int) {
	if c.queue != nil {
		c.queue.batch.flops += float64(flops())
	}
}
