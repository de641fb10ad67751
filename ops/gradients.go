package ops

import (
	"slices"

	"kiln/internal/interrupt"
)

// Gradients returns the gradient of output, which has one element, with respect to
// each of inputs: zeros for one that it does not depend on. It changes no Grad.
//
// The results can be differentiated again, as for a gradient penalty or a Hessian-vector
// product, and so can output. Under NoGrad they have no history, and what the
// forward pass saved on the way to inputs is released.
// As in PyTorch, equal gradients may share memory: Clone one before you edit it.
func Gradients(output *Tensor, inputs ...*Tensor) []*Tensor {
	c := begin("Gradients", append([]*Tensor{output}, inputs...)...)
	defer c.end()
	grads := c.gradients(output, c.unitSeed(output), inputs, !c.modes.NoGrad)
	for i, g := range grads {
		grads[i] = c.keep(g)
	}
	return grads
}

// Jacobian returns the derivative of each element of output with respect to each element of
// input, in output's shape followed by input's. It takes a backward pass for each element of
// output. That of a gradient is a Hessian.
func Jacobian(output, input *Tensor) *Tensor {
	c := begin("Jacobian", output, input)
	defer c.end()
	c.rootOf(output)
	shape := slices.Concat(output.shape, input.shape)
	if c.checkShape(shape); output.count() == 0 {
		return c.result(c.full(input.dtype, rowMajor(shape), 0))
	}
	rows := make([]*Tensor, output.count())
	for i := range rows {
		interrupt.Poll()
		seed := c.full(output.dtype, rowMajor(output.shape), 0)
		run(c.at(seed, geometry{offset: i}), fillWith(seed.dtype, 1))
		rows[i] = c.gradients(output, seed, []*Tensor{input}, true)[0].Reshape(1, input.count())
	}
	return c.result(Concat(0, rows...).Reshape(shape...))
}

// gradients returns temporaries that have the types and layouts of inputs.
func (c *call) gradients(output, seed *Tensor, inputs []*Tensor, retain bool) []*Tensor {
	targets := make([]*variable, len(inputs))
	for i, t := range inputs {
		if t.outdated() {
			c.failf("an input of shape %v is a view of a tensor whose history has changed since; pass that tensor", t.shape)
		}
		targets[i] = c.rootOf(t)
	}
	grads := map[*variable]*Tensor{}
	for _, found := range c.differentiate(c.rootOf(output), seed, targets, passOptions{retain: retain, record: !c.modes.NoGrad}) {
		grads[found.of] = found.grad
	}
	results := make([]*Tensor, len(inputs))
	for i, t := range inputs {
		if g := grads[targets[i]]; g != nil {
			results[i] = withGradient(c.arranged(g, t.dtype, t.packed()), g, identity)
		} else {
			results[i] = c.full(t.dtype, t.packed(), 0)
		}
	}
	return results
}

// withGradient returns values, a temporary that kernels made of x, with a history that leads to x.
func withGradient(values, x *Tensor, back func(g *Tensor) *Tensor) *Tensor {
	if values.scope.modes.NoGrad || !x.tracked() {
		return values
	}
	c := begin(values.scope.op, x, values)
	defer c.end()
	c.grad(x, back)
	return c.result(c.plain(values))
}
