package train

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"kiln/internal/interrupt"
	"kiln/internal/ranks"
	"kiln/internal/scope"
	"kiln/internal/turn"
	"kiln/ops"
)

// Start takes n more steps in the background, at the present precision, and
// returns at once. Cells run between its steps, and training pauses while one
// computes. An error ends the run, and is reported on stderr and by Wait.
//
// A step that blocks or loops is cut short and taken back half a second after Stop, or after
// an interrupt of the cell that it keeps waiting.
//
// A program that is not a kiln session must not use the model until Wait returns.
func (t *Trainer) Start(n int) {
	r := t.begin("Trainer.Start", n)
	r.background, r.modes = true, ops.CurrentModes()
	for other := range started.Range {
		if other := other.(*run); !other.stopping() {
			fmt.Fprintln(log.Writer(), "another trainer is still running in the background; train.StopAll() stops them all")
			break
		}
	}
	started.Store(r, nil)
	go func() {
		for t.takeTurn(r) {
			if r.gaveWay { // For a random time, or two trainers could give way to each other for ever.
				time.Sleep(rand.N(2 * time.Millisecond))
			}
		}
	}()
}

// started has a key for each *run that is in the background.
var started sync.Map

// StopAll stops every trainer that is running in the background.
func StopAll() {
	for r := range started.Range {
		r.(*run).askToStop(stopWasCalled)
	}
}

// Wait returns when the run in the background, if any, has ended, with the
// report on its last step. Interrupting Wait ends the run.
func (t *Trainer) Wait() Report {
	r := t.adopt()
	if r == nil {
		return t.lastReport()
	}
	// The calling cell has the turn, so the remaining steps run under that turn and do not wait for one of their own.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for t.guardedStep(r) {
		}
	}()
	defer func() {
		r.evict(true)
		<-ended
	}()
	interrupt.Await(ended)
	if misuse, ok := errors.AsType[*ops.Error](r.failure); ok {
		panic(misuse)
	} else if r.failure != nil {
		panic(r.failure)
	}
	return t.lastReport()
}

// adopt takes the current run away from its goroutine, between two steps.
func (t *Trainer) adopt() *run {
	const op, misuse = "Trainer.Wait", "cannot wait for a run from inside it; a callback can call Stop"
	if own := ownRun.Get(); own != nil && own.stepping.Load() {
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

// ownRun is set for the code that a run in the background calls.
var ownRun = scope.NewKey[*run]()

func (t *Trainer) takeTurn(r *run) (more bool) {
	asked := time.Now()
	// If another goroutine is using the model, as a sampler does, wait for it before taking the turn, so that cells can run meanwhile.
	// Interrupts of cells do not apply to this wait.
	disable := interrupt.Enable(func() {})
	t.claim()()
	disable()
	defer turn.TakeForStep(r.evict)()
	t.stepping.Lock()
	defer t.stepping.Unlock()
	if !r.background {
		return false
	}
	r.clock.exclude(asked)
	return t.guardedStep(r)
}

// guardedStep takes a step of a run in the background, or ends the run and says why.
func (t *Trainer) guardedStep(r *run) bool {
	more, before := false, t.Steps()
	err := r.guard(func() { more = t.proceed(r) })
	switch {
	case err == nil && more:
		return true
	case err == nil:
	case !errors.Is(err, context.Canceled):
		r.stopped, r.failure = fmt.Sprint("of an error: ", describe(err)), err
	case r.stopping():
		r.stopped = *r.stop.Load()
	case t.team.group != nil: // The other ranks cannot take this step again.
		r.stopped = "a step was cut short, to let a cell run"
	default:
		if t.Steps() > before {
			fmt.Fprintf(log.Writer(), "the validation or a callback after step %d was cut short, to let a cell run\n", t.Steps())
		}
		return true
	}
	if g := t.team.group; g != nil {
		failure := ""
		if err != nil {
			failure = err.Error()
		}
		if _, theirs := g.End(ranks.EndOfRun, failure); theirs != nil {
			r.stopped, r.failure, err = fmt.Sprint("of an error: ", theirs), theirs, theirs
		}
	}
	_, last := t.end(r)
	if r.stopped != "" && (err != nil || !r.stopping()) && (r.background || r.failure == nil) {
		fmt.Fprintf(log.Writer(), "training in the background stopped after step %d, because %s\n", t.Steps(), r.stopped)
	}
	if err := r.guard(func() { t.notify(last) }); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(log.Writer(), "a callback failed at the end of training in the background:", describe(err))
	}
	return false
}

// describe includes the cells and lines that led to a panic, where a session knows them.
func describe(err error) string {
	if traced, ok := errors.AsType[interface {
		error
		Report() string
	}](err); ok {
		return traced.Report()
	}
	return err.Error()
}

// guard runs f in the run's own modes, in such a way that evict can end it.
func (r *run) guard(f func()) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r.cancel.Store(&cancel)
	r.stepping.Store(true)
	defer r.stepping.Store(false)
	defer ownRun.Enter(r)()
	return interrupt.Run(ctx, func() {
		ops.WithModes(r.modes, func() {
			defer func() { r.modes = ops.CurrentModes() }()
			f()
		})
	})
}

// evict cuts short the step under way in the background, which is then taken back. If stop is set, the run ends too.
func (r *run) evict(stop bool) {
	if stop {
		r.askToStop("it was interrupted")
	}
	if cancel := r.cancel.Load(); cancel != nil {
		(*cancel)()
	}
}

// askToStop ends the run after its present step. A step in the background that has not ended
// within turn.Grace is cut short, unless it is that step which asks.
func (r *run) askToStop(reason string) {
	r.stop.CompareAndSwap(nil, &reason)
	if cancel := r.cancel.Load(); cancel != nil && ownRun.Get() != r {
		time.AfterFunc(turn.Grace, *cancel)
	}
}
