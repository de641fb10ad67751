package train

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"sync"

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
	defer ops.SetModes(ops.CurrentModes())
	ops.SetModes(r.modes)
	return t.complete(r)
}

// adopt takes the current run away from its goroutine, between two steps.
func (t *Trainer) adopt() *run {
	const op, misuse = "Trainer.Wait", "cannot wait for a run from inside it; a callback can call Stop"
	if inBackground() {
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

// inBackground reports whether the caller is part of a run in the background,
// which would wait for itself for ever.
func inBackground() bool {
	loop := runtime.FuncForPC(reflect.ValueOf((*Trainer).runInBackground).Pointer())
	callers := make([]uintptr, 4096)
	for frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)]); ; {
		frame, more := frames.Next()
		if found := frame.Function == loop.Name(); found || !more {
			return found
		}
	}
}

func (t *Trainer) runInBackground(r *run) {
	for t.takeTurn(r) {
	}
}

func (t *Trainer) takeTurn(r *run) (more bool) {
	defer turn.Take(nil)()
	t.stepping.Lock()
	defer t.stepping.Unlock()
	if !r.background {
		return false
	}
	outer := ops.CurrentModes()
	ops.SetModes(r.modes)
	defer func() {
		r.modes = ops.CurrentModes()
		ops.SetModes(outer)
	}()
	defer t.reportFailure(r) // of an observer that is told of the end
	defer func() {
		if !more {
			t.end(r)
		}
	}()
	defer t.reportFailure(r)
	return t.proceed(r)
}

func (t *Trainer) reportFailure(r *run) {
	if failure := recover(); failure != nil {
		r.stopped = fmt.Sprint("of an error: ", failure)
		fmt.Fprintf(os.Stderr, "training in the background stopped after step %d: %v\n", t.steps, failure)
	}
}
