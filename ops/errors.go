package ops

import (
	"fmt"
	"slices"
)

// Error is what a misused operation panics with.
type Error struct {
	// Op is the operation, and Message says what it needs and what it got.
	Op, Message string
}

// Errorf returns an Error of op with a formatted message.
func Errorf(op, format string, args ...any) *Error {
	return &Error{Op: op, Message: fmt.Sprintf(format, args...)}
}

// Error returns the operation and the message.
func (e *Error) Error() string { return e.Op + ": " + e.Message }

// failf panics with an Error of the running op.
func (c *call) failf(format string, args ...any) {
	panic(Errorf(c.op, format, args...))
}

// axis resolves an axis that may count from the end.
func (c *call) axis(axis, rank int) int { return resolveAxis(c.op, axis, rank) }

func resolveAxis(op string, axis, rank int) int {
	if axis < -rank || axis >= rank {
		panic(Errorf(op, "axis %d is out of range for %d axes", axis, rank))
	}
	return (axis + rank) % rank
}

// axisSet marks the given axes, or all of them when none is given.
func (c *call) axisSet(axes []int, rank int) []bool {
	set := make([]bool, rank)
	for i := range set {
		set[i] = len(axes) == 0
	}
	for _, axis := range axes {
		i := c.axis(axis, rank)
		if set[i] {
			c.failf("axis %d appears twice in %v", i, axes)
		}
		set[i] = true
	}
	return set
}

func (c *call) needFloat(name string, t *Tensor) {
	if t != nil && !t.dtype.IsFloat() {
		c.failf("%s must hold floats, got %v; convert it with To(ops.Float32)", name, t.dtype)
	}
}

func (c *call) needInts(name string, t *Tensor) {
	if t.dtype == Bool && name == "the index" {
		c.failf("the index must hold integers, got a mask; ops.MaskedSelect picks the elements where it is true, and ops.NonZero gives their positions")
	}
	if t.dtype != Int64 {
		c.failf("%s must hold integers, got %v; make it with ops.NewInts or To(ops.Int64)", name, t.dtype)
	}
}

func (c *call) needWritable(t *Tensor) {
	if t.repeats() {
		c.failf("cannot write to an expanded tensor, whose elements share memory; Clone it first")
	}
}

// needFunction panics unless a function was given.
func needFunction(op string, given bool) {
	if !given {
		panic(Errorf(op, "needs a function, got nil"))
	}
}

// needShape checks an operand that may be absent.
func (c *call) needShape(name string, t *Tensor, shape ...int) {
	if t != nil && !slices.Equal(t.shape, shape) {
		c.failf("%s must have shape %v, got %v", name, shape, t.shape)
	}
}

// option returns the one optional argument, or its zero value.
func option[T any](c *call, options []T) (o T) {
	if len(options) > 1 {
		c.failf("takes one set of options, got %d", len(options))
	}
	if len(options) == 1 {
		o = options[0]
	}
	return o
}
