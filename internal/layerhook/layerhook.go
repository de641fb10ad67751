// Package layerhook is the one place where layers announce that their Forward
// begins and ends. Built-in layers call [Enter] themselves, and the interpreter
// adds the call to Forward methods declared in cells. Summaries, recordings and
// profiles listen with [Install].
package layerhook

import "sync/atomic"

// A Hook is told that layer is about to run. It returns the function that
// receives the outputs; after a panic that gets zero values or none.
type Hook func(layer any) (exit func(outputs ...any))

var installed atomic.Pointer[Hook]

// Install makes hook the listener until restore is called.
func Install(hook Hook) (restore func()) {
	previous := installed.Swap(&hook)
	return func() { installed.Store(previous) }
}

// Active reports whether anything listens.
func Active() bool { return installed.Load() != nil }

// Enter announces a Forward call. The caller must call exit, even on a panic.
func Enter(layer any) (exit func(outputs ...any)) {
	if hook := installed.Load(); hook != nil {
		return (*hook)(layer)
	}
	return func(...any) {}
}
