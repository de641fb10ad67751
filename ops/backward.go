package ops

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// A pass is one run of the tape, from a result back to the leaves.
type pass struct {
	*call
	passOptions
	// pending holds each gradient until every op that adds to it has run.
	pending map[*variable]pendingGrad
	// wanted says which finished gradients go to found. It is called with v locked.
	wanted func(v *variable) bool
	found  []foundGrad
	flow   flow // of the node that is running
}

type passOptions struct {
	// retain keeps what the nodes saved, for another pass. record gives the gradients a history, and needs it.
	retain, record bool
	// onLeaf, if set, gets each leaf's gradient as soon as the last node that adds to it has run, so that the ranks of a
	// job can sum it while the pass goes on. The pass then does not return the gradients of leaves.
	onLeaf func(foundGrad)
}

type foundGrad struct {
	of   *variable
	grad *Tensor
}

// A flow is the call in which a pass runs one node. Saved tensors and incoming gradients are
// its temporaries, so all that a gradient formula makes is discarded after it.
type flow struct {
	*call
	// given is where the node's steps put gradients.
	given map[*variable]pendingGrad
	// grads has one for each output, or nil where the output was not used.
	grads []*Tensor
}

// differentiate runs the tape back from root, whose gradient is seed. It returns as
// temporaries the gradients of targets, or if that is nil, all that are to be kept.
func (c *call) differentiate(root *variable, seed *Tensor, targets []*variable, options passOptions) []foundGrad {
	nodes, leaves := reachable(root, oldestOf(targets))
	wanted, idle := (*variable).keepsGrad, map[*node]bool(nil)
	if targets != nil {
		wanted, idle = pruneTo(targets, nodes)
	}
	for _, n := range nodes {
		if !idle[n] {
			c.checkNode(n)
		}
	}
	p := &pass{
		call: c, passOptions: options, wanted: wanted,
		pending: make(map[*variable]pendingGrad, 16), found: make([]foundGrad, 0, len(leaves)),
	}
	first := seed.alias()
	if p.pending[root] = (pendingGrad{sum: first}); p.record {
		first.variable = seed.history()
	}
	defer func() {
		for _, g := range p.pending {
			g.discard()
		}
	}()
	var completes map[*node][]*variable
	if p.onLeaf != nil {
		completes = leavesByLastNode(nodes)
	}
	for _, n := range nodes {
		if idle[n] {
			p.finishAll(n.outputs)
		} else {
			p.run(n)
		}
		if complete := completes[n]; complete != nil {
			p.finishLeaves(complete)
		}
	}
	p.finishLeaves(leaves) // those that are still pending
	return p.found
}

// leavesByLastNode lists each leaf under the last of nodes that has it as an input. The
// pass runs nodes in order, so after that one nothing more is added to the leaf's gradient.
func leavesByLastNode(nodes []*node) map[*node][]*variable {
	leaves, seen := map[*node][]*variable{}, map[*variable]bool{}
	for _, n := range slices.Backward(nodes) {
		for _, v := range n.inputs {
			if v.node == nil && !seen[v] {
				seen[v] = true
				leaves[n] = append(leaves[n], v)
			}
		}
	}
	return leaves
}

// oldestOf returns the order of the oldest node that made one of targets, or 0 if there is a leaf or none.
func oldestOf(targets []*variable) (oldest uint64) {
	for i, v := range targets {
		if v.node == nil {
			return 0
		}
		if i == 0 || v.node.order < oldest {
			oldest = v.node.order
		}
	}
	return oldest
}

// pruneTo returns a test for targets, and the nodes that the pass can skip since they lead to none of them.
func pruneTo(targets []*variable, nodes []*node) (wanted func(*variable) bool, idle map[*node]bool) {
	set, oldest := map[*variable]bool{}, oldestOf(targets)
	for _, v := range targets {
		set[v] = true
	}
	idle = map[*node]bool{}
	leads := func(v *variable) bool { return set[v] || v.node != nil && !idle[v.node] }
	for _, n := range slices.Backward(nodes) {
		// A node that an earlier backward pass has used no longer knows its inputs, so it may lead to any older variable.
		idle[n] = n.order <= oldest || !n.released.Load() && !slices.ContainsFunc(n.inputs, leads)
	}
	return func(v *variable) bool { return set[v] }, idle
}

// lastTape is the size of the latest tape that was walked to its leaves.
var lastTape atomic.Int64

// reachable returns the nodes behind root, latest first, and the leaves. It does not
// look behind nodes as old as oldest.
func reachable(root *variable, oldest uint64) (nodes []*node, leaves []*variable) {
	// Models are differentiated again and again, so the last tape's size is a good guess.
	guess := int64(0)
	if oldest == 0 {
		guess = lastTape.Load()
		defer func() { lastTape.Store(int64(max(len(nodes), len(leaves)))) }()
	}
	seenNode, seenLeaf := make(map[*node]bool, guess), make(map[*variable]bool, guess)
	for stack := []*variable{root}; len(stack) > 0; {
		v := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		switch n := v.node; {
		case n == nil && !seenLeaf[v]:
			seenLeaf[v] = true
			leaves = append(leaves, v)
		case n != nil && !seenNode[n]:
			seenNode[n] = true
			if nodes = append(nodes, n); n.order > oldest {
				stack = append(stack, n.inputs...)
			}
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.order, a.order) })
	return nodes, leaves
}

