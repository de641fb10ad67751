package ops

import (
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
	// A lasting node is a view's. It holds nothing, and may serve any number of passes.
	lasting bool
	spent   atomic.Bool

	// The slices begin in these, which suit most ops.
	inputRoom  [4]*variable
	outputRoom [1]*variable
	savedRoom  [5]savedTensor
	stepRoom   [2]func(f *flow)
}

type savedTensor struct {
	*Tensor
	version uint64
}

var nodeCount atomic.Uint64

// produce records outputs as the node's.
func (n *node) produce(outputs []*Tensor) {
	n.order = nodeCount.Add(1)
	for _, y := range outputs {
		y.variable = nil
		if !n.lasting {
			y.base = nil // if it is a view, then of a temporary with no history
		}
		if y.dtype.IsFloat() {
			y.variable = newVariable(y, n)
		}
		n.outputs = append(n.outputs, y.variable)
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

func (c *call) recording() *node {
	if c.node == nil {
		n := &node{op: c.op, modes: c.modes}
		n.inputs, n.outputs, n.saved, n.steps = n.inputRoom[:0], n.outputRoom[:0], n.savedRoom[:0], n.stepRoom[:0]
		c.node = n
		if r := c.outermostReport(); r != nil {
			c.node.reportID = r.event.ID
		}
	}
	return c.node
}

// save keeps t, which may be nil, for the backward pass. That pass fails if t is
// changed in place before it. Gradients must use the result, never t.
func (c *call) save(t *Tensor) *Tensor {
	if t == nil {
		return nil
	}
	n, kept := c.recording(), t.alias()
	n.saved = append(n.saved, savedTensor{kept, t.store.version.Load()})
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

// backward declares a step of the op's backward pass.
func (c *call) backward(step func(f *flow)) {
	n := c.recording()
	n.steps = append(n.steps, step)
}

// grad declares input's gradient as a function of the result's. It may have any
// float type, and any shape that input broadcasts to.
func (c *call) grad(input *Tensor, of func(g *Tensor) *Tensor) {
	if to := c.target(input); to != nil {
		c.backward(func(f *flow) { f.give(to, of(f.grad())) })
	}
}

func identity(g *Tensor) *Tensor { return g }

// saveIf saves t only if the gradient that uses it has somewhere to go.
func (c *call) saveIf(to *variable, t *Tensor) *Tensor {
	if to == nil {
		return nil
	}
	return c.save(t)
}
