package train

import (
	"slices"
	"sync/atomic"
	"time"

	"kiln/ops"
)

// maxQueued bounds the work that waits on the device, and so the delay of an interrupt.
const maxQueued = 80 * time.Millisecond

// Progress is how far a run has come.
type Progress struct {
	// Step is the number of updates made, and Target the number at the run's end.
	Step, Target int
	// Loss is the latest that was read from the device, which may be a few steps
	// old. Rate is that of the last update.
	Loss, Rate float64
	// Elapsed is the time since the run began, and Remaining an estimate.
	Elapsed, Remaining time.Duration
	// Done is set once, when the run ends for any reason, and Stopped if that was early.
	Done    bool
	Stopped string

	stepped bool // a step came just before
}

// OnStep calls f after each step, and with Done set when a run ends, until
// remove is called. It costs no wait for the device. f may use the trainer and its model.
func (t *Trainer) OnStep(f func(Progress)) (remove func()) {
	t.observers = append(slices.Clip(t.observers), &f)
	return func() {
		t.observers = slices.DeleteFunc(slices.Clone(t.observers), func(g *func(Progress)) bool { return g == &f })
	}
}

// Every calls f after each step whose number is a multiple of n, until remove is called.
func (t *Trainer) Every(n int, f func(Progress)) (remove func()) {
	if n < 1 {
		panic(ops.Errorf("Trainer.Every", "needs at least 1 step, got %d", n))
	}
	return t.OnStep(func(p Progress) {
		if p.stepped && p.Step%n == 0 {
			f(p)
		}
	})
}

func (t *Trainer) notify(p Progress) {
	for _, f := range t.observers {
		(*f)(p)
	}
}

// A run is one call of Run or Start.
type run struct {
	left, taken int
	began       time.Time
	graph       *ops.Graph
	rate        float64 // of the step that the graph is to run
	stopped     string
	stop        atomic.Bool

	// The pace, measured whenever the device was waited for.
	settled time.Time
	pace    time.Duration

	background bool
	modes      ops.Modes // of a run in the background
}

// Run takes n more steps at full speed, and reports on the last. An interrupt,
// Stop or a condition ends it early.
func (t *Trainer) Run(n int) Report { return t.complete(t.begin("Trainer.Run", n)) }

// Stop ends the run under way, if any, after its present step. Any goroutine may call it.
func (t *Trainer) Stop() {
	if r := t.current.Load(); r != nil {
		r.stop.Store(true)
	}
}

// Running reports whether a run is under way and has not been asked to stop.
func (t *Trainer) Running() bool {
	r := t.current.Load()
	return r != nil && !r.stop.Load()
}

func (t *Trainer) begin(op string, n int) *run {
	if n < 0 {
		panic(ops.Errorf(op, "needs at least 0 steps, got %d", n))
	}
	if r := t.current.Load(); r != nil && r.stop.Load() {
		t.Wait()
	}
	t.ready(op)
	r := &run{left: n, began: time.Now(), settled: time.Now(), pace: maxQueued}
	if !t.current.CompareAndSwap(nil, r) {
		panic(ops.Errorf(op, "the trainer is already running; call Stop or Wait first"))
	}
	return r
}

func (t *Trainer) complete(r *run) Report {
	func() {
		defer t.end(r)
		for t.proceed(r) {
		}
	}()
	return t.last
}

// proceed takes a step of r, unless r is over.
func (t *Trainer) proceed(r *run) bool {
	if r.left == 0 {
		return false
	}
	if r.stop.Load() {
		r.stopped = "Stop was called"
		t.record.settle()
		return false
	}
	// The last step is reported on, and leaves its gradients to be looked at.
	if r.left == 1 || t.next != Batch {
		r.closeGraph()
		r.stopped = untilUpdate(t.advance).Stopped
	} else {
		r.stopped = t.capturedStep(r)
	}
	if r.stopped != "" {
		return false
	}
	r.left, r.taken = r.left-1, r.taken+1
	if n := time.Duration(len(t.record.pending)); n*r.pace >= maxQueued || time.Since(r.settled) >= maxQueued || r.left == 0 {
		t.record.settle()
		r.pace, r.settled = time.Since(r.settled)/max(n, 1), time.Now()
	}
	t.validateIfDue()
	p := t.progress(r)
	p.stepped = true
	t.notify(p)
	return true
}

func (t *Trainer) capturedStep(r *run) (stopped string) {
	if r.graph == nil {
		r.graph = ops.Capture(func() *ops.Tensor { return t.wholeStep(r.rate) })
	}
	t.attempt(func() {
		r.rate = t.rate()
		t.fetch()
		t.total = r.graph.Run()
		if stopped = t.rejected; stopped != "" {
			t.last = t.rejection()
			return
		}
		t.record.add(t.total, r.rate)
		t.last = Report{}
	})
	return stopped
}

func (r *run) closeGraph() {
	if r.graph != nil {
		r.graph.Close()
		r.graph = nil
	}
}

func (t *Trainer) end(r *run) {
	r.closeGraph()
	t.current.Store(nil)
	started.Delete(r)
	if r.left > 0 && r.stopped == "" {
		r.stopped = "it was interrupted or failed"
	}
	p := t.progress(r)
	if t.last.Step == 0 {
		t.last = Report{Step: t.steps, Phase: Update, Loss: p.Loss, Rate: p.Rate}
	}
	t.last.Stopped, p.Stopped, p.Done = r.stopped, r.stopped, true
	t.notify(p)
}

func (t *Trainer) progress(r *run) Progress {
	p := Progress{Step: t.steps, Target: t.steps + r.left, Elapsed: time.Since(r.began)}
	if r.taken > 0 {
		p.Remaining = time.Duration(min(float64(p.Elapsed)/float64(r.taken)*float64(r.left), 1<<62))
	}
	if b := t.record.current(); len(b.Losses) > 0 {
		p.Loss, p.Rate = b.Losses[len(b.Losses)-1], b.Rates[len(b.Rates)-1]
	}
	return p
}
