package nn

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"kiln/internal/layerhook"
	"kiln/internal/scope"
	"kiln/internal/turn"
	"kiln/ops"
	"kiln/ops/internal/fields"
)

// A call is one run of a layer's Forward.
type call struct {
	name   string // the field path, or for the model itself its type
	node   *fields.Node
	parent *call
	depth  int
	number int // 1 for the layer's first call, and so on

	attentions atomic.Int32 // how many it has run itself
}

// A site is a place where a tensor passes: a call's input or output, or a part of its attention.
type site struct {
	*call
	part string
}

func (s site) address() address { return address{s.name, s.number, s.part} }

// numbered returns "input" for the first of a kind, then "input2", and so on.
func numbered(part string, n int) string {
	if n == 1 {
		return part
	}
	return part + strconv.Itoa(n)
}

// A tracer follows Forward calls, and tells in which one each op ran. Any of its
// functions may be nil, and goroutines may call them at once, except for enter and
// op, which are called with mu held.
type tracer struct {
	enter func(*call)
	// evaluates reports whether a call must run in evaluation mode.
	evaluates func(*call) bool
	// edit returns what goes on from a site. After all the tracers' edits, see looks at it.
	edit func(site, *ops.Tensor) *ops.Tensor
	see  func(site, *ops.Tensor)
	// needsWeights reports whether an attention must compute its weights, which is slower.
	// Only a tracer that has this function sees the parts of attentions.
	needsWeights func(site) bool
	// attended is given an attention once it has run, with the site of its weights.
	attended func(site, attended, *ops.Tensor)
	op       func(*call, ops.OpEvent) // the call is nil outside all layers

	finished atomic.Bool // goroutines that f started may outlive it

	mu     sync.Mutex
	nodes  map[any]*fields.Node
	counts map[string]int   // of calls, by name
	madeIn map[uint64]*call // by op ID, for the backward pass
}

// A frame is a tracer, and the call that a goroutine is in, which is nil outside all layers.
type frame struct {
	*tracer
	current *call
	// recount is nil unless ops.Checkpoint is running layers for the second time. Their calls are then
	// numbered from here, and edited as before, even if the tracer has finished, but not shown to it again.
	recount map[string]int
}

// forRerun returns frames that number their calls from now on as the given ones will.
func forRerun(given []frame) (forks []frame) {
	for _, f := range given {
		if f.ended() {
			continue
		}
		f.mu.Lock()
		f.recount = maps.Clone(f.callCounts())
		f.mu.Unlock()
		if c := f.current; c != nil {
			f.current = &call{name: c.name, node: c.node, parent: c.parent, depth: c.depth, number: c.number}
			f.current.attentions.Store(c.attentions.Load())
		}
		forks = append(forks, f)
	}
	return forks
}

func (f frame) rerunning() bool { return f.recount != nil }

func (f frame) ended() bool { return f.finished.Load() && !f.rerunning() }

// callCounts needs mu to be held.
func (f frame) callCounts() map[string]int {
	if f.rerunning() {
		return f.recount
	}
	return f.counts
}

// frames has one for each tracer at work, outermost first, so that one can run inside another.
var frames = scope.NewKey[[]frame]().Bookmarked(forRerun)

func activeFrames() []frame { return slices.DeleteFunc(slices.Clone(frames.Get()), frame.ended) }

// trace runs f. Layers are named by their path from root, or if that is nil, from
// the outermost layer that runs.
func (t *tracer) trace(root *fields.Node, f func()) {
	t.nodes, t.counts, t.madeIn = map[any]*fields.Node{}, map[string]int{}, map[uint64]*call{}
	if root != nil {
		t.index(root)
	}
	// The turn is kept, or training in the background would change the model while f runs.
	defer turn.Keep()()
	defer frames.Enter(append(activeFrames(), frame{tracer: t}))()
	defer layerhook.Install(announce)()
	defer t.finished.Store(true)
	if t.needsWeights != nil {
		defer layerhook.Attention.Enter(attend)()
	}
	if t.op != nil {
		defer ops.Watch(t.watch)()
	}
	f()
}

// walkOptional returns the tree of a model that may be nil.
func walkOptional(op string, model any) *fields.Node {
	if model == nil {
		return nil
	}
	return fields.Walk(op, model)
}

