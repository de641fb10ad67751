package optim

import (
	"maps"
	"slices"
	"sync"
	"weak"

	"kiln/internal/ranks"
	"kiln/ops"
	"kiln/ops/internal/collective"
)

// A Shardable is an optimizer whose state can be divided among the ranks of a job, as a trainer
// with ShardOptimizer does. AdamW, SGD and Muon are.
type Shardable interface {
	Optimizer
	// Shard has the next Step update only the parameters that owners gives to this rank, and frees the state of the others.
	Shard(owners map[*ops.Tensor]int)
	// Gather gives every rank the whole state again. All ranks call it. A Step that does not follow Shard does so by itself.
	Gather()
}

// A sharding is how an optimizer's state is divided among the ranks.
type sharding struct {
	owners  map[*ops.Tensor]int // nil while every rank has it all
	asked   bool                // Shard was called since the last Step
	dropped map[*ops.Tensor]bool
}

// Shard has the next Step update only the parameters that owners gives to this rank, and frees the state of the others.
func (o *grouped) Shard(owners map[*ops.Tensor]int) {
	if !maps.Equal(owners, o.sharding.owners) {
		o.Gather()
		o.keepState(func(p *ops.Tensor) bool { return owners[p] == ranks.Rank() })
		o.sharding.owners = maps.Clone(owners)
		sharded.Lock()
		defer sharded.Unlock()
		if !slices.Contains(sharded.optimizers, weak.Make(o)) {
			sharded.optimizers = append(sharded.optimizers, weak.Make(o))
		}
	}
	o.sharding.asked = true
}

// Gather gives every rank the whole of a state that is sharded. All ranks call it.
func (o *grouped) Gather() {
	if o.sharding.owners == nil {
		return
	}
	g := ranks.Joined()
	if g == nil {
		panic(ops.Errorf("optim", "the other ranks have left with their parts of the optimizer's state; load a checkpoint into a new optimizer"))
	}
	o.keepState(func(*ops.Tensor) bool { return true })
	shards := make([][]*ops.Tensor, g.Size)
	for _, p := range o.Params() {
		state, owner := o.State(p), o.sharding.owners[p]
		for _, key := range slices.Sorted(maps.Keys(state)) {
			shards[owner] = append(shards[owner], state[key])
		}
	}
	for owner, shard := range shards {
		collective.Broadcast(g, "optim", "its part of an optimizer's state", shard, owner)
	}
	o.sharding = sharding{}
}

// keepState frees the state of the parameters that keep rejects, and makes new state for any others that lack it.
func (o *grouped) keepState(keep func(*ops.Tensor) bool) {
	o.sharding.dropped = map[*ops.Tensor]bool{}
	for _, p := range o.Params() {
		if !keep(p) {
			o.sharding.dropped[p] = true
		}
	}
	o.regroup(func(_ *ops.Tensor, old settings) settings { return old })
}

// sharded lists the optimizers that have been sharded, in the same order on every rank.
var sharded struct {
	sync.Mutex
	optimizers []weak.Pointer[grouped]
}

// GatherAll is Gather for every optimizer of this package. %save calls it.
func GatherAll() {
	sharded.Lock()
	optimizers := slices.Clone(sharded.optimizers)
	sharded.Unlock()
	for _, pointer := range optimizers {
		// The collector may have freed one on some ranks and not yet on others.
		o, g := pointer.Value(), ranks.Joined()
		var alive []byte
		if o != nil {
			alive = []byte{1}
		}
		if g != nil && !slices.ContainsFunc(collective.Meet(g, "optim", "gathering the optimizers' state", alive), func(a []byte) bool { return len(a) == 0 }) {
			o.Gather()
		}
	}
}

// without returns the group less the dropped parameters, with the same state.
func (g *group) without(dropped map[*ops.Tensor]bool) *group {
	if len(dropped) == 0 {
		return g
	}
	kept := newGroup(g.settings, g.adam())
	for i, p := range g.params {
		if !dropped[p] {
			kept.add(p, g.storedState(i))
		}
	}
	return kept
}

// addStateless appends p with no state.
func (g *group) addStateless(p *ops.Tensor) {
	g.makeRoomFor(p)
	for name := range g.state {
		g.state[name] = append(g.state[name], nil)
	}
}
