package vm

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"kiln/internal/interrupt"
	"kiln/internal/scope"
	"kiln/repl/internal/engine/fault"
)

const (
	// deferredTimeout is how long deferred calls may loop or block after an interrupt.
	deferredTimeout = time.Second
	// callbackTimeout is how long a callback may go on after an interrupt. The compiled
	// code that waits for it fares better if it returns, as most do at once.
	callbackTimeout = 250 * time.Millisecond
	// checkInterval is how often [run.await] checks on a main thread that has not stopped.
	checkInterval = 30 * time.Millisecond
)

// A run is one execution of a cell, with the goroutines that it starts.
type run struct {
	machine    *Machine
	ctx        context.Context
	yieldsTurn bool // while the main thread waits, background training may run; see package turn
	noDebugger bool // the debugger never stops its threads

	alert atomic.Bool // its threads must call attend at every poll
	// These are closed when the run is stopped, and after the two timeouts.
	stopped, callbacksOverdue, deferredOverdue chan struct{}

	deferring atomic.Bool // the main thread is running its deferred calls after the stop
	abandoned atomic.Bool // execute returned while the main thread was blocked

	mu       sync.Mutex
	threads  [roles]int   // how many are alive
	cause    *fault.Error // of the stop
	finished bool         // execute has returned
}

// runs holds the run that a goroutine was started in, even if compiled code started it.
var runs = scope.NewKey[*run]()

func (m *Machine) newRun(ctx context.Context) *run {
	return &run{machine: m, ctx: ctx, stopped: make(chan struct{}), callbacksOverdue: make(chan struct{}), deferredOverdue: make(chan struct{})}
}

// execute calls f as the run's main thread, and waits until it has ended or is abandoned.
func (r *run) execute(f func()) *fault.Error {
	if r.ctx.Err() != nil {
		return fault.Interrupted()
	}
	done, heading := make(chan *fault.Error, 1), make(chan []byte, 1)
	go r.newThread(mainThread).main(func() {
		heading <- goroutineHeading()
		interrupt.Enable(Poll)
		interrupt.Delegate(r.machine.runForCompiled)
		runs.Enter(r)
		f()
	}, func(err *fault.Error) { done <- err })
	var err *fault.Error
	select {
	case err = <-done:
	case <-r.stopped:
		err = r.await(done, <-heading)
	case <-r.ctx.Done():
		r.stop(fault.Interrupted())
		err = r.await(done, <-heading)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	if r.cause != nil && (err == nil || r.cause.Kind == fault.Exit) {
		return r.cause
	}
	return err
}

// stop tells the run's threads to leave. It reports false if the run has finished, so that they go on.
func (r *run) stop(cause *fault.Error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished {
		r.stopLocked(cause)
	}
	return !r.finished
}

func (r *run) stopLocked(cause *fault.Error) {
	if r.cause == nil {
		r.cause = cause
		close(r.stopped)
		r.updateAlert()
		time.AfterFunc(callbackTimeout, func() { close(r.callbacksOverdue) })
		time.AfterFunc(deferredTimeout, func() { close(r.deferredOverdue) })
	}
}

// updateAlert is called, under the lock, when the run is stopped or its debugger may have changed.
func (r *run) updateAlert() { r.alert.Store(r.cause != nil || r.debugger() != nil) }

// count notes that a thread has begun or ended.
func (r *run) count(role role, change int) {
	liveThreads.Add(int64(change))
	r.mu.Lock()
	defer r.mu.Unlock()
	wasIdle := r.threads == [roles]int{}
	r.threads[role] += change
	if isIdle := r.threads == [roles]int{}; wasIdle != isIdle && r.machine.setActive(r, wasIdle) && wasIdle {
		r.stopLocked(fault.Interrupted())
	}
	r.updateAlert()
}

// alone reports whether the run is under way and has started no goroutine that is still alive.
func (r *run) alone() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.threads[startedThread] == 0 && !r.finished
}

