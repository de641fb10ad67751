package nn

import (
	"kiln/ops"
	"kiln/ops/internal/fields"
)

// Named is a tensor of a model with its field path.
type Named struct {
	Name   string
	Tensor *ops.Tensor
}

// Params returns a model's parameters in the order of its fields, a shared one
// once. A parameter is a tensor on which RequireGrad was called. Frozen ones
// are included; optimizers pass over them.
func Params(model any) []*ops.Tensor {
	var params []*ops.Tensor
	for _, p := range named("nn.Params", model, (*ops.Tensor).IsParameter) {
		params = append(params, p.Tensor)
	}
	return params
}

// NamedParams is Params with each one's name.
func NamedParams(model any) []Named { return named("nn.NamedParams", model, (*ops.Tensor).IsParameter) }

// Buffers returns the tensors of a model that no gradient reaches, such as the
// running statistics of a batch norm.
func Buffers(model any) []Named {
	return named("nn.Buffers", model, func(t *ops.Tensor) bool { return isState(t) && !t.IsParameter() })
}

// State returns a model's parameters and buffers by name, as PyTorch's state
// dict. They are the model's own tensors, not copies.
func State(model any) map[string]*ops.Tensor {
	state := map[string]*ops.Tensor{}
	for _, n := range named("nn.State", model, isState) {
		state[n.Name] = n.Tensor
	}
	return state
}

// CountParams returns the number of values in a model's parameters.
func CountParams(model any) (count int) {
	for _, p := range Params(model) {
		count += p.Len()
	}
	return count
}

// Freeze stops the training of a model or a layer, and clears its gradients.
func Freeze(model any) {
	for _, p := range Params(model) {
		p.Freeze()
	}
}

// Unfreeze lets all the parameters of a model or a layer be trained again.
func Unfreeze(model any) {
	for _, p := range Params(model) {
		p.RequireGrad()
	}
}

// isState is false for an activation that a layer happens to keep.
func isState(t *ops.Tensor) bool { return t.IsParameter() || !t.RequiresGrad() }

func named(op string, model any, keep func(*ops.Tensor) bool) (found []Named) {
	for _, node := range fields.Walk(op, model).Tensors() {
		if node.First == nil && keep(node.Tensor) {
			found = append(found, Named{node.Path, node.Tensor})
		}
	}
	return found
}
