package plot

import (
	"maps"
	"strings"
	"sync"
	"time"
	"weak"

	"kiln/ops"
	"kiln/ops/train"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/views"
)

// History draws the losses of a trainer so far, with a line for each branch.
func History(trainer *train.Trainer) *Figure {
	if trainer == nil {
		panic(ops.Errorf("plot.History", "needs a trainer, got nil"))
	}
	return &Figure{views.Losses(trainer.History())}
}

// A Monitor is the live display of a trainer.
type Monitor struct {
	trainer            *train.Trainer
	remove             func()
	bar, curve, images *screen.Slot
	curveAt            time.Time // of the latest redraw

	sample      func() *ops.Tensor
	every       int           // steps between samples; 0 to go by their cost
	sampledStep int           // of the latest sample
	sampleAfter time.Duration // the time of training that is left until the next sample
	elapsed     time.Duration // of the run, at the previous step
}

// monitors finds the monitor of a trainer, and keeps neither alive.
var monitors = struct {
	sync.Mutex
	of map[weak.Pointer[train.Trainer]]weak.Pointer[Monitor]
}{of: map[weak.Pointer[train.Trainer]]weak.Pointer[Monitor]{}}

// Live shows a progress bar and a trainer's loss and metrics, and redraws them in place whenever it
// trains, in this cell, a later one or the background. A second call for the trainer takes over from the first.
//
//	plot.Live(trainer)
//	trainer.Run(1000)
func Live(trainer *train.Trainer) *Monitor {
	if trainer == nil {
		panic(ops.Errorf("plot.Live", "needs a trainer, got nil"))
	}
	m := &Monitor{trainer: trainer, bar: screen.NewSlot(), curve: screen.NewSlot(), images: screen.NewSlot()}
	m.remove = trainer.Watch(m.observe)
	m.register()
	m.bar.Update(trainer.String())
	m.curve.Update(m.losses())
	return m
}

func (m *Monitor) register() {
	monitors.Lock()
	defer monitors.Unlock()
	maps.DeleteFunc(monitors.of, func(t weak.Pointer[train.Trainer], _ weak.Pointer[Monitor]) bool { return t.Value() == nil })
	if earlier := monitors.of[weak.Make(m.trainer)].Value(); earlier != nil {
		earlier.Close()
	}
	monitors.of[weak.Make(m.trainer)] = weak.Make(m)
}

// Samples adds a grid of the images that sample returns, such as a diffusion model's. It is redrawn when
// a run completes, and during one every so many steps, or by default as often as 2% of the time allows.
// sample runs in evaluation mode, with the same random numbers each time.
func (m *Monitor) Samples(sample func() *ops.Tensor, every ...int) *Monitor {
	if sample == nil || len(every) > 1 || len(every) == 1 && every[0] < 1 {
		panic(ops.Errorf("Monitor.Samples", "needs a function, and may take one number of steps that is at least 1"))
	}
	m.sample, m.every, m.sampledStep, m.sampleAfter = sample, 0, -1, 5*time.Second
	if len(every) == 1 {
		m.every = every[0]
	}
	m.images.Update("samples will appear here")
	return m
}

// Close stops the redrawing.
func (m *Monitor) Close() { m.remove() }

// Display keeps a monitor that ends a cell from being shown twice.
func (m *Monitor) Display() any { return screen.Shown{} }

func (m *Monitor) losses() any { return views.LiveLosses{Trainer: m.trainer} }

func (m *Monitor) observe(p train.Progress) {
	if !p.Done {
		if m.elapsed > 0 {
			m.sampleAfter -= p.Elapsed - m.elapsed
		}
		m.elapsed = p.Elapsed
	}
	bar := render.Progress{From: p.Start, Done: p.Step, Total: p.Target, Elapsed: p.Elapsed, Ended: p.Done, Pace: p.Pace}
	if p.Rate != 0 || p.Loss != 0 {
		bar.Detail = "loss " + chart.Number(p.Loss)
	}
	if reason, _, _ := strings.Cut(p.Stopped, "\n"); reason != "" {
		bar.Detail = strings.TrimPrefix(bar.Detail+" · stopped because "+reason, " · ")
	}
	bar.IfStalled = "Not updating: training waits for a cell, or this page was reloaded. After a reload, call plot.Live again."
	m.bar.Update(bar)
	if p.Done || m.curveIsDue() {
		m.curve.Update(m.losses())
		m.curveAt = time.Now()
	}
	if m.sampleIsDue(p) {
		m.drawSamples(p.Step)
	}
	if p.Done && p.Target > p.Start { // a run has ended, not a single step taken by hand
		m.elapsed = 0
		for _, slot := range []*screen.Slot{m.bar, m.curve, m.images} {
			slot.Settle()
		}
	}
}

// curveIsDue redraws less often on a GPU. Reading the history waits for it, and it then idles until the next step is queued.
func (m *Monitor) curveIsDue() bool {
	const betweenWaits = 750 * time.Millisecond
	return m.curve.Rested() && (ops.Device() == "cpu" || time.Since(m.curveAt) >= betweenWaits)
}

func (m *Monitor) sampleIsDue(p train.Progress) bool {
	switch {
	case m.sample == nil || p.Step == m.sampledStep || p.Stopped != "":
		return false
	case p.Done && p.Step > p.Start:
		return true
	case m.every > 0:
		return p.Step%m.every == 0
	}
	return m.sampleAfter <= 0
}

func (m *Monitor) drawSamples(step int) {
	const trainingPerSample = 50
	ops.Synchronize()
	start := time.Now()
	ops.WithModes(ops.Modes{NoGrad: true, Eval: true, Precision: ops.CurrentModes().Precision}, func() {
		m.images.Update(Images(m.sample()).Title("samples at step " + render.Count(int64(step))))
	})
	// Training runs 50 times as long as sampling took. The 1 is added because the run's clock includes the time of the sampling itself.
	m.sampledStep, m.sampleAfter = step, (trainingPerSample+1)*time.Since(start)
}
