package ops

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"kiln/kernels"
)

// An OpEvent describes an operation that has just been launched.
type OpEvent struct {
	Op string
	// ID numbers the op. The steps of its backward pass have the same, or 0 if it was not watched.
	ID uint64
	// Options holds the AttentionOptions of Attention and SelfAttention, and Heads the latter's heads.
	Options any
	Heads   int
	// Backward is set for a step of a backward pass. Its inputs are the gradients of
	// the op's results and what it saved, and its outputs the gradients of the op's inputs.
	Backward bool
	// Inputs and Outputs may be used only until the watcher returns.
	Inputs, Outputs []*Tensor
	// FLOPs is one for each element written, unless the op is a product. Bytes is
	// the least that it must read and write.
	FLOPs, Bytes int64
	// Elapsed waits for the op, and returns the time that the device took.
	Elapsed func() time.Duration
}

type watcher struct{ see func(OpEvent) }

var (
	watchersMu sync.Mutex
	watchers   atomic.Pointer[[]*watcher] // nil when there are none
	// reporting hides the ops that watchers run.
	reporting   atomic.Bool
	reportCount atomic.Uint64
)

// Watch calls see after each operation that does work on the device, until stop is called.
// It does so on the operation's goroutine. While see runs, no operation is reported.
func Watch(see func(OpEvent)) (stop func()) {
	needFunction("Watch", see != nil)
	w := &watcher{see}
	changeWatchers(func(all []*watcher) []*watcher { return append(all, w) })
	return func() {
		changeWatchers(func(all []*watcher) []*watcher {
			return slices.DeleteFunc(all, func(other *watcher) bool { return other == w })
		})
	}
}

func changeWatchers(change func([]*watcher) []*watcher) {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	var all []*watcher
	if current := watchers.Load(); current != nil {
		all = slices.Clone(*current)
	}
	if all = change(all); len(all) == 0 {
		watchers.Store(nil)
	} else {
		watchers.Store(&all)
	}
}

// A report gathers the event of an outermost call.
type report struct {
	watchers   []*watcher
	start, end kernels.Mark
	// event is filled in as the op runs.
	event OpEvent
}

func startReport() *report {
	if all := watchers.Load(); all != nil && !reporting.Load() {
		return &report{watchers: *all, event: OpEvent{ID: reportCount.Add(1)}}
	}
	return nil
}

func (c *call) outermostReport() *report {
	for c.outer != nil {
		c = c.outer
	}
	return c.report
}

// working notes that the op is more than a view, and starts its clock.
func (c *call) working() {
	if r := c.outermostReport(); r != nil && r.start == nil {
		r.start = r.mark()
	}
}

func (r *report) mark() kernels.Mark {
	m := backend.Mark()
	runtime.AddCleanup(r, closeQuietly, m)
	return m
}

func (c *call) countFLOPs(flops int) {
	if r := c.outermostReport(); r != nil {
		r.event.FLOPs += int64(flops)
	}
}

func (c *call) reportAttention(o AttentionOptions, heads int) {
	if c.report != nil {
		c.report.event.Options, c.report.event.Heads = o, heads
	}
}

// reportEdit reports an op whose results are tensors that it changed.
func (c *call) reportEdit(changed ...*Tensor) {
	if c.report != nil {
		c.report.finish(c, changed, false)
	}
}

func (f *flow) reportBackward(n *node) {
	var given []*Tensor
	for _, v := range n.inputs {
		if g := f.pass.pending[v]; g != nil {
			given = append(given, g)
		}
	}
	for _, s := range n.saved {
		f.inputs = append(f.inputs, s.Tensor)
	}
	f.report.event.ID = n.reportID
	f.report.finish(f.call, given, true)
}

func (r *report) finish(c *call, outputs []*Tensor, backward bool) {
	if r.start == nil {
		return
	}
	r.end = r.mark()
	event := r.event
	event.Op, event.Backward = c.op, backward
	event.Elapsed = func() time.Duration {
		defer runtime.KeepAlive(r)
		return r.end.Since(r.start)
	}
	show := func(tensors []*Tensor) (shown []*Tensor) {
		for _, t := range tensors {
			shown = append(shown, t.alias())
			event.Bytes += int64(min(t.count()*t.dtype.Size(), t.store.Bytes))
		}
		return shown
	}
	event.Inputs, event.Outputs = show(c.inputs), show(outputs)
	defer Discard(slices.Concat(event.Inputs, event.Outputs)...)
	for _, y := range outputs {
		if r.event.FLOPs == 0 {
			event.FLOPs += int64(y.count())
		}
	}
	reporting.Store(true)
	defer reporting.Store(false)
	for _, w := range r.watchers {
		w.see(event)
	}
}