// runForCallback returns the run that a call belongs to when compiled code makes it on a goroutine of its own.
func runForCallback() *run {
	r := runs.Get()
	if r == nil {
		return outside.leftovers
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// The caller, such as an HTTP server, has outlived an interrupted cell. Its later callbacks must not count as interrupted.
	if r.cause != nil && r.finished {
		return r.machine.leftovers
	}
	return r
}

type failureHandler struct{}

// OnGoroutineFailure returns a context for runs whose goroutines tell handle if they panic, or call os.Exit after the run has finished.
func OnGoroutineFailure(ctx context.Context, handle func(error)) context.Context {
	return context.WithValue(ctx, failureHandler{}, handle)
}

// report tells the user why a thread other than the main one failed.
func (r *run) report(err *fault.Error) {
	if err == nil || err.Kind == fault.Interrupt || err.Kind == fault.Exit && r.stop(err) {
		return
	}
	if handle, ok := r.ctx.Value(failureHandler{}).(func(error)); ok {
		if handle(err); err.Kind == fault.Exit {
			return
		}
	}
	fmt.Fprintf(r.machine.errorOutput(), "a goroutine failed: %s\n", err.Report())
}

// await waits for the main thread of a stopped run. If that is blocked in a call
// that nothing can interrupt, such as a read from the network, it is left
// there, to end when the call returns.
func (r *run) await(done <-chan *fault.Error, heading []byte) *fault.Error {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	// It must be found blocked twice in a row, and not while its deferred calls still have time.
	for start, timesBlocked := time.Now(), 0; timesBlocked < 2; {
		select {
		case err := <-done:
			awaitEnd(r)
			return err
		case <-ticker.C:
		}
		if timesBlocked++; r.deferring.Load() && time.Since(start) < deferredTimeout || !blockedOutsideKiln(heading) {
			timesBlocked = 0
		}
	}
	r.abandoned.Store(true)
	return &fault.Error{Kind: fault.Interrupt, Message: "interrupted in a call that cannot be cut short; deferred calls will run when it returns"}
}

// awaitEnd gives the goroutines of stopped runs a moment to run their deferred calls.
func awaitEnd(stopped ...*run) {
	busy := func(r *run) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.threads[mainThread]+r.threads[startedThread] > 0
	}
	for start := time.Now(); slices.ContainsFunc(stopped, busy) && time.Since(start) < 2*checkInterval; {
		time.Sleep(time.Millisecond)
	}
}

// goroutineHeading returns how the calling goroutine's entry in a stack dump begins.
func goroutineHeading() []byte {
	dump := make([]byte, 32)
	runtime.Stack(dump, false)
	return dump[:bytes.IndexByte(dump, '[')+1]
}

// blockedOutsideKiln reports whether a goroutine is waiting in a call from interpreted code that has not
// entered kiln's packages. A call of those is never abandoned, since they check for an interrupt where it is safe to stop.
func blockedOutsideKiln(heading []byte) bool {
	const perGoroutine = 4 << 10
	dump := make([]byte, 1<<20+perGoroutine*runtime.NumGoroutine())
	_, entry, _ := bytes.Cut(dump[:runtime.Stack(dump, true)], append([]byte("\n"), heading...))
	entry, _, _ = bytes.Cut(entry, []byte("\n\n"))
	callee, _, byYaegi := bytes.Cut(entry, []byte("\nreflect.Value.call("))
	callee, _, byClosures := bytes.Cut(callee, []byte("\nkiln/repl/internal/engine/abi."))
	waiting := false
	for _, state := range []string{"IO wait", "syscall", "chan ", "select", "sleep", "sync.", "semacquire"} {
		waiting = waiting || bytes.HasPrefix(entry, []byte(state))
	}
	return (byYaegi || byClosures) && waiting && !bytes.Contains(callee, []byte("\nkiln/"))
}
