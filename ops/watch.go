package ops

import (
	"slices"
	"sync/atomic"
	"time"

	"kiln/internal/scope"
	"kiln/ops/internal/queue"
)

// An OpEvent describes an operation that has just been launched.
type OpEvent struct {
	Op string
	// ID numbers the op. The steps of its backward pass have the same, or 0 if it was not watched.
	ID uint64
	// Backward is set for a step of a backward pass. Its inputs are the gradients of
	// the op's results and what it saved, and its outputs the gradients of the op's inputs.
	Backward bool
	// Inputs and Outputs may be used only until the watcher returns.
	Inputs, Outputs []*Tensor
	// FLOPs is one for each element written, unless the op is a product. Bytes is
	// the least that it must read and write.
	FLOPs, Bytes int64
	// Elapsed waits for the op, and returns the time that the device took. The time of a
	// fused kernel is shared equally among its ops. Reading a tensor, or calling Elapsed,
	// before the watcher returns keeps the op from being fused with later ones.
	Elapsed func() time.Duration
	// Launches waits likewise, and describes the kernels that did the op's work.
	Launches func() []Launch
}

// A Launch is one kernel's run, which may have done the work of several ops.
type Launch struct {
	// ID is the same in the events of all those ops, and Ops names them, a step of a backward pass as "Mul'".
	ID      uint64
	Ops     []string
	Elapsed time.Duration
}

// A watcher is one call of Watch. Those around it see each op too.
type watcher struct {
	see     func(OpEvent)
	outer   *watcher
	stopped atomic.Bool
}

var (
	watchers    = scope.NewKey[*watcher]()
	reportCount atomic.Uint64
)

// Watch calls see after each operation that does work on the device, until stop is called.
// It sees those of the calling goroutine and of goroutines that it starts meanwhile, and
// runs on the operation's own. The operations that see itself runs are not reported.
func Watch(see func(OpEvent)) (stop func()) {
	needFunction("Watch", see != nil)
	w := &watcher{see: see, outer: watchers.Get().active()}
	leave, inside := watchers.Enter(w), scope.Current()
	return func() {
		w.stopped.Store(true)
		// If stop is called in another scope, w stays in the list, where it is skipped since it is marked as stopped.
		if scope.Current() == inside {
			leave()
		}
	}
}

// active returns the first of w and those around it that has not been stopped, or nil.
func (w *watcher) active() *watcher {
	for w != nil && w.stopped.Load() {
		w = w.outer
	}
	return w
}

// A report gathers the event of an outermost call.
type report struct {
	watcher *watcher
	// span is set once the op is known to do work.
	span *queue.Span
	// event is filled in as the op runs.
	event OpEvent
}

func startReport() *report {
	if w := watchers.Get().active(); w != nil {
		return &report{watcher: w, event: OpEvent{ID: reportCount.Add(1)}}
	}
	return nil
}

func (c *call) outermostReport() *report {
	for c.outer != nil {
		c = c.outer
	}
	return c.report
}

// working notes that the op is more than a view, and has the calls that follow timed as its own.
func (c *call) working() {
	r := c.outermostReport()
	if r == nil {
		return
	}
	if r.span == nil {
		r.span = &queue.Span{Label: c.op}
	}
	backend.SetSpan(r.span)
}

func launchesOf(span *queue.Span) (launches []Launch) {
	for _, k := range backend.Kernels(span) {
		launch := Launch{ID: k.ID, Elapsed: k.Elapsed()}
		for _, s := range k.Spans {
			launch.Ops = append(launch.Ops, s.Label)
		}
		launches = append(launches, launch)
	}
	return launches
}

func (c *call) countFLOPs(flops int) {
	if r := c.outermostReport(); r != nil {
		r.event.FLOPs += int64(flops)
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
		if g := f.given[v]; g.sum != nil {
			given = append(given, g.sum)
		}
	}
	for _, s := range n.saved {
		f.inputs = append(f.inputs, s.Tensor)
	}
	f.report.event.ID = n.reportID
	f.report.finish(f.call, given, true)
}

func (r *report) finish(c *call, outputs []*Tensor, backward bool) {
	if r.span == nil {
		return
	}
	backend.SetSpan(nil)
	if backward {
		r.span.Label += "'"
	}
	event := r.event
	event.Op, event.Backward = c.op, backward
	event.Launches = func() []Launch { return launchesOf(r.span) }
	event.Elapsed = func() (total time.Duration) {
		for _, launch := range launchesOf(r.span) {
			total += launch.Elapsed / time.Duration(len(launch.Ops))
		}
		return total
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
	defer watchers.Enter(nil)()
	for w := r.watcher; w != nil; w = w.outer.active() {
		w.see(event)
	}
}
