package ops

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"kiln/kernels"
)

// A pass is one run of the tape, from a result back to the leaves.
type pass struct {
	*call
	// pending holds each gradient until every op that adds to it has run.
	pending map[*variable]*Tensor
	// wanted says which finished gradients go to found. It is called with v locked.
	wanted func(v *variable) bool
	found  []foundGrad
	flow   flow // of the node that is running
}

type foundGrad struct {
	of   *variable
	grad *Tensor
}

// A flow is a node's part in a pass. Saved tensors and incoming gradients are
// its temporaries, so all that a gradient formula makes is discarded after it.
type flow struct {
	*call
	pass *pass
	// grads has one for each output, or nil where the output was not used.
	grads []*Tensor
}

// differentiate runs the tape back from root, whose gradient is seed. It returns as
// temporaries the gradients of targets, or if that is nil, all that are to be kept.
func (c *call) differentiate(root *variable, seed *Tensor, targets []*variable) []foundGrad {
	nodes, leaves := reachable(root)
	wanted, idle := (*variable).keepsGrad, map[*node]bool(nil)
	if targets != nil {
		wanted, idle = aimAt(targets, nodes)
	}
	for _, n := range nodes {
		if !idle[n] {
			c.checkNode(n)
		}
	}
	p := &pass{call: c, pending: make(map[*variable]*Tensor, 2*len(leaves)), wanted: wanted, found: make([]foundGrad, 0, len(leaves))}
	p.pending[root] = seed.alias()
	defer func() {
		for _, g := range p.pending {
			Discard(g)
		}
	}()
	for _, n := range nodes {
		if !idle[n] {
			p.run(n)
			continue
		}
		for _, v := range n.outputs {
			Discard(p.finish(v))
		}
	}
	for _, v := range leaves {
		Discard(p.finish(v))
	}
	return p.found
}

// aimAt returns a test for targets, and the nodes that lead to none of them.
func aimAt(targets []*variable, nodes []*node) (wanted func(*variable) bool, idle map[*node]bool) {
	set, oldest := map[*variable]bool{}, uint64(math.MaxUint64)
	for _, v := range targets {
		set[v] = true
		if v.node == nil {
			oldest = 0
		} else {
			oldest = min(oldest, v.node.order)
		}
	}
	idle = map[*node]bool{}
	leads := func(v *variable) bool { return set[v] || v.node != nil && !idle[v.node] }
	for _, n := range slices.Backward(nodes) {
		// A spent node has forgotten its inputs, which may be anything older.
		idle[n] = n.order <= oldest || !n.spent.Load() && !slices.ContainsFunc(n.inputs, leads)
	}
	return func(v *variable) bool { return set[v] }, idle
}

var lastTape atomic.Int64

// reachable returns the nodes behind root, latest first, and the leaves.
func reachable(root *variable) (nodes []*node, leaves []*variable) {
	// Models are differentiated again and again, so the last tape's size is a good guess.
	seenNode, seenLeaf := make(map[*node]bool, lastTape.Load()), make(map[*variable]bool, lastTape.Load())
	defer func() { lastTape.Store(int64(max(len(nodes), len(leaves)))) }()
	for stack := []*variable{root}; len(stack) > 0; {
		v := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		switch n := v.node; {
		case n == nil && !seenLeaf[v]:
			seenLeaf[v] = true
			leaves = append(leaves, v)
		case n != nil && !seenNode[n]:
			seenNode[n] = true
			nodes = append(nodes, n)
			stack = append(stack, n.inputs...)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.order, a.order) })
	return nodes, leaves
}

func (c *call) checkNode(n *node) {
	if n.spent.Load() {
		c.failSpent(n)
	}
	c.checkSaved(n)
}

func (c *call) checkSaved(n *node) {
	for _, s := range n.saved {
		if s.store.version.Load() != s.version {
			c.failf("a tensor of shape %v that %s needs for its gradient was changed in place (by an optimizer step, perhaps); "+
				"run the forward pass again, or change a Clone", s.shape, n.op)
		}
	}
}

func (c *call) failSpent(n *node) {
	c.failf("a second Backward cannot go through %s, as the first released what it had saved; "+
		"run the forward pass again, or Detach what is kept from an earlier step", n.op)
}

func (p *pass) run(n *node) {
	if !n.lasting {
		if n.spent.Swap(true) {
			p.failSpent(n)
		}
		defer n.release()
	}
	f := &p.flow
	*f = flow{begin(n.op), p, f.grads[:0]}
	defer f.end()
	f.modes = n.modes
	f.modes.NoGrad = true
	for _, s := range n.saved {
		f.own(s.Tensor)
	}
	used := false
	for _, v := range n.outputs {
		g := p.finish(v)
		if f.grads = append(f.grads, g); g != nil {
			f.inputs, used = append(f.inputs, f.own(g)), true
		}
	}
	if !used {
		return
	}
	p.checkSaved(n) // again, as hooks have run since
	for _, step := range n.steps {
		step(f)
	}
	if f.report != nil {
		f.reportBackward(n)
	}
}

// release lets go of all that the node kept alive.
func (n *node) release() {
	n.inputs, n.saved, n.steps = nil, nil, nil
	clear(n.inputRoom[:])
	clear(n.savedRoom[:])
	clear(n.stepRoom[:])
}

// finish returns v's whole gradient, or nil, after showing it to whoever asked.
func (p *pass) finish(v *variable) *Tensor {
	g := p.pending[v]
	if g == nil {
		return nil
	}
	v.mu.Lock()
	hooks, wanted := v.hooks, p.wanted(v)
	v.mu.Unlock()
	if wanted {
		p.found = append(p.found, foundGrad{v, p.plain(g)})
	}
	for _, hook := range hooks {
		hook(p.export(g, v))
	}
	delete(p.pending, v)
	return g
}

// export returns a copy of v's gradient that users may keep and change.
func (c *call) export(g *Tensor, v *variable) *Tensor {
	return c.copyAs(g, v.dtype, v.layout.packed()).alias()
}

// grad returns the gradient of the op's first result.
func (f *flow) grad() *Tensor { return f.grads[0] }

// give adds g to the gradient of to, summing over the axes that to was stretched
// along. It does nothing when to is nil.
func (f *flow) give(to *variable, g *Tensor) {
	if to == nil {
		return
	}
	g = f.sumTo(g, to.layout.shape, to.dtype)
	if earlier := f.pass.pending[to]; earlier != nil {
		g = f.accumulate(earlier, g, to.dtype)
		defer Discard(earlier)
	}
	f.pass.pending[to] = g.alias()
}

// accumulate returns sum + g, in sum's own memory if nobody else can see that.
func (c *call) accumulate(sum, g *Tensor, dtype DType) *Tensor {
	add := formula{kernels.Axpby, 1, 1}
	if sum.dtype == dtype && !sum.store.Shared() && sum.liesLike(sum.packed()) {
		return run(sum, add, sum, g)
	}
	return c.apply(dtype, add, sum, g)
}

// takePending hands over what to has been given so far, if that has the type and
// layout of like, for a kernel that can add it in passing. Otherwise it returns nil.
func (f *flow) takePending(to *variable, like *Tensor) *Tensor {
	g := f.pass.pending[to]
	if g == nil || g.dtype != like.dtype || !g.liesLike(like.geometry) {
		return nil
	}
	delete(f.pass.pending, to)
	g.geometry = geometry{g.offset, like.shape, like.strides}
	return f.own(g)
}
