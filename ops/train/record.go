package train

import (
	"cmp"
	"slices"
	"sync"

	"kiln/ops"
)

// A record keeps the history. Losses and metrics wait on the device until someone needs
// them, so that steps do not wait for it.
type record struct {
	// mu also guards the trainer's steps and observers, so that any goroutine can look at a run at any time.
	mu       sync.Mutex `save:"-"`
	branches []Branch
	pending  []*ops.Tensor // losses, each (1)
	measured []pendingMetric
	// inherited are the last losses before the current branch.
	inherited []float64
}

type pendingMetric struct {
	name  string
	step  int
	value *ops.Tensor // (1)
}

func (r *record) current() *Branch { return &r.branches[len(r.branches)-1] }

// edit calls f with the current branch, in which all losses are then known. It waits for the device.
func (r *record) edit(f func(*Branch)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readPending()
	f(r.current())
}

// settle reads the pending losses.
func (r *record) settle() { r.edit(func(*Branch) {}) }

// branch makes next the current branch. If the present one has no steps, next replaces it.
func (r *record) branch(next Branch, inherited []float64) {
	r.edit(func(b *Branch) {
		if len(b.Losses) > 0 {
			r.branches = append(r.branches, Branch{})
		}
		*r.current(), r.inherited = next, inherited
	})
}

// add notes a step, and takes over its loss, of shape (1).
func (r *record) add(loss *ops.Tensor, rate float64, metrics *means) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.current()
	r.pending, b.Rates = append(r.pending, loss), append(b.Rates, rate)
	if metrics != nil {
		for _, name := range metrics.names() {
			r.measured = append(r.measured, pendingMetric{name, b.Start + len(b.Rates), metrics.mean(name)})
		}
	}
}

// stopped notes a step that was not taken, once however often it is tried.
func (r *record) stopped(p Point) {
	r.edit(func(b *Branch) {
		if !slices.ContainsFunc(b.Stops, func(q Point) bool { return q.Step == p.Step && cmp.Compare(q.Loss, p.Loss) == 0 }) {
			b.Stops = append(b.Stops, p)
		}
	})
}

func (r *record) readPending() {
	if len(r.pending) == 0 {
		return
	}
	tensors := slices.Clone(r.pending)
	for _, m := range r.measured {
		tensors = append(tensors, m.value)
	}
	b, values := r.current(), ops.Concat(0, tensors...).Floats()
	for _, loss := range values[:len(r.pending)] {
		b.Losses = append(b.Losses, float64(loss))
	}
	for i, m := range r.measured {
		measure(&b.Metrics, m.name, m.step, float64(values[len(r.pending)+i]))
	}
	ops.Discard(tensors...)
	r.pending, r.measured = nil, nil
}

// latest returns the last loss that was read, the last rate, and how many losses wait on the device.
func (r *record) latest() (loss, rate float64, pending int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := r.current(); len(b.Losses) > 0 {
		loss, rate = b.Losses[len(b.Losses)-1], b.Rates[len(b.Rates)-1]
	}
	return loss, rate, len(r.pending)
}

// recent returns the last losses that led here, as many as a Check has.
func (r *record) recent() (losses []float64) {
	const n = 100
	r.edit(func(b *Branch) { losses = slices.Concat(r.inherited, b.Losses[max(0, len(b.Losses)-n):]) })
	return losses[max(0, len(losses)-n):]
}
