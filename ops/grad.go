package ops

import (
	"slices"

	"kiln/kernels"
)

// RequireGrad makes t a leaf, whose gradient Backward computes, and returns t.
// A tensor that already requires a gradient is left as it is.
func (t *Tensor) RequireGrad() *Tensor {
	c := begin("RequireGrad", t)
	defer c.end()
	c.needFloat("the tensor", t)
	if !t.tracked() {
		t.variable, t.base, t.parameter = newVariable(t, nil), nil, true
		t.noGradView = false
		t.outdateViews()
		t.store.learned.Store(true)
	}
	return t
}

// RequiresGrad reports whether t is a leaf, or was computed from one while
// gradients were being recorded.
func (t *Tensor) RequiresGrad() bool { return t.present("RequiresGrad").tracked() }

// IsParameter reports whether RequireGrad made t a leaf, even if it is now frozen.
func (t *Tensor) IsParameter() bool {
	return t.present("IsParameter").parameter && (t.variable == nil || t.variable.node == nil)
}

// Freeze undoes RequireGrad, drops the gradient and any hooks of OnGrad, and returns t.
func (t *Tensor) Freeze() *Tensor {
	if t.present("Freeze").tracked() && t.history().node != nil {
		panic(Errorf("Freeze", "needs a leaf, got the result of %s; use Detach", t.history().node.op))
	}
	t.ZeroGrad()
	if t.variable != nil && t.base == nil {
		t.variable = nil
		t.outdateViews()
	}
	return t
}

// Detach returns a view of t through which no gradient flows.
func (t *Tensor) Detach() *Tensor {
	c := begin("Detach", t)
	defer c.end()
	return c.result(c.plain(t))
}

// Backward adds the gradient of t, which has one element, to the Grad of each leaf
// that t was computed from. It releases what the forward pass saved, so it can
// run once for each forward pass.
func (t *Tensor) Backward() {
	c := begin("Backward", t)
	defer c.end()
	c.backwardToLeaves(t, c.unitSeed(t), passOptions{})
}

// BackwardRetaining is Backward, but keeps what the forward pass saved, so that another
// backward pass can go through the same ops. It is PyTorch's backward(retain_graph=True).
func (t *Tensor) BackwardRetaining() {
	c := begin("BackwardRetaining", t)
	defer c.end()
	c.backwardToLeaves(t, c.unitSeed(t), passOptions{retain: true})
}

// BackwardWith is Backward for a tensor of any shape, whose own gradient is g.
func (t *Tensor) BackwardWith(g *Tensor) {
	c := begin("BackwardWith", t, g)
	defer c.end()
	c.needFloat("the gradient", g)
	c.needShape("the gradient", g, t.shape...)
	c.backwardToLeaves(t, g, passOptions{})
}

func (c *call) unitSeed(t *Tensor) *Tensor {
	if t.count() != 1 {
		c.failf("needs a tensor of one element, got shape %v; take its Sum or Mean, or use BackwardWith", t.shape)
	}
	return c.full(floating(t.dtype), rowMajor(t.shape), 1)
}

func (c *call) rootOf(t *Tensor) *variable {
	if !t.tracked() {
		c.failf("the tensor has no history: it was made under NoGrad, or from no tensor that had RequireGrad")
	}
	return t.history()
}

// backwardToLeaves stores gradients only once all are known, so that a pass that
// fails leaves them as they were.
func (c *call) backwardToLeaves(t, seed *Tensor, options passOptions) {
	c.storeGrads(c.differentiate(c.rootOf(t), seed, nil, options))
}

func (c *call) storeGrads(all []foundGrad) {
	for i, found := range all {
		all[i].grad = found.of.makeRoom(c, found.grad)
	}
	for _, found := range all {
		found.of.addGrad(c, found.grad)
	}
	backend.NoteBackward()
	passEnded.Store(true)
}

// makeRoom takes all the memory that adding g will need, changing no value, and
// returns what to add.
func (v *variable) makeRoom(c *call, g *Tensor) *Tensor {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.grad == nil {
		return v.storable(c, g)
	}
	if v.grad.dtype != v.dtype || v.grad.store.Shared() {
		private := c.copyAs(v.grad, v.dtype, v.layout.packed())
		v.replaceGrad(private)
		Discard(private)
	}
	return g
}

