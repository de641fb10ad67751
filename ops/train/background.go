package train

import (
	"fmt"
	"os"
	"sync"

	"kiln/internal/scope"
	"kiln/internal/turn"
	"kiln/ops"
)

// Start takes n more steps in the background, at the present precision, and
// returns at once. Cells run between its steps, and training pauses while one
// computes. An error ends the run, and is reported on stderr and by Wait.
//
// A program that is not a kiln session must not use tensors until Wait returns.
func (t *Trainer) Start(n int) {
	r := t.begin("Trainer.Start", n)
	r.background, r.modes = true, ops.CurrentModes()
	for other := range started.Range {
		if other := other.(*run); !other.stop.Load() {
			fmt.Fprintln(os.Stderr, "another trainer is still running in the background; train.StopAll() stops them all")
			break
		}
	}
	started.Store(r, nil)
	go t.runInBackground(r)
}

// started has a key for each *run that is in the background.
var started sync.Map

// StopAll stops every trainer that is running in the background, such as one
// whose variable a cell has since overwritten.
func StopAll() {
	for r := range started.Range {
		r.(*run).stop.Store(true)
	}
}

// Wait returns when the run in the background, if any, has ended, with the
// report on its last step. Interrupting Wait ends the run.
func (t *Trainer) Wait() Report {
	r := t.adopt()
	if r == nil {
		return t.last
	}
	// The caller has the turn, so it takes the remaining steps itself.
	r.inOwnModes(func() { t.complete(r) })
	return t.last
}

// adopt takes the current run away from its goroutine, between two steps.
func (t *Trainer) adopt() *run {
	const op, misuse = "Trainer.Wait", "cannot wait for a run from inside it; a callback can call Stop"
	if inBackground.Get() {
		panic(ops.Errorf(op, misuse))
	}
	t.stepping.Lock()
	defer t.stepping.Unlock()
	r := t.current.Load()
	if r != nil {
		if !r.background {
			panic(ops.Errorf(op, misuse))
		}
		r.background = false
	}
	return r
}

// inBackground is true for code that a run in the background calls, which would wait for itself for ever.
var inBackground = scope.NewKey[bool]()

func (t *Trainer) runInBackground(r *run) {
	defer inBackground.Enter(true)()
	for t.takeTurn(r) {
	}
}

// inOwnModes runs f in the modes that a run in the background began with, and goes on with its random stream.
func (r *run) inOwnModes(f func()) {
	ops.WithModes(r.modes, func() {
		defer func() { r.modes = ops.CurrentModes() }()
		f()
	})
}

func (t *Trainer) takeTurn(r *run) (more bool) {
	defer turn.Take()()
	t.stepping.Lock()
	defer t.stepping.Unlock()
	if !r.background {
		return false
	}
	r.inOwnModes(func() {
		defer t.reportFailure(r) // of an observer that is told of the end
		defer func() {
			if !more {
				t.end(r)
			}
		}()
		defer t.reportFailure(r)
		more = t.proceed(r)
	})
	return more
}

func (t *Trainer) reportFailure(r *run) {
	if failure := recover(); failure != nil {
		r.stopped = fmt.Sprint("of an error: ", failure)
		fmt.Fprintf(os.Stderr, "training in the background stopped after step %d: %v\n", t.steps, failure)
	}
}
