// Package optim updates parameters from their gradients.
//
// [AdamW] and [SGD] follow PyTorch, defaults included. A step is one launch for
// each group of parameters, and passes over those without a gradient, such as
// frozen ones. Gradients add up until ZeroGrad, so several Backward calls before
// one Step accumulate. [ops.ClipGradNorm] clips them. A [Schedule] varies the
// learning rate, and an [EMA] averages the weights.
package optim

import (
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/option"
)

// An Optimizer is what a trainer needs of [AdamW] or [SGD].
type Optimizer interface {
	// Step updates each parameter that has a gradient.
	Step()
	// ZeroGrad clears the gradients.
	ZeroGrad()
	// Rate is the learning rate, before a group's RateScale.
	Rate() float64
	SetRate(rate float64)
	Params() []*ops.Tensor
	// State returns the tensors kept for param under PyTorch's names, not copies.
	State(param *ops.Tensor) map[string]*ops.Tensor
}

// An Option changes a setting of an optimizer or of one of its groups.
type Option struct {
	name  string
	apply func(*settings)
}

type settings struct {
	rateScale, weightDecay      float64
	beta1, beta2, eps, momentum float64
	nesterov                    bool
}

// WeightDecay sets the decay. The default is 0.01 for AdamW and 0 for SGD.
func WeightDecay(decay float64) Option {
	requireRange("optim.WeightDecay", "a decay", decay, math.Inf(1))
	return Option{"WeightDecay", func(s *settings) { s.weightDecay = decay }}
}

// RateScale makes a group's learning rate this multiple of the optimizer's.
func RateScale(scale float64) Option {
	requireRange("optim.RateScale", "a scale", scale, math.Inf(1))
	return Option{"RateScale", func(s *settings) { s.rateScale = scale }}
}

// Betas sets how slowly AdamW's two moments change. The defaults are 0.9 and 0.999.
func Betas(beta1, beta2 float64) Option {
	requireRange("optim.Betas", "beta1", beta1, 1)
	requireRange("optim.Betas", "beta2", beta2, 1)
	return Option{"Betas", func(s *settings) { s.beta1, s.beta2 = beta1, beta2 }}
}

// Eps sets what AdamW adds to its denominator. The default is 1e-8.
func Eps(eps float64) Option {
	requireRange("optim.Eps", "an epsilon", eps, math.Inf(1))
	return Option{"Eps", func(s *settings) { s.eps = eps }}
}

// Momentum gives SGD momentum, such as 0.9.
func Momentum(momentum float64) Option {
	requireRange("optim.Momentum", "a momentum", momentum, 1)
	return Option{"Momentum", func(s *settings) { s.momentum = momentum }}
}

// Nesterov makes SGD's momentum Nesterov's.
func Nesterov() Option { return Option{"Nesterov", func(s *settings) { s.nesterov = true }} }

func (s settings) with(op, allowed string, options []Option) settings {
	for _, o := range options {
		option.Require(op, allowed, o.name)
		o.apply(&s)
	}
	return s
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

// A group is parameters that share settings, with the state of each by name.
type group struct {
	settings
	params []*ops.Tensor
	state  map[string][]*ops.Tensor
}

// grouped is what all optimizers share.
type grouped struct {
	rate     float64
	defaults settings
	groups   []*group
}

// add checks params and makes a group of them. State is made at once, so that a
// first step can already be captured.
func (o *grouped) add(op string, params []*ops.Tensor, s settings, state map[string]func(*ops.Tensor) *ops.Tensor) {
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
	g := &group{s, slices.Clone(params), map[string][]*ops.Tensor{}}
	for name, initial := range state {
		for _, p := range params {
			g.state[name] = append(g.state[name], initial(p))
		}
	}
	o.groups = append(o.groups, g)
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

// State returns the tensors kept for param under PyTorch's names, such as
// "exp_avg". They are the optimizer's own, not copies.
func (o *grouped) State(param *ops.Tensor) map[string]*ops.Tensor {
	state := map[string]*ops.Tensor{}
	for _, g := range o.groups {
		if i := slices.Index(g.params, param); i >= 0 {
			for name, tensors := range g.state {
				state[name] = tensors[i]
			}
		}
	}
	return state
}