// storable returns g, a temporary, or in its place a copy if g is shared or has gaps.
func (v *variable) storable(c *call, g *Tensor) *Tensor {
	layout := v.layout.packed()
	if !g.store.Shared() && g.liesLike(layout) {
		return g
	}
	defer Discard(g)
	return c.copyAs(g, v.dtype, layout)
}

func (v *variable) keepsGrad() bool { return v.node == nil || v.retained }

func (v *variable) addGrad(c *call, g *Tensor) {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer Discard(g)
	switch add := (formula{kernels.Axpby, 1, 1}); {
	case v.grad == nil:
		v.replaceGrad(v.storable(c, g))
	case v.grad.dtype == v.dtype && !v.grad.store.Shared():
		run(v.grad, add, v.grad, g)
	default:
		v.replaceGrad(v.storable(c, c.apply(v.dtype, add, v.grad, g)))
	}
}

// replaceGrad takes a handle of its own to g, which may be nil. v must be locked.
func (v *variable) replaceGrad(g *Tensor) {
	old := v.grad
	v.grad = nil
	if g != nil {
		v.grad = g.alias()
	}
	Discard(old)
}

// Grad returns the gradient that Backward has gathered for t, or nil if there is
// none. Only leaves keep theirs, and tensors that had RetainGrad.
func (t *Tensor) Grad() *Tensor {
	c := begin("Grad", t)
	defer c.end()
	v := t.variable
	if v == nil {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.grad == nil {
		return nil
	}
	if v.grad.dtype != v.dtype {
		v.replaceGrad(c.copyAs(v.grad, v.dtype, v.layout.packed()))
	}
	return v.grad.alias()
}

// storedGrad returns t's gradient as it is kept, or nil.
func (c *call) storedGrad(t *Tensor) *Tensor {
	v := t.variable
	if v == nil {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.grad == nil {
		return nil
	}
	return c.plain(v.grad)
}

// SetGrad replaces t's gradient with a copy of g. A nil g drops it.
func (t *Tensor) SetGrad(g *Tensor) {
	c := beginWith("SetGrad", []*Tensor{t}, g)
	defer c.end()
	v := c.settledVariable(t)
	if g != nil {
		c.needShape("the gradient", g, t.shape...)
		g = c.copyAs(g, t.dtype, t.packed())
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.replaceGrad(g)
}

// ZeroGrad drops t's gradient, so that Grad returns nil until the next Backward.
func (t *Tensor) ZeroGrad() {
	if v := t.present("ZeroGrad").variable; v != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.replaceGrad(nil)
	}
}

// RetainGrad makes Backward keep the gradient of t though it is no leaf, and returns t.
func (t *Tensor) RetainGrad() *Tensor {
	t.changeVariable("RetainGrad", func(v *variable) { v.retained = true })
	return t
}

// OnGrad has each Backward that reaches t call hook with a copy of t's gradient.
func (t *Tensor) OnGrad(hook func(g *Tensor)) {
	needFunction("OnGrad", hook != nil)
	t.changeVariable("OnGrad", func(v *variable) { v.hooks = append(slices.Clip(v.hooks), hook) })
}

func (t *Tensor) changeVariable(op string, change func(v *variable)) {
	c := begin(op, t)
	defer c.end()
	v := c.settledVariable(t)
	v.mu.Lock()
	defer v.mu.Unlock()
	change(v)
}

// settledVariable returns the variable that later ops on t will use.
func (c *call) settledVariable(t *Tensor) *variable {
	if v := c.rootOf(t); v != t.variable {
		t.variable, t.edits = v, t.base.edits
	}
	return t.variable
}

// HasOnGrad reports whether [Tensor.OnGrad] has given t a hook.
func (t *Tensor) HasOnGrad() bool {
	v := t.present("HasOnGrad").variable
	if v == nil {
		return false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.hooks) > 0
}
