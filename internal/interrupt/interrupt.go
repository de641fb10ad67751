// Package interrupt lets long built-ins be stopped. They call [Poll] wherever it
// is safe to leave. A program that never calls [Enable] is never stopped.
package interrupt

import "kiln/internal/scope"

var polls = scope.NewKey[func()]()

// Enable has [Poll] call poll, on the calling goroutine and those that it starts,
// until disable is called. To stop the work, poll panics or calls runtime.Goexit.
func Enable(poll func()) (disable func()) { return polls.Enter(poll) }

// Poll does not return if the calling goroutine's work was asked to stop.
// Deferred calls run.
func Poll() {
	if poll := polls.Get(); poll != nil {
		poll()
	}
}
