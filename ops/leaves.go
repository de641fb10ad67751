package ops

import "slices"

// HasGrad reports whether t has a gradient. Unlike Grad, it costs the device nothing.
func (t *Tensor) HasGrad() bool {
	c := begin("HasGrad", t)
	defer c.end()
	return c.storedGrad(t) != nil
}

// BackwardTo is Backward for the given leaves alone, like PyTorch's backward(inputs=...). Gradients
// flow through other models that t was computed with, but their Grad stays as it was.
// Tensors that had RetainGrad keep theirs too.
func (t *Tensor) BackwardTo(leaves []*Tensor) {
	c := begin("BackwardTo", t)
	defer c.end()
	chosen := variablesOf(c.op, leaves)
	c.storeGrads(slices.DeleteFunc(c.differentiate(c.rootOf(t), c.unitSeed(t), nil, passOptions{}), func(found foundGrad) bool {
		return chosen[found.of] == nil && !found.of.retained
	}))
}

// Leaves returns those of among that a backward pass from t would reach, and the number of other
// leaves that it would reach. A pass that has already run leaves nothing to reach.
func (t *Tensor) Leaves(among []*Tensor) (reached []*Tensor, others int) {
	if !t.present("Leaves").tracked() {
		return nil, 0
	}
	chosen := variablesOf("Leaves", among)
	_, leaves := reachable(t.history(), 0)
	for _, v := range leaves {
		if leaf := chosen[v]; leaf != nil {
			reached = append(reached, leaf)
		}
	}
	return reached, len(leaves) - len(reached)
}

func variablesOf(op string, tensors []*Tensor) map[*variable]*Tensor {
	found := make(map[*variable]*Tensor, len(tensors))
	for _, t := range tensors {
		if v := t.present(op).variable; v != nil {
			found[v] = t
		}
	}
	return found
}
