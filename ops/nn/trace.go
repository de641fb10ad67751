package nn

import (
	"cmp"
	"slices"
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
}

// A tracer follows Forward calls, and tells in which one each op ran. Any of its
// functions may be nil; enter and op are called with mu held.
type tracer struct {
	enter func(*call)
	exit  func(c *call, output *ops.Tensor)
	op    func(*call, ops.OpEvent) // the call is nil outside all layers

	finished atomic.Bool // goroutines that f started may outlive it

	mu     sync.Mutex
	nodes  map[any]*fields.Node
	top    *call
	madeIn map[uint64]*call // by op ID, for the backward pass
}

// tracers are those at work, outermost first, so that one can run inside another.
var tracers = scope.NewKey[[]*tracer]()

// trace runs f. Layers are named by their path in model, or if that is nil, in
// the outermost layer that runs.
func (t *tracer) trace(op string, model any, f func()) {
	t.nodes, t.madeIn = map[any]*fields.Node{}, map[uint64]*call{}
	if model != nil {
		t.index(fields.Walk(op, model))
	}
	defer turn.Keep()() // or steps in the background would change the model under f
	defer tracers.Enter(append(slices.Clip(tracers.Get()), t))()
	defer layerhook.Install(announce)()
	defer t.finished.Store(true)
	if t.op != nil {
		defer ops.Watch(t.watch)()
	}
	f()
}

func announce(layer any, _ []any) func([]any) {
	active := tracers.Get()
	calls := make([]*call, len(active))
	for i, t := range active {
		if !t.finished.Load() {
			calls[i] = t.push(layer)
		}
	}
	return func(outputs []any) {
		for i, t := range active {
			if calls[i] != nil {
				t.pop(calls[i], firstTensor(outputs))
			}
		}
	}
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
func (t *tracer) find(layer any) *fields.Node {
	if n := t.nodes[fields.Identity(layer)]; n != nil {
		return n
	}
	root := fields.Walk("nn", layer)
	if n := t.nodes[fields.ContentIdentity(root)]; n != nil {
		return n
	}
	prefix := fields.TypeName(layer)
	if t.top != nil {
		if n := onlyOfType(t.top.node, prefix); n != nil && fields.Identity(layer) == nil && len(root.Children) == 0 {
			return n
		}
		prefix = fields.Join(t.top.node.Path, prefix)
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

// push returns nil if the layer in hand announces itself again.
func (t *tracer) push(layer any) *call {
	t.mu.Lock()
	defer t.mu.Unlock()
	node := t.find(layer)
	c := &call{name: cmp.Or(node.Path, fields.TypeName(layer)), node: node, parent: t.top}
	if t.top != nil {
		if t.top.node == node {
			return nil
		}
		c.depth = t.top.depth + 1
	}
	t.top = c
	if t.enter != nil {
		t.enter(c)
	}
	return c
}

func (t *tracer) pop(c *call, output *ops.Tensor) {
	t.mu.Lock()
	t.top = c.parent
	t.mu.Unlock()
	// Unlocked, because exit may run ops, which come back to watch.
	if t.exit != nil && output != nil {
		t.exit(c, output)
	}
}

func (t *tracer) watch(event ops.OpEvent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.top
	if event.Backward {
		c = t.madeIn[event.ID]
	} else if c != nil {
		t.madeIn[event.ID] = c
	}
	t.op(c, event)
}
