package ops

import "slices"

// A recorded backward pass puts its own work on the tape, so that gradients can be
// differentiated again. A gradient that is written with ops needs nothing more for that. One that
// is a kernel runs as fast as ever, and becomes a node whose own gradient comes from the op's
// tangent: the change in the op's results for a given change in its inputs.
//
// Say the op is y = F(x), and its kernel gives dx = Jᵀ·g. If u is the gradient of dx, then
// u·dx = g·(J·u). So the gradient of g is the tangent J·u, and that of x is found by
// differentiating the tangent, which is written with ops, with g as its gradient.

// A tangent gives an op's tangent function the changes in its inputs, and what it saved.
type tangent struct {
	*call
	changes map[*variable]*Tensor
	// saved leads from what save returned to the same values with a history.
	saved map[*Tensor]*Tensor
}

// tangent declares the change in each result of an op whose gradient is a kernel. It must be
// written with ops, and a nil change is zero.
func (c *call) tangent(of func(d *tangent) []*Tensor) { c.recording().tangent = of }

// change returns the change in an input, or nil if there is none.
func (d *tangent) change(input *variable) *Tensor { return d.changes[input] }

// value returns a saved tensor, or nil for nil, in a form that gradients flow through.
func (d *tangent) value(saved *Tensor) *Tensor { return d.saved[saved] }

// linear returns f of the change in an input, or nil if there is none.
func (d *tangent) linear(input *variable, f func(u *Tensor) *Tensor) *Tensor {
	if u := d.change(input); u != nil {
		return f(u)
	}
	return nil
}

// sumOf adds up terms, of which any may be nil.
func sumOf(terms ...*Tensor) (sum *Tensor) {
	for _, term := range terms {
		if sum == nil {
			sum = term
		} else if term != nil {
			sum = sum.Add(term)
		}
	}
	return sum
}

// only is the tangent of an op with one result, as a sum of terms of which any may be nil.
func only(terms ...*Tensor) []*Tensor { return []*Tensor{sumOf(terms...)} }

// runKernels runs the steps of a node that has kernels in a recorded pass, and gives their results a history.
func (f *flow) runKernels(n *node) {
	given := f.given
	f.given, f.modes.NoGrad = map[*variable]pendingGrad{}, true
	for _, step := range n.steps {
		step(f)
	}
	var to []*variable
	var results []*Tensor
	for _, v := range n.inputs {
		if pending, ok := f.given[v]; ok {
			to, results = append(to, v), append(results, f.total(pending, v))
			delete(f.given, v)
		}
	}
	f.given, f.modes.NoGrad = given, false

	c := begin(n.op, results...)
	defer c.end()
	g := &kernelGradient{op: n.op, tangent: n.tangent, inputs: to, outputs: n.outputs}
	for _, grad := range f.grads {
		g.grads = append(g.grads, c.saveOperand(grad, grad))
	}
	for _, s := range n.saved {
		g.originals, g.saved = append(g.originals, s.Tensor), append(g.saved, c.saveWith(s.Tensor, s.history))
	}
	second := c.recording()
	g.histories = make([]*variable, len(second.saved))
	for i, s := range second.saved {
		if g.histories[i] = s.history; s.history != nil {
			second.inputs = append(second.inputs, s.history)
		}
	}
	if len(second.inputs) > 0 || n.tangent == nil {
		second.steps = append(second.steps, g.backward)
		for i, result := range results {
			results[i] = c.plain(result)
		}
		c.results(results...)
	}
	for i, v := range to {
		f.give(v, results[i])
	}
}

// A kernelGradient is a run of an op's gradient kernels, as an op of its own.
type kernelGradient struct {
	op      string
	tangent func(d *tangent) []*Tensor
	// inputs are those of the op that were given a gradient, and outputs all its results.
	inputs, outputs []*variable
	// grads has the gradient of each output, or nil. saved has the values of the op's originals.
	grads, saved, originals []*Tensor
	// histories has those of the grads that are not nil, and then of saved.
	histories []*variable
}

func (g *kernelGradient) backward(f *flow) {
	if g.tangent == nil {
		f.failf("has no second derivative; write it with ops, or take the first gradient under NoGrad")
	}
	// The tangent's own ops are recorded even if this pass is not.
	c := begin(g.op)
	defer c.end()
	c.modes, c.modes.NoGrad = f.modes, false
	d := &tangent{c, map[*variable]*Tensor{}, map[*Tensor]*Tensor{}}
	for i, v := range g.inputs {
		if u := f.grads[i]; u != nil {
			d.changes[v] = c.own(f.keep(u))
		}
	}
	// Each saved tensor gets a variable of its own, at which differentiating the tangent stops.
	var standIns, stoodFor []*variable
	for i, history := range g.histories[len(g.histories)-len(g.saved):] {
		value := c.plain(g.saved[i])
		if d.saved[g.originals[i]] = value; history != nil {
			value.variable = viewVariable(value, history, func(f *flow) *Tensor { return inShapeOf(history, f.grad()) })
			standIns, stoodFor = append(standIns, value.variable), append(stoodFor, history)
		}
	}
	changes, histories := g.tangent(d), g.histories
	for i, grad := range g.grads {
		if grad == nil {
			continue
		}
		history, change := histories[0], changes[i]
		if histories = histories[1:]; change == nil {
			continue
		}
		change = change.Expand(g.outputs[i].layout.shape...)
		f.give(history, f.own(f.keep(change)))
		if !change.tracked() || standIns == nil {
			continue
		}
		for _, found := range f.differentiate(change.history(), grad, standIns, passOptions{retain: true, record: !f.modes.NoGrad}) {
			to := stoodFor[slices.Index(standIns, found.of)]
			f.give(to, inShapeOf(to, found.grad))
		}
	}
}

// inShapeOf undoes any reshaping of a tensor before it was saved. Giving a gradient undoes a broadcast.
func inShapeOf(v *variable, g *Tensor) *Tensor {
	if g.count() == v.layout.count() {
		return g.Reshape(v.layout.shape...)
	}
	return g
}

// viewVariable returns a new history for t, whose gradient back turns into that of from.
func viewVariable(t *Tensor, from *variable, back func(f *flow) *Tensor) *variable {
	n := &node{op: "View", order: nodeCount.Add(1), inputs: []*variable{from}, isView: true}
	n.outputs = []*variable{newVariable(t, n)}
	n.steps = append(n.steps, func(f *flow) { f.give(from, back(f)) })
	return n.outputs[0]
}
