package vm

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"kiln/internal/scope"
	"kiln/internal/turn"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/fault"
)

// A role says how a goroutine came to run interpreted code.
type role int

const (
	mainThread     role = iota // it runs the cell's statements
	startedThread              // a go statement or a timer started it
	callbackThread             // compiled code started it, and is calling a cell's function
	roles
)

// A thread is the state of a goroutine that runs interpreted code. Only that goroutine uses it.
type thread struct {
	closures.Poller // first, so that a frame finds its thread
	run             *run
	role            role
	goroutine       uintptr
	top             *frame
	maxStack        int
	panic           *panicking // on its way from one frame to the next

	// The thread looks at the clock once in pollsPerLook polls; see [thread.share].
	pollsPerLook int
	lastLook     time.Duration

	spare [spareSlots]*frame // lists of frames to use again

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

var (
	threads     sync.Map // of goroutine() to *thread
	liveThreads atomic.Int64
	// recentThreads spares most calls of current a look-up in threads.
	recentThreads [1 << 10]atomic.Pointer[thread]
)

func recentSlot(g uintptr) *atomic.Pointer[thread] {
	return &recentThreads[g>>8%uintptr(len(recentThreads))]
}

func recentThread(g uintptr) *thread {
	if t := recentSlot(g).Load(); t != nil && t.goroutine == g {
		return t
	}
	return nil
}

// current returns the calling goroutine's thread, or nil.
func current() *thread {
	g := goroutine()
	if t := recentThread(g); t != nil {
		return t
	}
	found, _ := threads.Load(g)
	t, _ := found.(*thread)
	if t != nil {
		recentSlot(g).Store(t)
	}
	return t
}

func (r *run) newThread(role role) *thread {
	r.count(role, 1)
	return &thread{Poller: closures.Poller{Alert: &r.alert}, run: r, role: role, maxStack: maxStack}
}

// enter makes t the calling goroutine's thread.
func (t *thread) enter() {
	t.goroutine = goroutine()
	threads.Store(t.goroutine, t)
}

func (t *thread) leave() {
	threads.Delete(t.goroutine)
	recentSlot(t.goroutine).CompareAndSwap(t, nil)
}

// enterCallback begins a call from a goroutine that compiled code started.
func enterCallback() *thread {
	t := runForCallback().newThread(callbackThread)
	t.enter()
	return t
}

// leaveCallback ends what enterCallback began.
func (t *thread) leaveCallback() {
	t.leave()
	t.run.report(t.failure)
	t.run.count(t.role, -1)
}

// main calls f as the whole of the calling goroutine, and tells done why it failed, or nil.
func (t *thread) main(f func(), done func(*fault.Error)) {
	t.enter()
	defer func() {
		t.leave()
		done(t.failure)
		t.run.count(t.role, -1)
	}()
	defer func() {
		if p := t.trackPanic(recover()); p != nil && t.failure == nil {
			t.failure = p.failure()
			if !t.run.noDebugger && p.from.visible() != nil {
				t.run.machine.lastPanic.Store(p)
			}
			t.stopAtPanic(p, UnrecoveredPanics)
		}
	}()
	f()
}

// Go is the go statement.
func Go(f func()) {
	r := currentRun()
	go r.newThread(startedThread).main(f, r.report)
}

// adopted returns the body for a goroutine that compiled code may start, which calls f in the caller's run and scope.
func adopted(f func()) func() {
	r, settings := currentRun(), scope.Current()
	return func() {
		defer settings.Enter()()
		r.newThread(startedThread).main(f, r.report)
	}
}

func currentRun() *run {
	if t := current(); t != nil {
		return t.run
	}
	return runForCallback()
}

// idle calls wait, which blocks. If nothing else of the cell is running, training in the background goes on meanwhile.
func (t *thread) idle(wait func()) {
	// Cached frames would keep replaced code alive while the goroutine waits, and with it the variables that it used.
	clear(t.spare[:])
	if t.role == mainThread && t.run.yieldsTurn && !t.stopped && t.run.alone() {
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
