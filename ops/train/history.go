package train

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"kiln/ops"
)

// A History is the course of a run. Each Rewind or Load starts a new branch,
// and the last is the one in training.
type History struct {
	Branches []Branch
}

// A Branch is a run of consecutive steps.
type Branch struct {
	// Name tells branches apart by their number and highest learning rate.
	Name string
	// Start is the number of steps before the branch: Losses[i] and Rates[i] are
	// those of step Start+i+1.
	Start         int
	Losses, Rates []float64
	Validation    []Point
	// Stops are the losses of steps that met a Condition, and so were not taken.
	Stops []Point
}

// A Point is a loss at a step.
type Point struct {
	Step int
	Loss float64
}

// History returns the losses so far. It waits for the device.
func (t *Trainer) History() History {
	t.record.settle()
	h := History{slices.Clone(t.record.branches)}
	for i := range h.Branches {
		b := &h.Branches[i]
		b.Losses, b.Rates = slices.Clone(b.Losses), slices.Clone(b.Rates)
		b.Validation, b.Stops = slices.Clone(b.Validation), slices.Clone(b.Stops)
		if b.Name = fmt.Sprintf("run %d", i+1); len(b.Rates) > 0 {
			b.Name += fmt.Sprintf(", rate %.3g", slices.Max(b.Rates))
		}
	}
	return h
}

// Current returns the branch in training.
func (h History) Current() Branch {
	if len(h.Branches) == 0 {
		return Branch{}
	}
	return h.Branches[len(h.Branches)-1]
}

// String has a line for each branch.
func (h History) String() string {
	lines := make([]string, len(h.Branches))
	for i, b := range h.Branches {
		lines[i] = fmt.Sprintf("%s: no steps since step %d", b.Name, b.Start)
		if n := len(b.Losses); n > 0 {
			lines[i] = fmt.Sprintf("%s: steps %d to %d, loss %.4g → %.4g", b.Name, b.Start+1, b.Start+n, b.Losses[0], b.Losses[n-1])
		}
		if n := len(b.Validation); n > 0 {
			lines[i] += fmt.Sprintf(", validation %.4g", b.Validation[n-1].Loss)
		}
		if n := len(b.Stops); n > 0 {
			lines[i] += fmt.Sprintf(", stopped at step %d with a loss of %.4g", b.Stops[n-1].Step, b.Stops[n-1].Loss)
		}
	}
	return strings.Join(lines, "\n")
}

// A record keeps the history. Losses wait on the device until someone needs
// them, so that steps do not wait for it.
type record struct {
	branches []Branch
	pending  []*ops.Tensor
	// inherited are the last losses before the current branch.
	inherited []float64
}

func (r *record) current() *Branch { return &r.branches[len(r.branches)-1] }

// branch starts a new branch, in place of one that is empty.
func (r *record) branch(start int, inherited []float64) {
	r.settle()
	if len(r.branches) == 0 || len(r.current().Losses) > 0 {
		r.branches = append(r.branches, Branch{})
	}
	*r.current(), r.inherited = Branch{Start: start}, inherited
}

// add takes over loss, of shape (1).
func (r *record) add(loss *ops.Tensor, rate float64) {
	r.pending, r.current().Rates = append(r.pending, loss), append(r.current().Rates, rate)
}

func (r *record) validated(step int, loss float64) {
	r.current().Validation = append(r.current().Validation, Point{step, loss})
}

// stopped notes a step that was not taken, once however often it is tried.
func (r *record) stopped(p Point) {
	b := r.current()
	if !slices.ContainsFunc(b.Stops, func(q Point) bool { return q.Step == p.Step && cmp.Compare(q.Loss, p.Loss) == 0 }) {
		b.Stops = append(b.Stops, p)
	}
}

// settle reads the pending losses.
func (r *record) settle() {
	if len(r.pending) == 0 {
		return
	}
	all := ops.Concat(0, r.pending...)
	for _, loss := range all.Floats() {
		r.current().Losses = append(r.current().Losses, float64(loss))
	}
	ops.Discard(append(r.pending, all)...)
	r.pending = nil
}

// recent returns the last losses that led here, as many as a Check has.
func (r *record) recent() []float64 {
	const n = 100
	r.settle()
	own := r.current().Losses
	all := slices.Concat(r.inherited, own[max(0, len(own)-n):])
	return all[max(0, len(all)-n):]
}
