package optim

import (
	"slices"

	"kiln/ops"
)

// The names of a parameter's state.
const (
	firstMoment    = "exp_avg"
	secondMoment   = "exp_avg_sq"
	stepCount      = "step"
	momentumBuffer = "momentum_buffer"
	// A master is the float32 value of a bfloat16 parameter, which would round most updates away.
	master = "master"
)

// A group is parameters that share settings.
type group struct {
	settings
	params []*ops.Tensor
	state  map[string][]*ops.Tensor // by name, one for each of params
}

func newGroup(s settings, adam bool) *group {
	g := &group{settings: s, state: map[string][]*ops.Tensor{}}
	if adam {
		g.state[firstMoment], g.state[secondMoment], g.state[stepCount] = nil, nil, nil
	} else if s.momentum > 0 {
		g.state[momentumBuffer] = nil
	}
	return g
}

// adam reports whether the group is updated by AdamW's rule.
func (g *group) adam() bool {
	_, ok := g.state[firstMoment]
	return ok
}

// add appends p with its existing state, and creates any state that is missing from has.
func (g *group) add(p *ops.Tensor, has map[string]*ops.Tensor) {
	g.makeRoomFor(p)
	for name := range g.state {
		t := has[name]
		switch {
		case name == stepCount && t == nil:
			t = ops.NewInts([]int{0}, 1)
		case name == stepCount || name == master && p.DType() == ops.Float32:
		case name == master && t == nil:
			t = float32Copy(p)
		case t == nil:
			t = ops.ZerosLike(p).To(ops.Float32)
		case t.DType() != ops.Float32:
			t = float32Copy(t)
		}
		g.state[name] = append(g.state[name], t)
	}
}

// makeRoomFor appends p, whose state the caller then appends under each name.
func (g *group) makeRoomFor(p *ops.Tensor) {
	if g.state[master] == nil && p.DType() != ops.Float32 {
		g.state[master] = make([]*ops.Tensor, len(g.params))
	}
	g.params = append(g.params, p)
}

func (g *group) stateOf(i int) map[string]*ops.Tensor {
	g.upgrade()
	return g.storedState(i)
}

func (g *group) storedState(i int) map[string]*ops.Tensor {
	state := map[string]*ops.Tensor{}
	for name, tensors := range g.state {
		if tensors[i] != nil {
			state[name] = tensors[i]
		}
	}
	return state
}

// upgrade gives float32 state to bfloat16 parameters, which lack it in a session of format 1.
func (g *group) upgrade() {
	if g.state[master] != nil || !slices.ContainsFunc(g.params, func(p *ops.Tensor) bool { return p.DType() != ops.Float32 }) {
		return
	}
	upgraded := newGroup(g.settings, g.adam())
	for i, p := range g.params {
		upgraded.add(p, g.storedState(i))
	}
	*g = *upgraded
}

// inFloat32 calls update with each bfloat16 parameter replaced by its float32 master, and then rounds the masters into the parameters.
func (g *group) inFloat32(update func(params []*ops.Tensor)) {
	g.upgrade()
	if g.state[master] == nil {
		update(g.params)
		return
	}
	params := slices.Clone(g.params)
	var rounded, exact []*ops.Tensor
	for i, m := range g.state[master] {
		if p := params[i]; m != nil && p.HasGrad() {
			// Where the float32 copy no longer rounds to the parameter, the parameter was set from outside, as by nn.Load, and its value is
			// taken.
			m.CopyFrom(ops.Where(m.To(p.DType()).Eq(p), m, p))
			params[i] = m.Detach().RequireGrad()
			params[i].SetGrad(p.Grad())
			rounded, exact = append(rounded, p), append(exact, m)
		}
	}
	update(params)
	ops.LerpAll(rounded, exact, 1)
}

// float32Copy keeps t's layout, since a fused update needs a parameter and its state to be laid out alike.
func float32Copy(t *ops.Tensor) *ops.Tensor {
	return ops.ZerosLike(t).To(ops.Float32).CopyFrom(t.Detach())
}
