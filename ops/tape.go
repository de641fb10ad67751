package ops

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A variable stands on the tape for a tensor that requires a gradient. It does
// not keep the tensor's memory.
type variable struct {
	node   *node // what made it; nil for a leaf
	layout geometry
	dtype  DType

	mu sync.Mutex
	// grad lies like layout. It stays bfloat16 if it arrived so, until someone looks.
	grad     *Tensor
	retained bool
	hooks    []func(g *Tensor)
}

func newVariable(t *Tensor, maker *node) *variable {
	return &variable{node: maker, layout: t.geometry, dtype: t.dtype}
}

// A node is one recorded op.
type node struct {
	op       string
	modes    Modes
	order    uint64
	reportID uint64
	inputs   []*variable
	outputs  []*variable
	saved    []savedTensor
	steps    []func(f *flow)
	// hasKernels is set if a step is not made of ops alone. Its gradient then comes from tangent.
	hasKernels bool
	tangent    func(d *tangent) []*Tensor
	// checkpoint computes again the saved tensors that have no storage, if any.
	checkpoint *checkpointed
	// running is held while a pass that retains the node uses what it saved.
	running sync.Mutex
	// isView is set for the node of a view, which saves nothing and so may serve any number of passes.
	isView bool
	// released is set once a pass has run the node and dropped what it saved. No other pass can then go through it.
	released atomic.Bool

	// These back the slices above and are large enough for most ops, so that a node is one allocation.
	inputRoom  [4]*variable
	outputRoom [1]*variable
	savedRoom  [5]savedTensor
	stepRoom   [2]func(f *flow)
}

type savedTensor struct {
	*Tensor
	version uint64
	// history is that of the values, for a pass that is recorded. It may have another shape.
	history *variable
	// source is the temporary that was saved, until it is known whether that is a result.
	source *Tensor
}

var nodeCount atomic.Uint64

// produce records outputs as the node's.
func (n *node) produce(outputs []*Tensor) {
	n.order = nodeCount.Add(1)
	for _, y := range outputs {
		y.variable = nil
		if !n.isView {
			// If y is a view, its base is a temporary with no history, which y need not keep.
			y.base = nil
		}
		if y.dtype.IsFloat() {
			y.variable = newVariable(y, n)
		}
		n.outputs = append(n.outputs, y.variable)
	}
	for i := range n.saved {
		if s := &n.saved[i]; s.source != nil && slices.Contains(outputs, s.source) {
			s.history = s.source.variable
		}
		n.saved[i].source = nil
	}
}

// needs reports whether any of inputs, which may be nil, must get a gradient.
func (c *call) needs(inputs ...*Tensor) bool {
	if c.modes.NoGrad {
		return false
	}
	for _, t := range inputs {
		if t != nil && t.tracked() {
			return true
		}
	}
	return false
}

// passEnded is set from the end of a Backward until an op is next put on the tape. The queue
// is told of both moments, from which it learns where the steps of a plain training loop begin.
var passEnded atomic.Bool

// recording returns the op's node, and makes it at the first call.
func (c *call) recording() *node {
	if c.node == nil {
		if passEnded.Load() && passEnded.Swap(false) {
			backend.NoteForward()
		}
		n := &node{op: c.op, modes: c.modes}
		n.inputs, n.outputs, n.saved, n.steps = n.inputRoom[:0], n.outputRoom[:0], n.savedRoom[:0], n.stepRoom[:0]
		c.node = n
		if r := c.outermostReport(); r != nil {
			c.node.reportID = r.event.ID
		}
	}
	return c.node
}

// save keeps t, which is nil, an input or a result, for the backward pass. That pass
// fails if t is changed in place before it. Gradients must use the result, never t.
func (c *call) save(t *Tensor) *Tensor { return c.saveOperand(t, t) }

// saveOperand is save for a temporary that has input's values in another type, layout or shape.
func (c *call) saveOperand(t, input *Tensor) *Tensor {
	if t == nil {
		return nil
	}
	kept := c.saveWith(t, input.history())
	c.node.saved[len(c.node.saved)-1].source = input
	return kept
}

func (c *call) saveWith(t *Tensor, history *variable) *Tensor {
	n, kept := c.recording(), t.alias()
	n.saved = append(n.saved, savedTensor{Tensor: kept, version: t.store.version.Load(), history: history})
	if s := segments.Get(); s != nil {
		s.note(func() { s.saves = append(s.saves, savePlace{n, len(n.saved) - 1}) })
	}
	return kept
}

// target returns where the gradient of input goes, or nil if it needs none.
func (c *call) target(input *Tensor) *variable {
	if !c.needs(input) {
		return nil
	}
	n, v := c.recording(), input.history()
	n.inputs = append(n.inputs, v)
	return v
}

// backward declares a step of the op's backward pass that calls kernels. See tangent.
func (c *call) backward(step func(f *flow)) {
	c.step(step)
	c.node.hasKernels = true
}

// step declares a step of the op's backward pass that is made of ops.
func (c *call) step(step func(f *flow)) {
	n := c.recording()
	n.steps = append(n.steps, step)
}

// grad declares input's gradient as a function of the result's, which is written with
// ops. It may have any float type, and any shape that input broadcasts to.
func (c *call) grad(input *Tensor, of func(g *Tensor) *Tensor) {
	if to := c.target(input); to != nil {
		c.step(func(f *flow) { f.give(to, of(f.grad())) })
	}
}

func identity(g *Tensor) *Tensor { return g }

// saveIf is saveOperand, if the gradient that uses t has somewhere to go.
func (c *call) saveIf(to *variable, t, input *Tensor) *Tensor {
	if to == nil {
		return nil
	}
	return c.saveOperand(t, input)
}
