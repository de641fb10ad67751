package vm

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
)

// A Debugger stops a machine's code at breakpoints, steps and panics.
//
// While one is attached, every call runs a second compilation of its function, which has a
// step before each statement (see marks.go). Code pays nothing for a debugger otherwise.
// One goroutine is stopped at a time, and the others wait at their next statement.
type Debugger struct {
	onStop func(context.Context, *Stop) Motion

	mu          sync.Mutex                          // of writers of breakpoints
	breakpoints atomic.Pointer[map[line]Breakpoint] // never changed in place
	panics      atomic.Int32                        // a PanicFilter
	pausing     atomic.Bool
	step        atomic.Pointer[step]

	// haltLock is a mutex whose wait can be interrupted. The goroutine that is stopped, or is
	// deciding whether to stop, holds it and sets halted.
	haltLock chan struct{}
	halted   atomic.Bool
}

// A Breakpoint reports whether to stop in a frame that has reached its line.
type Breakpoint func(context.Context, StackFrame) bool

type line struct {
	path   string
	number int
}

// A Stop describes a goroutine that has stopped.
type Stop struct {
	Reason Reason
	Frames []StackFrame // innermost first
	Panic  any          // what was passed to panic, if that is the reason
}

// A Reason says why a goroutine has stopped. The values are those of the Debug Adapter Protocol.
type Reason string

// The reasons.
const (
	AtBreakpoint Reason = "breakpoint"
	AfterStep    Reason = "step"
	AtPause      Reason = "pause"
	AtPanic      Reason = "exception"
)

// A Motion says how far a stopped goroutine goes on.
type Motion int

// The motions.
const (
	Continue Motion = iota
	StepIn
	StepOver
	StepOut
)

// A PanicFilter says which panics stop a goroutine.
type PanicFilter int32

// The filters. Each includes those before it.
const (
	NoPanics PanicFilter = iota
	UnrecoveredPanics
	AllPanics
)

// NewDebugger returns a debugger with no breakpoints. A goroutine that stops calls onStop, and stays
// stopped until that returns, which it must once its context is cancelled by an interrupt.
func NewDebugger(onStop func(context.Context, *Stop) Motion) *Debugger {
	d := &Debugger{onStop: onStop, haltLock: make(chan struct{}, 1)}
	d.breakpoints.Store(&map[line]Breakpoint{})
	return d
}

// SetBreakpoints replaces the breakpoints of one cell or file with those given, by line.
func (d *Debugger) SetBreakpoints(path string, byLine map[int]Breakpoint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := maps.Clone(*d.breakpoints.Load())
	maps.DeleteFunc(all, func(at line, _ Breakpoint) bool { return at.path == path })
	for number, breakpoint := range byLine {
		all[line{path, number}] = breakpoint
	}
	d.breakpoints.Store(&all)
}

// StopAtPanics chooses the panics that stop a goroutine.
func (d *Debugger) StopAtPanics(filter PanicFilter) { d.panics.Store(int32(filter)) }

// Pause stops the next goroutine that begins a statement, or polls inside a long built-in.
func (d *Debugger) Pause() { d.pausing.Store(true) }

// CancelStep turns a step that is under way into [Continue].
func (d *Debugger) CancelStep() { d.step.Store(nil) }

// Attach gives the machine a debugger, or none for nil. Code that is already running comes
// under the debugger at its next call or iteration of a loop.
func (m *Machine) Attach(d *Debugger) {
	m.debugger.Store(d)
	for _, r := range m.activeRuns() {
		r.mu.Lock()
		r.updateAlert()
		r.mu.Unlock()
	}
}

// debugger returns the debugger that may stop the run's threads, or nil.
func (r *run) debugger() *Debugger {
	if r.noDebugger {
		return nil
	}
	return r.machine.debugger.Load()
}

// halt waits until no other goroutine is stopped, and then calls f while all the others wait.
// It gives up if t is interrupted, which cancels f's context too.
func (d *Debugger) halt(t *thread, f func(context.Context)) {
	select {
	case d.haltLock <- struct{}{}:
	case <-t.signal():
		return
	}
	d.halted.Store(true)
	defer func() {
		d.halted.Store(false)
		<-d.haltLock
	}()
	if t.run.debugger() == d && !t.stopped {
		f(signalContext{context.Background(), t.signal()})
	}
}

// A signalContext is cancelled when a channel is closed.
type signalContext struct {
	context.Context
	signal <-chan struct{}
}

func (c signalContext) Done() <-chan struct{} { return c.signal }

func (c signalContext) Err() error {
	select {
	case <-c.signal:
		return context.Canceled
	default:
		return nil
	}
}

// stop keeps t, which has halted the others, stopped in the frame top until the user lets it go on.
func (d *Debugger) stop(ctx context.Context, t *thread, top *frame, reason Reason, panicValue any) {
	d.pausing.Store(false)
	d.step.Store(nil)
	if motion := d.onStop(ctx, &Stop{reason, top.stack(), panicValue}); motion != Continue {
		d.step.Store(newStep(t, top, motion))
	}
}

// stopHere stops the thread where it is, if it has a debugger and has called a user's code.
func (t *thread) stopHere(reason Reason) {
	if d := t.run.debugger(); d != nil && t.top.visible() != nil {
		d.halt(t, func(ctx context.Context) { d.stop(ctx, t, t.top, reason, nil) })
		t.leaveIfStopped()
	}
}

// breakpoint is runtime.Breakpoint.
func breakpoint() {
	if t := current(); t != nil {
		t.stopHere(AtBreakpoint)
	}
}

// stopAtPanic stops the thread, once for each panic, if the debugger's filter is at least that wide.
func (t *thread) stopAtPanic(p *panicking, filter PanicFilter) {
	d := t.run.debugger()
	if d != nil && !p.shown && PanicFilter(d.panics.Load()) >= filter && p.from.visible() != nil {
		p.shown = true
		d.halt(t, func(ctx context.Context) { d.stop(ctx, t, p.from, AtPanic, p.value) })
	}
}

// LastPanic describes the latest panic that ended one of the machine's goroutines, or returns nil.
func (m *Machine) LastPanic() *Stop {
	if p := m.lastPanic.Load(); p != nil {
		return &Stop{AtPanic, p.from.stack(), p.value}
	}
	return nil
}

// ForgetPanic lets go of the frames of the last panic, and of all that their variables hold.
func (m *Machine) ForgetPanic() { m.lastPanic.Store(nil) }

// StopAtLastPanic stops the calling thread as if it were in the frames of the last panic.
func StopAtLastPanic() {
	t := current()
	if d, p := t.run.debugger(), t.run.machine.lastPanic.Load(); d != nil && p != nil {
		d.halt(t, func(ctx context.Context) { d.onStop(ctx, &Stop{AtPanic, p.from.stack(), p.value}) })
		t.leaveIfStopped()
	}
}
