package optim

import (
	"fmt"

	"kiln/ops"
)

const sgdOptions = "Momentum Nesterov WeightDecay RateScale"

// SGD is stochastic gradient descent.
type SGD struct{ grouped }

// NewSGD returns an optimizer of params. It takes the options Momentum,
// Nesterov and WeightDecay, which are all off by default.
func NewSGD(params []*ops.Tensor, rate float64, options ...Option) *SGD {
	o := &SGD{}
	o.SetRate(rate)
	o.defaults = settings{rateScale: 1}.with("optim.NewSGD", sgdOptions, options)
	return o.addGroup("optim.NewSGD", params, nil)
}

// AddGroup adds parameters with settings of their own, and returns o. Other
// settings are the optimizer's.
func (o *SGD) AddGroup(params []*ops.Tensor, options ...Option) *SGD {
	return o.addGroup("SGD.AddGroup", params, options)
}

func (o *SGD) addGroup(op string, params []*ops.Tensor, options []Option) *SGD {
	s := o.defaults.with(op, sgdOptions, options)
	state := map[string]func(*ops.Tensor) *ops.Tensor{}
	if s.momentum > 0 {
		state["momentum_buffer"] = ops.ZerosLike
	} else if s.nesterov {
		panic(ops.Errorf(op, "Nesterov needs a Momentum"))
	}
	o.add(op, params, s, state)
	return o
}

// Step updates each parameter that has a gradient.
func (o *SGD) Step() {
	for _, g := range o.groups {
		ops.SGDStep(g.params, g.state["momentum_buffer"], ops.SGDOptions{
			Rate: o.rate * g.rateScale, Momentum: g.momentum, WeightDecay: g.weightDecay, Nesterov: g.nesterov,
		})
	}
}

// String describes the optimizer.
func (o *SGD) String() string {
	return fmt.Sprintf("SGD(%d tensors, rate %g, momentum %g, weight decay %g)",
		len(o.Params()), o.rate, o.defaults.momentum, o.defaults.weightDecay)
}
