// Package turn lets cells and background training use a model one at a time.
//
// A session takes the turn for each cell, and a background trainer for each
// step. A program that never calls [Take] never waits.
package turn

import (
	"sync/atomic"

	"kiln/internal/scope"
)

// A holder is one taking of the turn.
type holder struct {
	holds   atomic.Bool
	keepers atomic.Int32
}

var (
	// A channel rather than a mutex, because it serves waiters in order.
	token   = make(chan struct{}, 1)
	holders = scope.NewKey[*holder]()
)

// Take waits for the turn and returns the function that gives it back, which the
// same goroutine calls. Goroutines started meanwhile share the turn.
func Take() (release func()) {
	token <- struct{}{}
	h := new(holder)
	h.holds.Store(true)
	leave := holders.Enter(h)
	return func() {
		leave()
		h.holds.Store(false)
		<-token
	}
}

// Keep stops [Yield] from giving the caller's turn away until done is called, for
// work that has changed what others would find, such as a model's weights.
func Keep() (done func()) {
	h := holders.Get()
	if h == nil {
		return func() {}
	}
	h.keepers.Add(1)
	return func() { h.keepers.Add(-1) }
}

// Yield lets others have the caller's turn, if it has one, while wait runs, and
// then takes it back. wait must not use tensors.
func Yield(wait func()) {
	if h := holders.Get(); h != nil && h.keepers.Load() == 0 && h.holds.Swap(false) {
		<-token
		defer func() {
			token <- struct{}{}
			h.holds.Store(true)
		}()
	}
	wait()
}
