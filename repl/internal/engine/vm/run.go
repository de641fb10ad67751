package vm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"kiln/repl/internal/engine/fault"
)

const (
	// grace is how long deferred calls may loop or block after an interrupt.
	grace = time.Second
	// patience is the time between looks at a goroutine that has not stopped.
	patience = 30 * time.Millisecond
)

// A run is one execution of a cell, with the goroutines that it starts.
type run struct {
	ctx                context.Context
	stderr             io.Writer // nil for the process's
	stopped, graceOver chan struct{}
	deferring          atomic.Bool // the cell's own goroutine is within its grace
	abandoned          atomic.Bool // Execute returned while that goroutine was blocked

	mu       sync.Mutex
	live     int          // goroutines
	cause    *fault.Error // of the stop
	finished bool
}

// stopping counts the goroutines of stopped runs. While it is zero, polling is one load.
var stopping atomic.Int64

// strays is the run, never stopped, of goroutines that compiled code started.
var strays = &run{ctx: context.Background(), finished: true}

// Execute calls f in a new goroutine and returns why it failed, or nil.
// Cancelling ctx stops f and the goroutines that it started; once Execute has
// returned they go on. Their failures are written to stderr.
func Execute(ctx context.Context, stderr io.Writer, f func()) *fault.Error {
	r := &run{ctx: ctx, stderr: stderr, stopped: make(chan struct{}), graceOver: make(chan struct{}), live: 1}
	if ctx.Err() != nil {
		return fault.Interrupted()
	}
	done, heading := make(chan *fault.Error, 1), make(chan []byte, 1)
	go r.main(func() {
		current().own = true
		heading <- goroutineHeading()
		f()
	}, func(err *fault.Error) { done <- err })
	var err *fault.Error
	select {
	case err = <-done:
	case <-r.stopped:
		err = r.await(done, <-heading)
	case <-ctx.Done():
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

// stop tells the run's goroutines to leave. It reports false if it is too late.
func (r *run) stop(cause *fault.Error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause == nil && !r.finished {
		r.cause = cause
		stopping.Add(int64(r.live))
		close(r.stopped)
		time.AfterFunc(grace, func() { close(r.graceOver) })
	}
	return !r.finished
}

func (r *run) retain()  { r.count(1) }
func (r *run) release() { r.count(-1) }

func (r *run) count(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live += change; r.cause != nil {
		stopping.Add(int64(change))
	}
}

// alone reports whether the run is under way with just one goroutine.
func (r *run) alone() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.live == 1 && !r.finished
}

// report tells the user why a goroutine other than the cell's own failed.
func (r *run) report(err *fault.Error) {
	if err == nil || err.Kind == fault.Interrupt || err.Kind == fault.Exit && r.stop(err) {
		return
	}
	stderr := r.stderr
	if stderr == nil {
		stderr = os.Stderr
	}
	fmt.Fprintf(stderr, "a goroutine failed: %s\n", err.Report())
}

// await waits for the goroutine of a stopped run. If that is blocked in a call
// that nothing can interrupt, such as a read from the network, it is left
// there, to end when the call returns.
func (r *run) await(done <-chan *fault.Error, heading []byte) *fault.Error {
	ticker := time.NewTicker(patience)
	defer ticker.Stop()
	for start, looks := time.Now(), 0; looks < 2; {
		select {
		case err := <-done:
			r.settle()
			return err
		case <-ticker.C:
		}
		if looks++; r.deferring.Load() && time.Since(start) < grace || !blockedOutsideKiln(heading) {
			looks = 0
		}
	}
	r.abandoned.Store(true)
	return &fault.Error{Kind: fault.Interrupt, Message: "interrupted in a call that cannot be cut short; deferred calls will run when it returns"}
}

// settle gives the other goroutines of a stopped run a moment to run their deferred calls.
func (r *run) settle() {
	for start := time.Now(); time.Since(start) < 2*patience; time.Sleep(time.Millisecond) {
		r.mu.Lock()
		live := r.live
		r.mu.Unlock()
		if live == 0 {
			return
		}
	}
}

// goroutineHeading returns how the calling goroutine's entry in a stack dump begins.
func goroutineHeading() []byte {
	dump := make([]byte, 32)
	runtime.Stack(dump, false)
	return dump[:bytes.IndexByte(dump, '[')+1]
}

// blockedOutsideKiln reports whether a goroutine is waiting, in a call from
// interpreted code that has not entered kiln's packages. Those poll when it is safe to.
func blockedOutsideKiln(heading []byte) bool {
	dump := make([]byte, 1<<20)
	_, entry, _ := bytes.Cut(dump[:runtime.Stack(dump, true)], append([]byte("\n"), heading...))
	entry, _, _ = bytes.Cut(entry, []byte("\n\n"))
	callee, _, called := bytes.Cut(entry, []byte("\nreflect.Value.call("))
	waiting := false
	for _, state := range []string{"IO wait", "syscall", "chan ", "select", "sleep", "sync.", "semacquire"} {
		waiting = waiting || bytes.HasPrefix(entry, []byte(state))
	}
	return called && waiting && !bytes.Contains(callee, []byte("\nkiln/"))
}
