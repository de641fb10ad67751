package optim

import (
	"fmt"

	"kiln/ops"
)

const adamWOptions = "WeightDecay Betas Eps RateScale"

// AdamW is Adam with decoupled weight decay.
type AdamW struct{ grouped }

// NewAdamW returns an optimizer of params, such as nn.Params(model). It takes
// the options WeightDecay (0.01), Betas (0.9, 0.999) and Eps (1e-8).
func NewAdamW(params []*ops.Tensor, rate float64, options ...Option) *AdamW {
	o := &AdamW{}
	o.SetRate(rate)
	o.defaults = settings{rateScale: 1, weightDecay: 0.01, beta1: 0.9, beta2: 0.999, eps: 1e-8}.
		with("optim.NewAdamW", adamWOptions, options)
	return o.addGroup("optim.NewAdamW", params, nil)
}

// AddGroup adds parameters with settings of their own, such as WeightDecay(0) or
// RateScale(0.1), and returns o. Other settings are the optimizer's.
func (o *AdamW) AddGroup(params []*ops.Tensor, options ...Option) *AdamW {
	return o.addGroup("AdamW.AddGroup", params, options)
}

func (o *AdamW) addGroup(op string, params []*ops.Tensor, options []Option) *AdamW {
	o.add(op, params, o.defaults.with(op, adamWOptions, options), true)
	return o
}

// Set changes settings of every group, such as after a checkpoint has brought its own.
func (o *AdamW) Set(options ...Option) { o.set("AdamW.Set", adamWOptions, options) }

// Step updates each parameter that has a gradient, in one launch for each group.
func (o *AdamW) Step() { o.step("AdamW.Step", adamWStep) }

func adamWStep(g *group, params []*ops.Tensor, rate float64) {
	ops.AdamWStep(params, g.state[firstMoment], g.state[secondMoment], g.state[stepCount], ops.AdamWOptions{
		Rate: rate, Beta1: g.beta1, Beta2: g.beta2, Eps: g.eps, WeightDecay: g.weightDecay,
	})
}

// String describes the optimizer.
func (o *AdamW) String() string {
	s := o.groups[0].settings
	return fmt.Sprintf("AdamW(%d tensors, rate %g, betas %g and %g, weight decay %g)",
		len(o.Params()), o.rate, s.beta1, s.beta2, s.weightDecay)
}
