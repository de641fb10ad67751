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
	o.add(op, params, o.defaults.with(op, adamWOptions, options), map[string]func(*ops.Tensor) *ops.Tensor{
		"exp_avg":    ops.ZerosLike,
		"exp_avg_sq": ops.ZerosLike,
		"step":       func(*ops.Tensor) *ops.Tensor { return ops.NewInts([]int{0}, 1) },
	})
	return o
}

// Step updates each parameter that has a gradient.
func (o *AdamW) Step() {
	for _, g := range o.groups {
		ops.AdamWStep(g.params, g.state["exp_avg"], g.state["exp_avg_sq"], g.state["step"], ops.AdamWOptions{
			Rate: o.rate * g.rateScale, Beta1: g.beta1, Beta2: g.beta2, Eps: g.eps, WeightDecay: g.weightDecay,
		})
	}
}

// String describes the optimizer.
func (o *AdamW) String() string {
	s := o.defaults
	return fmt.Sprintf("AdamW(%d tensors, rate %g, betas %g and %g, weight decay %g)",
		len(o.Params()), o.rate, s.beta1, s.beta2, s.weightDecay)
}
