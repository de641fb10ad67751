// Package turn lets cells and background training use a model one at a time.
//
// A session takes the turn for each cell, and a background trainer for each step. A program that never
// takes it never waits.
package turn

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"kiln/internal/scope"
)

const (
	// Grace is how long a step in the background may go on once it is asked to end.
	Grace = 500 * time.Millisecond
	// noticeAfter is how long a cell waits before it says for what.
	noticeAfter = 5 * time.Second
)

// A holder is one taking of the turn.
type holder struct {
	holds   atomic.Bool
	keepers atomic.Int32 // calls of Keep that are not done

	// A cell may end a step that keeps it waiting once this is closed, or if it is urgent.
	interrupted <-chan struct{}
	urgent      bool
	// evict is set if the holder is a step in the background. See TakeForStep.
	evict func(stop bool)
}

var (
	// A channel rather than a mutex, because it serves waiters in order.
	token   = make(chan struct{}, 1)
	current atomic.Pointer[holder]
	holders = scope.NewKey[*holder]()
)

// Take waits for the turn and returns the function that gives it back, which the
// same goroutine calls. Goroutines started meanwhile share the turn.
func Take() (release func()) { return new(holder).take() }

// TakeWithin is Take, but reports false if the turn has not come within a time.
func TakeWithin(wait time.Duration) (release func(), ok bool) {
	select {
	case token <- struct{}{}: // first, since a wait of 0 is over at once
	default:
		select {
		case token <- struct{}{}:
		case <-time.After(wait):
			return nil, false
		}
	}
	h := new(holder)
	h.noteHeld()
	return h.enter(), true
}

// TakeForCell is Take for a cell, which a step in the background must not hold up for ever. Once ctx is
// cancelled, such a step is ended and its run stopped. An urgent cell, such as one that will itself stop
// training, needs no cancellation to end the step. The run then goes on, and takes the step again later.
func TakeForCell(ctx context.Context, urgent bool) (release func()) {
	return (&holder{interrupted: ctx.Done(), urgent: urgent}).take()
}

// TakeForStep is Take for a step in the background. evict asks it to end at once, and says whether its run must stop too.
func TakeForStep(evict func(stop bool)) (release func()) { return (&holder{evict: evict}).take() }

func (h *holder) take() (release func()) {
	h.acquire()
	return h.enter()
}

// enter makes h, which has the turn, the calling goroutine's.
func (h *holder) enter() (release func()) {
	leave := holders.Enter(h)
	return func() {
		leave()
		h.holds.Store(false)
		giveBack()
	}
}

func (h *holder) acquire() {
	select {
	case token <- struct{}{}:
	default:
		if h.interrupted != nil || h.urgent {
			served := make(chan struct{})
			defer close(served)
			go h.hurry(served)
		}
		token <- struct{}{}
	}
	h.noteHeld()
}

func (h *holder) noteHeld() {
	current.Store(h)
	h.holds.Store(true)
}

func giveBack() {
	current.Store(nil)
	<-token
}

// hurry runs until h has the turn. If h is urgent or has been interrupted, it ends a step in the background that keeps the turn for longer than Grace.
func (h *holder) hurry(served <-chan struct{}) {
	tick, notice := time.NewTicker(Grace), time.After(noticeAfter)
	defer tick.Stop()
	for step, interrupted := current.Load(), h.interrupted; ; {
		select {
		case <-served:
			return
		case <-interrupted:
			step, interrupted = current.Load(), nil
			tick.Reset(Grace)
		case <-notice:
			if now := current.Load(); now != nil && now.evict != nil {
				fmt.Fprintln(os.Stderr, "waiting for a step of training in the background; an interrupt stops that run")
			}
		case <-tick.C:
			stop := interrupted == nil && h.interrupted != nil
			if now := current.Load(); now != step {
				step = now
			} else if step != nil && step.evict != nil && (stop || h.urgent) {
				step.evict(stop)
			}
		}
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

// Yield lets others have the caller's turn, if it is a cell's, while wait runs, and
// then takes it back. wait must not use tensors.
func Yield(wait func()) {
	if h := holders.Get(); h != nil && h.evict == nil && h.keepers.Load() == 0 && h.holds.Swap(false) {
		giveBack()
		defer h.acquire()
	}
	wait()
}
