package nn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/table"
)

// A LowRank is a trainable change Scale·B·A to the weight of a layer. [LoRA] adds them.
type LowRank struct {
	A     *ops.Tensor // (rank, the weight's other axes flattened)
	B     *ops.Tensor // (out, rank)
	Scale *ops.Tensor // a number, which is saved but not trained
}

// changed returns weight with the change, or as it is if r is nil.
func (r *LowRank) changed(weight *ops.Tensor) *ops.Tensor {
	if r == nil {
		return weight
	}
	return weight.Add(ops.MatMul(r.B, r.A.Mul(r.Scale)).Reshape(weight.Shape()...))
}

// addTo returns y, a Linear's output for x, with the change, which is never multiplied out.
func (r *LowRank) addTo(y, x *ops.Tensor) *ops.Tensor {
	if r == nil {
		return y
	}
	return ops.LinearAdd(ops.Linear(x, r.A.Mul(r.Scale), nil), r.B, nil, y)
}

// An adaptable layer gives the fields that hold its weight and the change to it.
type adaptable interface {
	adaptation() (weight **ops.Tensor, change **LowRank)
}

func (l *Linear) adaptation() (**ops.Tensor, **LowRank) { return &l.Weight, &l.LoRA }
func (c *Conv1D) adaptation() (**ops.Tensor, **LowRank) { return &c.Weight, &c.LoRA }
func (c *Conv2D) adaptation() (**ops.Tensor, **LowRank) { return &c.Weight, &c.LoRA }
func (c *Conv) adaptation() (**ops.Tensor, **LowRank)   { return &c.Weight, &c.LoRA }

// An Adapter is the changes that [LoRA] added to a model. [Params] gives their parameters
// alone, and [Save] and [Load] move them alone.
type Adapter struct {
	// Layers has the change to each layer, by that layer's name.
	Layers map[string]*LowRank

	// hosts are the layers, until the changes leave them.
	hosts map[string]host `nn:"-"`
}

type host struct {
	layer any  // an adaptable
	tied  bool // other layers use its weight too
}

// LoRA freezes a model, and adds a trainable change of low rank (Hu et al., 2021) to each Linear
// and convolution that the patterns match, or that lies inside what they match; with no
// pattern, to all. The changes start at zero, and are part of the model until they are
// merged or removed. A layer that had one already gets a new one in its place.
//
//	adapter := nn.LoRA(gpt, 8, "blocks.*.qkv")
//	optimizer := optim.NewAdamW(nn.Params(adapter), 1e-3)
func LoRA(model any, rank int, patterns ...string) *Adapter {
	const op = "nn.LoRA"
	requirePositive(op, "rank", rank)
	root := fields.Walk(op, model)
	if len(patterns) == 0 {
		patterns = []string{""}
	}
	users := map[uint64]int{}
	for _, n := range root.Tensors() {
		id, _ := n.Tensor.Storage()
		users[id]++
	}
	a := &Adapter{Layers: map[string]*LowRank{}, hosts: map[string]host{}}
	var names []string // in the order of the fields, so that a seed gives the same changes
	for _, pattern := range patterns {
		found := false
		for _, matched := range matchNodes(op, "layer", root, pattern, func(n *fields.Node) bool { return n.Tensor == nil }) {
			matched.Each(func(n *fields.Node) {
				if n = cmp.Or(n.First, n); !isAdaptable(n.Value) {
					return
				}
				if found = true; a.hosts[n.Path].layer == nil {
					weight, _ := n.Value.(adaptable).adaptation()
					id, _ := (*weight).Storage()
					a.hosts[n.Path], names = host{n.Value, users[id] > 1}, append(names, n.Path)
				}
			})
		}
		if !found {
			panic(ops.Errorf(op, "%q holds no Linear or convolution", pattern))
		}
	}
	for _, name := range names {
		weight, _ := a.hosts[name].layer.(adaptable).adaptation()
		out, in := (*weight).Dim(0), (*weight).Len()/(*weight).Dim(0)
		a.Layers[name] = &LowRank{uniform(in, rank, in).RequireGrad(), ops.Zeros(out, rank).RequireGrad(), ops.Scalar(1)}
	}
	freezeAllButChanges(root)
	for name, h := range a.hosts {
		_, change := h.layer.(adaptable).adaptation()
		*change = a.Layers[name]
	}
	return a
}

// isAdaptable is false for a user's struct that only embeds such a layer, which is found by itself.
func isAdaptable(value any) bool {
	switch value.(type) {
	case *Linear, *Conv1D, *Conv2D, *Conv:
		return true
	}
	return false
}

// freezeAllButChanges leaves the changes of earlier adapters as they are.
func freezeAllButChanges(n *fields.Node) {
	if _, isChange := n.Value.(*LowRank); isChange || n.First != nil {
		return
	}
	if n.Tensor != nil && n.Tensor.IsParameter() {
		n.Tensor.Freeze()
	}
	for _, child := range n.Children {
		freezeAllButChanges(child)
	}
}

// SetScale sets what the changes are multiplied by, which is 1 at first, and returns a. It is the
// paper's alpha over the rank. At 0 the model gives what it did without them.
func (a *Adapter) SetScale(scale float64) *Adapter {
	for _, change := range a.Layers {
		change.Scale.Fill(scale)
	}
	return a
}

// Merge adds the changes to the weights and then removes them, so that the model gives the same
// results at its old speed. A weight that is tied to another layer's is untied.
func (a *Adapter) Merge() {
	for name := range a.Layers {
		if _, change := a.attached(name); change == nil {
			panic(ops.Errorf("Adapter.Merge", "the change to %q is no longer in the model: it was merged, removed or replaced", name))
		}
	}
	ops.WithModes(ops.Modes{NoGrad: true, Precision: ops.FP32}, func() {
		for name := range a.Layers {
			weight, change := a.attached(name)
			if merged := (*change).changed(*weight); a.hosts[name].tied {
				*weight = merged.To((*weight).DType()).RequireGrad().Freeze()
			} else {
				(*weight).CopyFrom(merged)
			}
			*change = nil
		}
	})
	a.hosts = nil
}

// Remove takes the changes out of the model. It stays frozen until [Unfreeze].
func (a *Adapter) Remove() {
	for name := range a.hosts {
		if _, change := a.attached(name); change != nil {
			*change = nil
		}
	}
	a.hosts = nil
}

// attached returns the fields of the named layer, or nil if this adapter's change is not in it.
func (a *Adapter) attached(name string) (weight **ops.Tensor, change **LowRank) {
	if l, ok := a.hosts[name].layer.(adaptable); ok {
		if weight, change = l.adaptation(); *change == a.Layers[name] {
			return weight, change
		}
	}
	return nil, nil
}

// String counts the adapter's layers and parameters.
func (a *Adapter) String() string {
	names := slices.Sorted(maps.Keys(a.Layers))
	return fmt.Sprintf("LoRA of %s parameters on %d layers, such as %q", table.Count(CountParams(a)), len(names), names[:min(len(names), 3)])
}
