// Package probe marks the code that the debugger runs beside a program. Such code must not
// wait for the program, which may be stopped, and the other ranks of a job do not run it.
package probe

import (
	"sync/atomic"

	"kiln/internal/scope"
)

// A Kind says why the debugger runs code.
type Kind int32

const (
	// None is the program's own code.
	None Kind = iota
	// Evaluation is code that the user has typed, whose errors the user will read.
	Evaluation
	// Display only describes values, as the variables panel does. It leaves a bad index
	// that a GPU has met for the program to find.
	Display
)

var kinds = scope.NewKey[*atomic.Int32]()

// Enter marks the calling goroutine, and those that it starts. The mark ends for all of them when leave is called.
func Enter(k Kind) (leave func()) {
	kind := new(atomic.Int32)
	kind.Store(int32(k))
	leaveScope := kinds.Enter(kind)
	return func() {
		kind.Store(int32(None))
		leaveScope()
	}
}

// Current returns the calling goroutine's mark.
func Current() Kind {
	if kind := kinds.Get(); kind != nil {
		return Kind(kind.Load())
	}
	return None
}
