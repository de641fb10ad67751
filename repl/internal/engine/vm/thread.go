package vm

import (
	"fmt"
	"runtime"
	"sync"

	"kiln/internal/turn"
	"kiln/repl/internal/engine/fault"
)

// A thread is the state of a goroutine that runs interpreted code. Only that goroutine uses it.
type thread struct {
	run      *run
	own      bool // the cell's own goroutine, not one that it started
	top      *frame
	maxStack int
	panic    *panicking // on its way from one frame to the next

	failure      *fault.Error // why the goroutine is leaving
	stopped      bool         // it has seen that its run was stopped
	skipDeferred bool
}

// goroutine identifies the calling goroutine among those alive.
func goroutine() uintptr

// stackInUse returns how many bytes of the calling goroutine's stack are in use.
func stackInUse() int

// maxStack leaves room for compiled code and deferred calls in Go's largest stack, of 512 MiB.
const maxStack = 480 << 20

var threads sync.Map // of goroutine() to *thread

// current returns the calling goroutine's thread, or nil.
func current() *thread {
	t, _ := threads.Load(goroutine())
	found, _ := t.(*thread)
	return found
}

func (r *run) enter() *thread {
	t := &thread{run: r, maxStack: maxStack}
	threads.Store(goroutine(), t)
	return t
}

// leaveStray ends a call from a goroutine that compiled code started. A panic
// is that code's to recover.
func (t *thread) leaveStray() {
	threads.Delete(goroutine())
	if t.failure != nil {
		t.run.report(t.failure)
	}
}

// main calls f as the whole of the calling goroutine, and tells done why it failed, or nil.
func (r *run) main(f func(), done func(*fault.Error)) {
	t := r.enter()
	defer func() {
		threads.Delete(goroutine())
		done(t.failure)
		r.release()
	}()
	defer func() {
		if value := recover(); value != nil && t.failure == nil {
			err := t.trackPanic(value, nil).from.locate(&fault.Error{Kind: fault.Panic, Value: value})
			err.Message = fmt.Sprint(value) // which may call a cell's method, and fail there
			t.failure = err
		}
	}()
	f()
}

// Go is the go statement.
func Go(f func()) {
	r := currentRun()
	r.retain()
	go r.main(f, r.report)
}

// adopted returns the body for a goroutine that compiled code may start, which calls f as part of the caller's run.
func adopted(f func()) func() {
	r := currentRun()
	return func() {
		r.retain()
		r.main(f, r.report)
	}
}

func currentRun() *run {
	if t := current(); t != nil {
		return t.run
	}
	return strays
}

// idle calls wait, which blocks. If nothing else of the cell is running, training in the background goes on meanwhile.
func (t *thread) idle(wait func()) {
	if t.own && !t.stopped && t.run.alone() {
		turn.Yield(wait)
	} else {
		wait()
	}
}

// fail ends the goroutine. Deferred calls run, and nothing can recover.
func (t *thread) fail(err *fault.Error) {
	if t.failure == nil {
		t.failure = t.top.locate(err)
	}
	runtime.Goexit()
}

func (t *thread) overflow() {
	const headroom = 16 << 20 // for deferred calls, unless they too are endless
	t.skipDeferred = t.maxStack > maxStack
	t.maxStack = maxStack + headroom
	t.fail(&fault.Error{Kind: fault.Panic, Message: "stack overflow: the recursion is endless or too deep"})
}

// Poll does not return if the calling goroutine's cell was interrupted.
func Poll() {
	if stopping.Load() != 0 {
		if t := current(); t != nil {
			t.poll()
		}
	}
}

func (t *thread) poll() {
	if stopping.Load() == 0 {
		return
	}
	select {
	case <-t.signal():
		t.stop()
	default:
	}
}

// signal returns the channel that is closed when t must leave what it is doing.
func (t *thread) signal() <-chan struct{} {
	if t.stopped {
		return t.run.graceOver
	}
	return t.run.stopped
}

func (t *thread) stop() {
	if t.stopped = true; t.own {
		t.run.deferring.Store(true)
	}
	t.fail(fault.Interrupted())
}

// AfterInput is Poll for after a read, which an interrupt may have ended before the run itself has heard of it.
func AfterInput() {
	t := current()
	if t.run.ctx.Err() != nil {
		t.run.stop(fault.Interrupted())
	}
	t.poll()
}

func resume() {
	if stopping.Load() != 0 {
		if t := current(); t.own && !t.stopped && t.run.abandoned.Load() {
			t.stop()
		}
	}
}
