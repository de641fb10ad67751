package ops

import "slices"

// CustomGrad returns result's values with a gradient of your own, in place of any
// history that result has. backward gets the gradient of the returned tensor, and
// gives one for each of inputs, in their shapes; nil means zero. Their own history is ignored,
// so differentiating such a gradient again is an error.
//
//	// Rounding that gradients pass straight through.
//	y := ops.CustomGrad(x.Round(), []*ops.Tensor{x}, func(g *ops.Tensor) []*ops.Tensor {
//		return []*ops.Tensor{g}
//	})
//
// Changing an input or the result in place before Backward is an error.
func CustomGrad(result *Tensor, inputs []*Tensor, backward func(g *Tensor) []*Tensor) *Tensor {
	c := begin("CustomGrad", append([]*Tensor{result}, inputs...)...)
	defer c.end()
	c.needFloat("the result", result)
	needFunction(c.op, backward != nil)
	if c.needs(inputs...) {
		c.save(result)
		targets := make([]*variable, len(inputs))
		for i, t := range inputs {
			c.save(t)
			targets[i] = c.target(t)
		}
		n := c.recording()
		c.backward(func(f *flow) { f.giveCustom(targets, backward(f.export(f.grad(), n.outputs[0]))) })
	}
	return c.result(c.plain(result))
}

func (f *flow) giveCustom(targets []*variable, grads []*Tensor) {
	if len(grads) != len(targets) {
		f.failf("backward must return a gradient for each of %d inputs, got %d", len(targets), len(grads))
	}
	for i, g := range grads {
		if g == nil || targets[i] == nil {
			continue
		}
		if want := targets[i].layout.shape; g.present(f.op).discarded.Load() || !g.dtype.IsFloat() || !slices.Equal(g.shape, want) {
			f.failf("gradient %d must be floats in its input's shape %v, got %v of shape %v", i, want, g.dtype, g.shape)
		}
		f.give(targets[i], f.plain(g))
	}
}
