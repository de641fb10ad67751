// Package layerhook is the one place where layers announce that their Forward
// begins and ends. Built-in layers call [Enter] themselves, and the interpreter
// adds the call to Forward methods declared in cells. Summaries, recordings,
// profiles and interventions listen with [Install].
package layerhook

import "kiln/internal/scope"

// A Hook is told that layer is about to run on inputs, the arguments of its
// Forward. It returns the function that receives the outputs, which are nil after
// a panic. Either may replace a tensor in its slice with another tensor, and the
// layer must go on with that one. Either may panic.
type Hook func(layer any, inputs []any) (exit func(outputs []any))

var installed = scope.NewKey[Hook]().Bookmarked(nil)

// Attention holds the function that runs in place of each attention op, or nil.
// Its type is func(q, k, v *ops.Tensor, o ops.AttentionOptions) *ops.Tensor, which
// cannot be named here because ops imports this package.
var Attention = scope.NewKey[any]().Bookmarked(nil)

// Install makes hook the listener of the calling goroutine, and of those that it
// starts, until restore is called.
func Install(hook Hook) (restore func()) { return installed.Enter(hook) }

// Active reports whether anything listens.
func Active() bool { return installed.Get() != nil }

// Enter announces a Forward call. The caller must call exit on the same
// goroutine, even on a panic.
func Enter(layer any, inputs []any) (exit func(outputs []any)) {
	if hook := installed.Get(); hook != nil {
		return hook(layer, inputs)
	}
	return func([]any) {}
}
