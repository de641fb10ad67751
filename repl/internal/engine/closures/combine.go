package closures

import (
	"go/token"
	"reflect"

	"kiln/repl/internal/engine/ir"
)

// Going from one step to the next costs more than most steps do, so the commonest
// runs of instructions get one step. The later ones keep their own too, for jumps to them.

// countingLoop returns one step for the end of a loop's iteration: "i += n", the safepoint, the jump
// back, and the test "i < limit" or "i <= limit" there. It returns nil if instruction i begins no such run.
func (c *compiler) countingLoop(i int) Step {
	add, adds := c.body[i].(*ir.Binary)
	_, polls := c.instruction(i + 1).(*ir.Safepoint)
	jump, jumps := c.instruction(i + 2).(*ir.Jump)
	if !adds || !polls || !jumps || add.Op != token.ADD || add.Dst != add.X || add.X.Shape.Kind() != reflect.Int {
		return nil
	}
	head := c.labels[jump.To]
	test, ok := c.instruction(head).(*ir.Branch)
	if !ok || test.X != add.X || test.Op != token.LSS && test.Op != token.LEQ || test.Want || c.labels[test.To] <= i {
		return nil
	}
	counter, by, limit, inclusive := c.Offset(add.X), c.Offset(add.Y), c.Offset(test.Y), test.Op == token.LEQ
	again, done, safepoint := &c.steps[head+1], c.target(i, test.To), c.steps[i+1]
	return func(fr *Frame) Step {
		n := *at[int](fr, counter) + *at[int](fr, by)
		switch *at[int](fr, counter) = n; {
		case fr.Poller.Due():
			return safepoint
		case n < *at[int](fr, limit) || inclusive && n == *at[int](fr, limit):
			return *again
		}
		return done
	}
}

// compareInts returns one step for x < y or x > y of ints, as a sort's callback has, or nil.
//
//go:noinline
func (c *compiler) compareInts(in *ir.Compare, next Step) Step {
	if in.X.Shape.Kind() != reflect.Int || in.Op != token.LSS && in.Op != token.GTR {
		return nil
	}
	dst, x, y := c.Offset(in.Dst), c.Offset(in.X), c.Offset(in.Y)
	if in.Op == token.GTR {
		x, y = y, x
	}
	return func(fr *Frame) Step { *at[uint64](fr, dst) = boolWord(*at[int](fr, x) < *at[int](fr, y)); return next }
}
