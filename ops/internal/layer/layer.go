// Package layer holds what built-in layers and models share: how they announce
// a Forward call and a step, and whether they must run unfused.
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

// Unfuse makes layers run their plain twins until restore is called, so that
// the output of each one exists and can be looked at.
func Unfuse() (restore func()) { return unfused.Enter(true) }

// Unfused reports whether layers must run their plain twins.
func Unfused() bool { return unfused.Get() }

// Temps collects temporaries, to discard them together:
//
//	var tmp layer.Temps
//	defer tmp.Discard()
//	return tmp.Keep(x.Scale(2)).Add(y)
type Temps struct{ kept []*ops.Tensor }

// Keep adds t, which may be nil, and returns it.
func (s *Temps) Keep(t *ops.Tensor) *ops.Tensor {
	s.kept = append(s.kept, t)
	return t
}

// Discard gives up all that was kept.
func (s *Temps) Discard() {
	ops.Discard(s.kept...)
	s.kept = nil
}

// Replace discards *h, which the caller owns, and stores next there.
func Replace(h **ops.Tensor, next *ops.Tensor) {
	ops.Discard(*h)
	*h = next
}

// Infer runs f without gradients and in evaluation mode.
func Infer(f func()) { ops.NoGrad(func() { ops.Eval(f) }) }
