package train

import (
	"slices"
	"time"

	"kiln/ops"
)

// Progress is how far a run has come.
type Progress struct {
	// Step is the number of updates made. Start is that number at the run's beginning, and Target at its end.
	Step, Start, Target int
	// Loss and Rate are those of the last update.
	Loss, Rate float64
	// Elapsed is the time since the run began. Pace is what a step has taken lately, without
	// pauses for cells, and Remaining an estimate from that.
	Elapsed, Pace, Remaining time.Duration
	// Done is set once, when the run ends for any reason, and Stopped says why if that was early.
	Done    bool
	Stopped string

	stepped bool // a step came just before
}

// OnStep calls f after each step, and with Done set when a run ends, until remove is called.
// f may use the trainer and its model. Each step then waits for the device. Every waits only at its own steps, and Watch never.
func (t *Trainer) OnStep(f func(Progress)) (remove func()) {
	requireCallback("Trainer.OnStep", f)
	return t.Watch(func(p Progress) { f(t.withOwnLoss(p)) })
}

// Every calls f after each step whose number is a multiple of n, until remove is called.
func (t *Trainer) Every(n int, f func(Progress)) (remove func()) {
	if requireCallback("Trainer.Every", f); n < 1 {
		panic(ops.Errorf("Trainer.Every", "needs at least 1 step, got %d", n))
	}
	return t.Watch(func(p Progress) {
		if p.stepped && p.Step%n == 0 {
			f(t.withOwnLoss(p))
		}
	})
}

// Watch is OnStep for a progress bar. It never waits for the device, so until the run ends
// Loss is the latest that has been read, which may be 80 ms old.
func (t *Trainer) Watch(f func(Progress)) (remove func()) {
	requireCallback("Trainer.Watch", f)
	t.record.mu.Lock()
	defer t.record.mu.Unlock()
	t.observers = append(slices.Clip(t.observers), &f)
	return func() {
		t.record.mu.Lock()
		defer t.record.mu.Unlock()
		t.observers = slices.DeleteFunc(slices.Clone(t.observers), func(g *func(Progress)) bool { return g == &f })
	}
}

func requireCallback(op string, f func(Progress)) {
	if f == nil {
		panic(ops.Errorf(op, "needs a function, got nil"))
	}
}

func (t *Trainer) withOwnLoss(p Progress) Progress {
	if byHand := p.Start == p.Target; !byHand && p.Step > p.Start {
		t.record.edit(func(b *Branch) {
			if i := p.Step - b.Start - 1; i >= 0 && i < len(b.Losses) { // unless an earlier callback has rewound
				p.Loss, p.Rate = b.Losses[i], b.Rates[i]
			}
		})
	}
	return p
}

func (t *Trainer) notify(p Progress) {
	t.writeEvents(p.Done)
	t.record.mu.Lock()
	observers := t.observers
	t.record.mu.Unlock()
	for _, f := range observers {
		(*f)(p)
	}
}

func (t *Trainer) progress(r *run) Progress {
	p := Progress{Step: t.Steps(), Start: r.start, Elapsed: time.Since(r.began), Pace: r.clock.pace()}
	p.Target, p.Remaining = p.Step+r.left, time.Duration(min(float64(p.Pace)*float64(r.left), 1<<62))
	p.Loss, p.Rate, _ = t.record.latest()
	return p
}