// announce is the layer hook.
func announce(layer any, inputs []any) (exit func(outputs []any)) {
	inside := activeFrames()
	var begun []frame
	for i, f := range inside {
		if c := f.begin(layer); c != nil {
			inside[i].current = c
			begun = append(begun, inside[i])
		}
	}
	passTensors(begun, "input", inputs)
	leave := frames.Enter(inside)
	if slices.ContainsFunc(begun, func(f frame) bool { return f.evaluates != nil && f.evaluates(f.current) }) {
		var evaluating scope.Scope
		ops.Eval(func() { evaluating = scope.Current() })
		// This scope needs no leave of its own, since the one above restores the scope from before both.
		evaluating.Enter()
	}
	return func(outputs []any) {
		leave()
		passTensors(begun, "output", outputs)
	}
}

// passTensors passes each tensor among values, and stores the result in its place.
func passTensors(to []frame, part string, values []any) {
	count := 0
	for i, value := range values {
		if x, ok := value.(*ops.Tensor); ok {
			if count++; x != nil {
				values[i] = pass(to, func(int) string { return numbered(part, count) }, x)
			}
		}
	}
}

// pass lets each frame's tracer edit x, and then shows them all the result. part(i)
// is what frame i calls x.
func pass(to []frame, part func(i int) string, x *ops.Tensor) *ops.Tensor {
	for i, f := range to {
		if f.edit != nil {
			x = f.edit(site{f.current, part(i)}, x)
		}
	}
	for i, f := range to {
		if f.see != nil && !f.rerunning() {
			f.see(site{f.current, part(i)}, x)
		}
	}
	return x
}

// unseen runs f, hiding from t the layers that it calls.
func (t *tracer) unseen(f func()) {
	defer frames.Enter(slices.DeleteFunc(activeFrames(), func(other frame) bool { return other.tracer == t }))()
	f()
}

func firstTensor(values []any) *ops.Tensor {
	for _, v := range values {
		if t, ok := v.(*ops.Tensor); ok && t != nil {
			return t
		}
	}
	return nil
}

func (t *tracer) index(root *fields.Node) {
	root.Each(func(n *fields.Node) {
		if n.Tensor != nil || n.First != nil {
			return
		}
		for _, id := range []any{fields.Identity(n.Value), fields.ContentIdentity(n)} {
			if id != nil && t.nodes[id] == nil {
				t.nodes[id] = n
			}
		}
	})
}

// find returns the node of layer. One that is no field of the model is named by
// its type, under the layer that called it.
func (t *tracer) find(layer any, caller *call) *fields.Node {
	if n := t.nodes[fields.Identity(layer)]; n != nil {
		return n
	}
	root := fields.Walk("nn", layer)
	if n := t.nodes[fields.ContentIdentity(root)]; n != nil {
		return n
	}
	prefix := fields.TypeName(layer)
	if caller != nil {
		if n := onlyOfType(caller.node, prefix); n != nil && fields.Identity(layer) == nil && len(root.Children) == 0 {
			return n
		}
		prefix = fields.Join(caller.node.Path, prefix)
	}
	root.Each(func(n *fields.Node) { n.Path = fields.Join(prefix, n.Path) })
	t.index(root)
	return root
}

// onlyOfType tells which field an empty struct is, where its type alone does.
func onlyOfType(parent *fields.Node, typeName string) (only *fields.Node) {
	for _, n := range parent.Children {
		if n.Tensor == nil && fields.TypeName(n.Value) == typeName {
			if only != nil {
				return nil
			}
			only = n
		}
	}
	return only
}

// begin returns a new call of layer, or nil if that is the current one announcing itself again.
func (f frame) begin(layer any) *call {
	f.mu.Lock()
	defer f.mu.Unlock()
	node := f.find(layer, f.current)
	c := &call{name: cmp.Or(node.Path, fields.TypeName(layer)), node: node, parent: f.current}
	if f.current != nil {
		if f.current.node == node {
			return nil
		}
		c.depth = f.current.depth + 1
	}
	f.count(c)
	if f.enter != nil && !f.rerunning() {
		f.enter(c)
	}
	return c
}

// count numbers a call. mu must be held.
func (f frame) count(c *call) {
	f.callCounts()[c.name]++
	c.number = f.callCounts()[c.name]
}

func (t *tracer) watch(event ops.OpEvent) {
	var c *call
	for _, f := range frames.Get() {
		if f.tracer == t {
			c = f.current
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if event.Backward {
		c = t.madeIn[event.ID]
	} else if c != nil {
		t.madeIn[event.ID] = c
	}
	t.op(c, event)
}
