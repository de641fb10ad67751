package nn

import (
	"reflect"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/buffers"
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
//
// It is an error if the weight of a built-in layer was replaced by a tensor that training cannot reach.
func Params(model any) []*ops.Tensor { return tensorsOf(checkedParams("nn.Params", model)) }

// NamedParams is Params with each one's name.
func NamedParams(model any) []Named { return checkedParams("nn.NamedParams", model) }

func checkedParams(op string, model any) []Named {
	root := fields.Walk(op, model)
	found := namedIn(root, (*ops.Tensor).IsParameter)
	params := tensorsOf(found)
	root.Each(func(layer *fields.Node) {
		if f, ok := layer.Value.(*Func); ok && f.custom != nil && !f.checked.Load() {
			f.modelParams.Store(&params)
		}
		for _, n := range layer.Children {
			if n.Tensor != nil && !n.Tensor.IsParameter() && isWeight(layer, n) && !derived(n.Tensor, params) {
				panic(ops.Errorf(op, "%s was replaced by a tensor that is no parameter, and would never be trained; "+
					"end its value with .Detach().RequireGrad(), and add .Freeze() if it is to stay as it is", n.Path))
			}
		}
	})
	buffers.Note(root, params)
	return found
}

// weightFields are the names under which kiln's own layers and models hold parameters.
var weightFields = []string{"weight", "bias", "wte", "wpe"}

func isWeight(layer, n *fields.Node) bool {
	t := reflect.TypeOf(layer.Value)
	return t.Kind() == reflect.Pointer && slices.Contains([]string{"kiln/ops/nn", "kiln/ops/models"}, t.Elem().PkgPath()) &&
		slices.Contains(weightFields, n.Path[strings.LastIndexByte(n.Path, '.')+1:])
}

// derived reports whether a weight may be computed from params, as one tied through a transpose is.
func derived(weight *ops.Tensor, params []*ops.Tensor) bool {
	if slices.ContainsFunc(params, func(p *ops.Tensor) bool { return sameMemory(weight, p) }) {
		return true // A view of a parameter follows it, even while that is frozen.
	}
	reached, others := weight.Leaves(params)
	// After a backward pass the weight no longer knows its sources, and is then assumed to be derived.
	return weight.RequiresGrad() && (len(reached) > 0 || others == 0)
}

// Buffers returns the tensors of a model that no gradient reaches, such as the
// running statistics of a batch norm.
func Buffers(model any) []Named {
	return named("nn.Buffers", model, buffers.Is)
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
	for _, p := range tensorsOf(named("nn.CountParams", model, (*ops.Tensor).IsParameter)) {
		count += p.Len()
	}
	return count
}

// Freeze stops the training of a model or a layer, and clears its gradients.
func Freeze(model any) {
	for _, p := range tensorsOf(named("nn.Freeze", model, (*ops.Tensor).IsParameter)) {
		p.Freeze()
	}
}

// Unfreeze lets all the parameters of a model or a layer be trained again.
func Unfreeze(model any) {
	for _, p := range tensorsOf(named("nn.Unfreeze", model, (*ops.Tensor).IsParameter)) {
		p.RequireGrad()
	}
}

// isState is false for an activation that a layer happens to keep.
func isState(t *ops.Tensor) bool { return t.IsParameter() || !t.RequiresGrad() }

func named(op string, model any, keep func(*ops.Tensor) bool) []Named {
	return namedIn(fields.Walk(op, model), keep)
}

func namedIn(root *fields.Node, keep func(*ops.Tensor) bool) (found []Named) {
	for _, node := range root.Tensors() {
		if node.First == nil && keep(node.Tensor) {
			found = append(found, Named{node.Path, node.Tensor})
		}
	}
	return found
}

func tensorsOf(all []Named) (tensors []*ops.Tensor) {
	for _, n := range all {
		tensors = append(tensors, n.Tensor)
	}
	return tensors
}
