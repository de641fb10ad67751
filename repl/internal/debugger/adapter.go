// Package debugger is a session's debugger as its users see it.
//
// An [Adapter] answers the Debug Adapter Protocol, with Jupyter's additions to it, and
// [Adapter.OpenLastPanic] is %debug. Stopping and stepping are the engine's: see vm.Debugger.
//
// A goroutine that has stopped keeps the turn (see package turn) if it had it, so requests that
// look at values are handed to that goroutine. While none is stopped they take the turn.
package debugger

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-dap"

	"kiln/internal/turn"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/engine/vm"
	"kiln/repl/internal/stdio"
)

// threadID names whichever goroutine has stopped. Older JupyterLabs know no other.
const threadID = 1

// turnTimeout is how long a request waits for a step of training in the background.
const turnTimeout = 2 * time.Second

// An Adapter is the debugger of one session. Calls of Handle must not overlap one another.
type Adapter struct {
	console *stdio.Console
	sources sources

	sequence   atomic.Int64 // of the latest message
	stopped    atomic.Pointer[stop]
	running    atomic.Bool  // whether a cell is under way
	cellEvents atomic.Int64 // how many times a cell has begun or ended

	mu       sync.Mutex
	engine   *engine.Engine
	debugger *vm.Debugger // nil unless a client is attached

	// Only requests use these.
	settings   settings
	references references
	panel      panel
}

// New returns an adapter that sends its events to console. Call [Adapter.Follow] before all else.
func New(console *stdio.Console) *Adapter { return &Adapter{console: console} }

// Follow makes e the engine that is debugged. Breakpoints carry over from the one before.
func (a *Adapter) Follow(e *engine.Engine) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.engine = e
	e.Attach(a.debugger)
}

func (a *Adapter) current() (*engine.Engine, *vm.Debugger) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.engine, a.debugger
}

func (a *Adapter) use(d *vm.Debugger) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.debugger = d
	a.engine.Attach(d)
}

// BeginCell is called when a cell has the turn, and end when it is over. Both cancel any stepping that is under way.
func (a *Adapter) BeginCell() (end func()) {
	cancelStep := func() {
		if _, d := a.current(); d != nil {
			d.CancelStep()
		}
	}
	cancelStep()
	a.running.Store(true)
	a.cellEvents.Add(1)
	return func() {
		cancelStep()
		a.running.Store(false)
		a.cellEvents.Add(1)
	}
}

// A stop is a goroutine that waits for the client.
type stop struct {
	jobs    chan func(*view)
	motions chan vm.Motion
	ended   chan struct{}
}

// onStop runs on the goroutine that has stopped, and serves requests until one lets it go on.
func (a *Adapter) onStop(ctx context.Context, at *vm.Stop) vm.Motion {
	s := &stop{jobs: make(chan func(*view)), motions: make(chan vm.Motion), ended: make(chan struct{})}
	a.stopped.Store(s)
	defer close(s.ended)
	defer a.sendContinued()
	defer a.stopped.Store(nil)
	e, d := a.current()
	if d == nil { // The client has just left, too early to have seen s.
		return vm.Continue
	}
	v := &view{ctx: ctx, engine: e, stop: at}
	body := dap.StoppedEventBody{Reason: string(at.Reason), ThreadId: threadID, AllThreadsStopped: true}
	if at.Reason == vm.AtPanic {
		body.Text = v.panicMessage()
		body.Description = "panic: " + body.Text
	}
	a.sendEvent("stopped", body)
	for {
		select {
		case job := <-s.jobs:
			job(v)
		case motion := <-s.motions:
			return motion
		case <-ctx.Done():
			return vm.Continue
		}
	}
}

func (a *Adapter) sendContinued() {
	a.sendEvent("continued", dap.ContinuedEventBody{ThreadId: threadID, AllThreadsContinued: true})
}

// resume lets the stopped goroutine go on, and reports whether there was one.
func (a *Adapter) resume(motion vm.Motion) bool {
	s := a.stopped.Load()
	if s == nil {
		return false
	}
	select {
	case s.motions <- motion:
		<-s.ended
	case <-s.ended:
	}
	return true
}

var errBusy = errors.New("the session is busy: pause it first")

// look calls f where it is safe to read variables and tensors. An interrupt cancels the view's context.
func (a *Adapter) look(ctx context.Context, f func(*view) error) error {
	if a.stopped.Load() != nil {
		return a.lookAtStop(ctx, f)
	}
	wait := turnTimeout
	if a.running.Load() {
		wait = 0
	}
	release, ok := turn.TakeWithin(wait)
	if !ok {
		return errBusy
	}
	defer release()
	e, _ := a.current()
	return f(&view{ctx: ctx, engine: e})
}

var errNotStopped = errors.New("nothing is stopped")

// lookAtStop is look for a request that needs frames.
func (a *Adapter) lookAtStop(ctx context.Context, f func(*view) error) error {
	s := a.stopped.Load()
	if s == nil {
		return errNotStopped
	}
	done := make(chan error, 1)
	job := func(v *view) {
		interrupted := v.ctx
		either, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(interrupted, cancel)()
		v.ctx = either
		done <- f(v)
		v.ctx = interrupted
	}
	select {
	case s.jobs <- job:
		return <-done
	case <-s.ended:
		return errNotStopped
	}
}
