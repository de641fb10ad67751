// Package layer is how built-in layers and models are run: it announces their Forward calls and
// the steps of a sampler to whatever is recording or editing them, and says whether they must run unfused.
package layer

import (
	"kiln/internal/layerhook"
	"kiln/internal/scope"
	"kiln/ops"
)

// Call runs forward as a Forward call of l. inputs point to the variables from which
// forward reads its tensor arguments, so that an intervention can replace them.
// It allocates nothing unless something listens.
func Call(l any, forward func() *ops.Tensor, inputs ...**ops.Tensor) *ops.Tensor {
	if !layerhook.Active() {
		return forward()
	}
	arguments := make([]any, len(inputs))
	for i, x := range inputs {
		arguments[i] = *x
	}
	exit := layerhook.Enter(l, arguments)
	for i, x := range inputs {
		*x = arguments[i].(*ops.Tensor)
	}
	var outputs []any
	func() {
		defer func() { exit(outputs) }()
		outputs = []any{forward()}
	}()
	return outputs[0].(*ops.Tensor)
}

var steps = scope.NewKey[*int]().Bookmarked(nil)

// AtStep says that layers run as part of a step of generation or sampling,
// counted from 0, until leave is called.
func AtStep(step int) (leave func()) { return steps.Enter(&step) }

// Step returns the step that was announced, if any was.
func Step() (step int, ok bool) {
	if p := steps.Get(); p != nil {
		return *p, true
	}
	return 0, false
}

var unfused = scope.NewKey[bool]().Bookmarked(nil)

// Unfuse makes fused methods such as ForwardAdd run as separate ops until restore is called, so that
// the output of each one exists and can be looked at.
func Unfuse() (restore func()) { return unfused.Enter(true) }

// Unfused reports whether the caller is inside Unfuse.
func Unfused() bool { return unfused.Get() }

// Infer runs f without gradients and in evaluation mode.
func Infer(f func()) { ops.NoGrad(func() { ops.Eval(f) }) }
