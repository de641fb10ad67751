// Package optim updates parameters from their gradients.
//
// [AdamW], [SGD] and [Muon] follow PyTorch, defaults included. A step passes over parameters
// without a gradient, such as frozen ones, and is an error if none has one. Gradients add up
// until ZeroGrad, so several Backward calls before one Step accumulate. [ops.ClipGradNorm] clips
// them. A [Schedule] varies the learning rate, and an [EMA] averages the weights.
//
// Any type with the methods of [Optimizer] can drive a trainer.
package optim

import (
	"math"
	"slices"

	"kiln/ops"
)

// An Optimizer is what a trainer needs in order to update a model. [AdamW], [SGD] and [Muon] are
// optimizers, and so is any type of yours with these methods.
type Optimizer interface {
	// Step updates each parameter that has a gradient, in place and under ops.NoGrad.
	Step()
	// ZeroGrad clears the gradients.
	ZeroGrad()
	// Rate is the learning rate, before a group's RateScale.
	Rate() float64
	// SetRate changes the learning rate. A trainer with a Schedule calls it around each Step.
	SetRate(rate float64)
	// Params returns the tensors that Step updates.
	Params() []*ops.Tensor
	// State returns the tensors that are kept for param, such as its momentum, or nil if there are none.
	// Snapshots and checkpoints copy from and into them, so they must exist before the first Step.
	State(param *ops.Tensor) map[string]*ops.Tensor
}

// A Configurable is an optimizer with settings beside its rate, which snapshots and checkpoints then hold.
type Configurable interface {
	Optimizer
	// Settings returns the settings of param by name, such as "weight_decay".
	Settings(param *ops.Tensor) map[string]float64
	// SetSettings gives parameters what Settings once returned. After an error nothing has changed.
	SetSettings(settings map[*ops.Tensor]map[string]float64) error
}

func requireRange(op, what string, value, below float64) {
	if value >= 0 && value < below {
		return
	}
	if math.IsInf(below, 1) {
		panic(ops.Errorf(op, "needs %s that is finite and at least 0, got %v", what, value))
	}
	panic(ops.Errorf(op, "needs %s of at least 0 and below %v, got %v", what, below, value))
}

// grouped is what all optimizers share.
type grouped struct {
	rate     float64
	defaults settings
	groups   []*group
	sharding sharding `save:"-"`
}

// add checks params and makes a group of them. State is made at once, so that a
// first step can already be captured.
func (o *grouped) add(op string, params []*ops.Tensor, s settings, adam bool) {
	o.requireNew(op, params)
	if !adam && s.nesterov && s.momentum == 0 {
		panic(ops.Errorf(op, "Nesterov needs a Momentum"))
	}
	g := newGroup(s, adam)
	for _, p := range params {
		g.add(p, nil)
	}
	o.groups = append(o.groups, g)
}

func (o *grouped) requireNew(op string, params []*ops.Tensor) {
	if len(params) == 0 {
		panic(ops.Errorf(op, "got no parameters; a tensor becomes one through RequireGrad"))
	}
	seen := map[*ops.Tensor]bool{}
	for _, p := range o.Params() {
		seen[p] = true
	}
	for i, p := range params {
		switch {
		case p == nil:
			panic(ops.Errorf(op, "parameter %d is nil", i))
		case !p.IsParameter():
			panic(ops.Errorf(op, "tensor %d, of shape %v, is no parameter; call RequireGrad on it last, after any other op", i, p.Shape()))
		case seen[p]:
			panic(ops.Errorf(op, "parameter %d, of shape %v, was given twice", i, p.Shape()))
		}
		seen[p] = true
	}
}

// step calls update for each group, with its parameters in float32 and its learning rate.
func (o *grouped) step(op string, update func(g *group, params []*ops.Tensor, rate float64)) {
	if !slices.ContainsFunc(o.groups, func(g *group) bool { return slices.ContainsFunc(g.params, (*ops.Tensor).HasGrad) }) {
		advice := "call Backward before Step and ZeroGrad after it; if the model was made again, make the optimizer again too"
		if !slices.ContainsFunc(o.Params(), (*ops.Tensor).RequiresGrad) {
			advice = "all are frozen, which nn.Unfreeze undoes"
		}
		panic(ops.Errorf(op, "none of the optimizer's parameters has a gradient; %s", advice))
	}
	if !o.sharding.asked {
		o.Gather()
	}
	o.sharding.asked = false
	ops.NoGrad(func() {
		for _, g := range o.groups {
			g = g.without(o.sharding.dropped)
			g.inFloat32(func(params []*ops.Tensor) { update(g, params, o.rate*g.rateScale) })
		}
	})
}

// ZeroGrad clears the gradients of all parameters.
func (o *grouped) ZeroGrad() {
	for _, g := range o.groups {
		for _, p := range g.params {
			p.ZeroGrad()
		}
	}
}

// Rate returns the learning rate.
func (o *grouped) Rate() float64 { return o.rate }

// SetRate changes the learning rate. Each group keeps its RateScale.
func (o *grouped) SetRate(rate float64) {
	requireRange("optim", "a learning rate", rate, math.Inf(1))
	o.rate = rate
}

// Params returns the parameters of all groups.
func (o *grouped) Params() (params []*ops.Tensor) {
	for _, g := range o.groups {
		params = append(params, g.params...)
	}
	return params
}

// State returns the tensors kept for param under PyTorch's names, such as "exp_avg". They are
// float32, and the optimizer's own, not copies. A bfloat16 parameter also has a float32 "master".
func (o *grouped) State(param *ops.Tensor) map[string]*ops.Tensor {
	for _, g := range o.groups {
		if i := slices.Index(g.params, param); i >= 0 {
			return g.stateOf(i)
		}
	}
	return map[string]*ops.Tensor{}
}
