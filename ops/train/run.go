package train

import (
	"context"
	"sync/atomic"
	"time"

	"kiln/ops"
)

// A run is one call of Run or Start.
type run struct {
	start, left int
	began       time.Time
	clock       stepClock
	stop        atomic.Pointer[string] // the reason, once the run is asked to stop
	stopped     string                 // the reason, once it has

	// Of a run from Start.
	background bool // until Wait takes it over
	modes      ops.Modes
	stepping   atomic.Bool
	cancel     atomic.Pointer[context.CancelFunc] // ends the latest step
	failure    error
	gaveWay    bool // the last attempt took no step, because another rank was running a cell
}

// Run takes n more steps at full speed, and reports on the last. An interrupt,
// Stop or a condition ends it early.
func (t *Trainer) Run(n int) Report { return t.complete(t.begin("Trainer.Run", n)) }

const stopWasCalled = "Stop was called"

// Stop ends the run under way, if any, after its present step. Any goroutine may call it.
func (t *Trainer) Stop() { t.StopBecause(stopWasCalled) }

// StopBecause is Stop with a reason for the report and the live plot, such as "the validation loss rose".
func (t *Trainer) StopBecause(reason string) {
	if reason == "" {
		reason = stopWasCalled
	}
	if r := t.current.Load(); r != nil {
		r.askToStop(reason)
	}
}

func (r *run) stopping() bool { return r.stop.Load() != nil }

// Running reports whether a run is under way and has not been asked to stop.
func (t *Trainer) Running() bool {
	r := t.current.Load()
	return r != nil && !r.stopping()
}

// awaitStop lets a run that was asked to stop come to its end.
func (t *Trainer) awaitStop() {
	if r := t.current.Load(); r != nil && r.stopping() {
		t.Wait()
	}
}

func (t *Trainer) begin(op string, n int) *run {
	if n < 0 {
		panic(ops.Errorf(op, "needs at least 0 steps, got %d", n))
	}
	t.awaitStop()
	defer t.claim()()
	if t.current.Load() != nil {
		panic(ops.Errorf(op, "the trainer is already running; call Stop or Wait first"))
	}
	t.warnIfOutdated(false)
	t.ready(op)
	r := &run{start: t.steps, left: n, began: time.Now(), clock: newStepClock()}
	t.current.Store(r)
	return r
}

func (t *Trainer) complete(r *run) (report Report) {
	defer func() {
		var last Progress
		report, last = t.end(r)
		t.notify(last)
	}()
	for t.proceed(r) {
	}
	return report
}

// proceed takes a step of r, unless r is over.
func (t *Trainer) proceed(r *run) bool {
	if r.left == 0 {
		return false
	}
	if r.stopped, r.gaveWay = t.agreeToStep(r); r.gaveWay {
		return true
	}
	if r.stopped != "" {
		t.record.settle()
		return false
	}
	if r.stopped = t.stepOf(r); r.stopped != "" {
		return false
	}
	if r.left--; r.clock.stepped() || r.left == 0 {
		t.record.settle()
		r.clock.settle()
	}
	t.validateIfDue()
	p := t.progress(r)
	p.stepped = true
	t.notify(p)
	return true
}

func (t *Trainer) stepOf(r *run) (stopped string) {
	defer t.claim()()
	if t.team.group != nil && t.steps > r.start && t.steps%alignEvery == 0 {
		t.align()
	}
	// The last step is reported on, and leaves its gradients to be looked at.
	if r.left == 1 || t.next != Batch {
		return untilUpdate(t.advance).Stopped
	}
	t.attempt(func() {
		rate := t.rate()
		t.fetch()
		t.total = ops.Capture(func() *ops.Tensor { return t.wholeStep(&rate) }).Run()
		if stopped = t.rejected; stopped != "" {
			t.setLast(t.rejection())
			return
		}
		t.record.add(t.total, rate, t.metrics)
		t.setLast(Report{})
	})
	return stopped
}

// end returns the report on the last step, and what the observers are to be told.
func (t *Trainer) end(r *run) (Report, Progress) {
	if r.left > 0 && r.stopped == "" {
		r.stopped = "it was interrupted or failed"
	}
	p, report := t.progress(r), t.lastReport()
	if report.Step == 0 {
		report = Report{Step: p.Step, Phase: Update, Loss: p.Loss, Rate: p.Rate}
	}
	report.Stopped, p.Stopped, p.Done = r.stopped, r.stopped, true
	t.setLast(report)
	t.current.Store(nil)
	started.Delete(r)
	return report, p
}

func (t *Trainer) setLast(report Report) {
	t.record.mu.Lock()
	defer t.record.mu.Unlock()
	t.last = report
}

func (t *Trainer) lastReport() Report {
	t.record.mu.Lock()
	defer t.record.mu.Unlock()
	return t.last
}
