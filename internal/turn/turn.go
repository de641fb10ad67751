// Package turn lets cells and background work share tensors one at a time, and
// lets whoever has the turn be stopped.
//
// A session takes the turn for each cell, and a background trainer for each
// step. Long built-ins call [Poll] wherever it is safe to leave. A program that
// never calls [Take] is never stopped and never waits.
package turn

import "sync/atomic"

type holder struct{ poll func() }

var (
	// A channel rather than a mutex, because it serves waiters in order.
	token   = make(chan struct{}, 1)
	current atomic.Pointer[holder]
	keepers atomic.Int32
)

// Take waits for the turn and returns the function that gives it back. Until
// then [Poll] calls poll, which may be nil. To stop the work, poll panics or
// calls runtime.Goexit.
func Take(poll func()) (release func()) {
	token <- struct{}{}
	current.Store(&holder{poll})
	return func() {
		current.Store(nil)
		<-token
	}
}

// Poll does not return if the work that has the turn was asked to stop.
// Deferred calls run.
func Poll() {
	if h := current.Load(); h != nil && h.poll != nil {
		h.poll()
	}
}

// Keep stops [Yield] from giving the turn away until done is called, for work
// that has changed what others would find, such as a model's weights.
func Keep() (done func()) {
	keepers.Add(1)
	return func() { keepers.Add(-1) }
}

// Yield lets others have the turn while wait runs, and then takes it back.
// Only the work that has the turn calls it, and wait must not use tensors.
func Yield(wait func()) {
	if keepers.Load() > 0 {
		wait()
		return
	}
	if h := current.Swap(nil); h != nil {
		<-token
		defer func() {
			token <- struct{}{}
			current.Store(h)
		}()
	}
	wait()
}
