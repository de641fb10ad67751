package ops

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"kiln/internal/scope"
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
		if scope.Current() == inside { // or stop was called out of turn, and w stays there unseen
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
	watcher    *watcher
	start, end kernels.Mark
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
	defer watchers.Enter(nil)()
	for w := r.watcher; w != nil; w = w.outer.active() {
		w.see(event)
	}
}
