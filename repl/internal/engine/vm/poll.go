package vm

import (
	"runtime"
	"time"

	"kiln/repl/internal/engine/fault"
)

// Poll does not return if the calling goroutine's cell was interrupted. The debugger can pause there.
func Poll() {
	if t := current(); t != nil {
		t.leaveIfStopped()
		if d := t.run.debugger(); d != nil && d.pausing.Load() {
			t.stopHere(AtPause)
		}
	}
}

// attend is the slow path of a poll, where a busy thread lets others run and notices an interrupt.
func (t *thread) attend() {
	if t.PollsLeft < 0 {
		t.share()
	}
	t.leaveIfStopped()
}

func (t *thread) poll() {
	if t.Due() {
		t.attend()
	}
}

var (
	epoch      = time.Now()
	processors = int64(runtime.GOMAXPROCS(0))
)

// share lets other goroutines run. Go gives each busy goroutine 10 ms at a time, so
// behind a thousand of them the goroutines that carry an interrupt would wait for
// seconds. Threads therefore yield often enough that all get to run within roundTime.
func (t *thread) share() {
	const roundTime, longestSlice, mostPolls = 20 * time.Millisecond, 200 * time.Microsecond, 1 << 14
	perProcessor := liveThreads.Load() / processors
	slice, now := min(roundTime/time.Duration(perProcessor+1), longestSlice), time.Since(epoch)
	// Reading the clock is slow, so the number of polls between reads is tuned to take about one slice.
	if took := now - t.lastLook; took < slice/2 {
		t.pollsPerLook = min(2*t.pollsPerLook+1, mostPolls)
	} else if took > slice {
		t.pollsPerLook = int(time.Duration(t.pollsPerLook) * slice / took)
	}
	if perProcessor > 2 && now-t.lastLook >= slice/4 && t.lastLook != 0 {
		runtime.Gosched()
		now = time.Since(epoch)
	}
	t.PollsLeft, t.lastLook = t.pollsPerLook, now
}

// leaveIfStopped ends the goroutine, with its deferred calls, if its run has been stopped.
func (t *thread) leaveIfStopped() {
	if t.Alert.Load() {
		select {
		case <-t.signal():
			t.stop()
		default:
		}
	}
}

// signal returns the channel that is closed when t must leave what it is doing.
func (t *thread) signal() <-chan struct{} {
	switch {
	case t.stopped:
		return t.run.deferredOverdue
	case t.role == callbackThread:
		return t.run.callbacksOverdue
	}
	return t.run.stopped
}

func (t *thread) stop() {
	if t.stopped = true; t.role == mainThread {
		t.run.deferring.Store(true)
	}
	t.fail(fault.Interrupted())
}

// AfterInput is Poll for after a read. An interrupt ends a read through the context, perhaps before the run has been stopped.
func AfterInput() {
	t := current()
	if t.run.ctx.Err() != nil {
		t.run.stop(fault.Interrupted())
	}
	t.leaveIfStopped()
}

// resume follows a call of compiled code. It ends the goroutine if its run was abandoned during the call; see [run.await].
func (t *thread) resume() {
	if t.panic != nil || t.Alert.Load() {
		t.resumeSlowly()
	}
}

func (t *thread) resumeSlowly() {
	t.panic = nil // the compiled code has recovered it
	if t.run.abandoned.Load() && t.role == mainThread && !t.stopped {
		t.stop()
	}
}
