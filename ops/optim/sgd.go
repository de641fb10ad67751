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
	o.add(op, params, o.defaults.with(op, sgdOptions, options), false)
	return o
}

// Set changes settings of every group, such as after a checkpoint has brought its own.
func (o *SGD) Set(options ...Option) { o.set("SGD.Set", sgdOptions, options) }

// Step updates each parameter that has a gradient, in one launch for each group.
func (o *SGD) Step() {
	o.step("SGD.Step", func(g *group, params []*ops.Tensor, rate float64) {
		ops.SGDStep(params, g.state[momentumBuffer], ops.SGDOptions{
			Rate: rate, Momentum: g.momentum, WeightDecay: g.weightDecay, Nesterov: g.nesterov,
		})
	})
}

// String describes the optimizer.
func (o *SGD) String() string {
	s := o.groups[0].settings
	return fmt.Sprintf("SGD(%d tensors, rate %g, momentum %g, weight decay %g)", len(o.Params()), o.rate, s.momentum, s.weightDecay)
}
