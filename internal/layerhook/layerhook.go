// Package layerhook is the one place where layers announce that their Forward
// begins and ends. Built-in layers call [Enter] themselves, and the interpreter
// adds the call to Forward methods declared in cells. Summaries, recordings and
// profiles listen with [Install].
package layerhook

import "kiln/internal/scope"

// A Hook is told that layer is about to run. It returns the function that
// receives the outputs; after a panic that gets zero values or none.
type Hook func(layer any) (exit func(outputs ...any))

var installed = scope.NewKey[Hook]()

// Install makes hook the listener of the calling goroutine, and of those that it
// starts, until restore is called.
func Install(hook Hook) (restore func()) { return installed.Enter(hook) }

// Active reports whether anything listens.
func Active() bool { return installed.Get() != nil }

// Enter announces a Forward call. The caller must call exit, even on a panic.
func Enter(layer any) (exit func(outputs ...any)) {
	if hook := installed.Get(); hook != nil {
		return hook(layer)
	}
	return func(...any) {}
}