func (c *call) checkNode(n *node) {
	if n.released.Load() {
		c.failReleased(n)
	}
	c.checkSaved(n)
}

func (c *call) checkSaved(n *node) {
	for _, s := range n.saved {
		if s.store != nil && s.store.version.Load() != s.version {
			c.failf("a tensor of shape %v that %s needs for its gradient was changed in place (by an optimizer step, perhaps); "+
				"run the forward pass again, or change a Clone", s.shape, n.op)
		}
	}
}

func (c *call) failReleased(n *node) {
	c.failf("a second Backward cannot go through %s, as the first released what it had saved; "+
		"run the forward pass again, use BackwardRetaining for the first, or Detach what is kept from an earlier step", n.op)
}

// enter begins the work of the pass for one op, or for none.
func (p *pass) enter(op string, modes Modes) *flow {
	f := &p.flow
	*f = flow{begin(op), p.pending, f.grads[:0]}
	f.modes, f.modes.NoGrad = modes, !p.record
	return f
}

func (p *pass) run(n *node) {
	if n.checkpoint != nil {
		n.checkpoint.restore()
	}
	releases := !n.isView && !p.retain
	if releases {
		if n.released.Swap(true) {
			p.failReleased(n)
		}
		defer n.release()
	}
	f := p.enter(n.op, n.modes)
	defer f.end()
	if releases {
		for _, s := range n.saved {
			f.own(s.Tensor)
		}
	}
	for _, v := range n.outputs {
		g := p.finish(f.call, v)
		if f.grads = append(f.grads, g); g != nil {
			f.inputs = append(f.inputs, g)
		}
	}
	if len(f.inputs) == 0 {
		return
	}
	if !releases && len(n.saved) > 0 {
		defer f.borrowSaved(n)()
	}
	p.checkSaved(n) // again, as hooks have run since
	if p.record && n.hasKernels {
		f.runKernels(n)
	} else {
		for _, step := range n.steps {
			step(f)
		}
	}
	if f.report != nil {
		f.reportBackward(n)
	}
}

// borrowSaved lets the flow's ops treat what n saved as its temporaries, until giveBack is called.
func (f *flow) borrowSaved(n *node) (giveBack func()) {
	n.running.Lock()
	saved := n.saved
	for _, s := range saved {
		if s.scope = f.call; !f.modes.NoGrad {
			s.variable = s.history
		}
	}
	return func() {
		for _, s := range saved {
			s.scope, s.variable = nil, nil
		}
		n.running.Unlock()
	}
}

// release lets go of all that the node kept alive.
func (n *node) release() {
	n.inputs, n.saved, n.steps, n.tangent, n.checkpoint = nil, nil, nil, nil, nil
	clear(n.inputRoom[:])
	clear(n.savedRoom[:])
	clear(n.stepRoom[:])
}

// finish returns v's whole gradient as a temporary of c, or nil if it has none. It adds it to found if it is wanted, and calls v's hooks.
func (p *pass) finish(c *call, v *variable) *Tensor {
	pending, ok := p.pending[v]
	if !ok {
		return nil
	}
	delete(p.pending, v)
	g := c.total(pending, v)
	v.mu.Lock()
	hooks, wanted := v.hooks, p.wanted(v)
	v.mu.Unlock()
	if wanted {
		p.found = append(p.found, foundGrad{v, p.own(c.keep(g))})
	}
	for _, hook := range hooks {
		hook(p.export(g, v))
	}
	return g
}

// finishAll finishes variables whose gradients go no further.
func (p *pass) finishAll(variables []*variable) {
	f := p.enter(p.op, p.modes)
	defer f.end()
	for _, v := range variables {
		p.finish(f.call, v)
	}
}

// finishLeaves is finishAll, but moves the gradients on to onLeaf if there is one. That waits until
// finishAll has dropped its own handles to them, so that they can be stored without a copy.
func (p *pass) finishLeaves(leaves []*variable) {
	earlier := len(p.found)
	if p.finishAll(leaves); p.onLeaf == nil {
		return
	}
	for _, found := range p.found[earlier:] {
		p.onLeaf(found)
	}
	p.found = p.found[:earlier]
}

// export returns a copy of v's gradient that users may keep and change.
func (c *call) export(g *Tensor, v *variable) *Tensor {
	return c.copyAs(g, v.dtype, v.layout.packed()).alias()
}

// grad returns the gradient of the op's first result.
func (f *flow) grad() *Tensor { return f.grads[0] }
