package nn

import (
	"slices"
	"strings"

	"kiln/internal/layerhook"
	"kiln/ops"
	"kiln/ops/internal/fields"
)

// attentionParts are the tensors of an attention that can be recorded and edited.
var attentionParts = []string{"queries", "keys", "values", "weights", "heads"}

// partKind returns a part's name without its number.
func partKind(part string) string { return strings.TrimRight(part, "0123456789") }

func isAttentionPart(part string) bool { return slices.Contains(attentionParts, partKind(part)) }

// attended is what the weights of an attention are computed from, which is far smaller than they are.
type attended struct {
	q, k    *ops.Tensor
	options ops.AttentionOptions
	weights *ops.Tensor // only if the run computed them, as it may have edited them
}

// attend runs in place of ops.Attention, and passes each of its parts to the tracers.
func attend(q, k, v *ops.Tensor, o ops.AttentionOptions) *ops.Tensor {
	to := slices.DeleteFunc(activeFrames(), func(f frame) bool { return f.needsWeights == nil })
	if q == nil || k == nil || v == nil {
		return plainAttention(q, k, v, o) // which says what is wrong
	}
	numbers := make([]int, len(to))
	for i := range to {
		if to[i].current == nil {
			to[i].current = to[i].outsideLayers()
		}
		numbers[i] = int(to[i].current.attentions.Add(1))
	}
	part := func(name string) func(i int) string { return func(i int) string { return numbered(name, numbers[i]) } }
	weightsIn := func(i int) site { return site{to[i].current, part("weights")(i)} }
	stepwise := false
	for i, f := range to {
		stepwise = stepwise || f.needsWeights(weightsIn(i))
	}

	q, k, v = pass(to, part("queries"), q), pass(to, part("keys"), k), pass(to, part("values"), v)
	a := attended{q: q, k: k, options: o}
	var heads *ops.Tensor
	if stepwise {
		a.weights = pass(to, part("weights"), ops.AttentionWeights(q, k, o))
		heads = mix(a.weights, v)
	} else {
		heads = plainAttention(q, k, v, o)
	}
	heads = pass(to, part("heads"), heads)
	for i, f := range to {
		if f.attended != nil && !f.rerunning() {
			f.attended(weightsIn(i), a, heads)
		}
	}
	return heads
}

func plainAttention(q, k, v *ops.Tensor, o ops.AttentionOptions) *ops.Tensor {
	defer layerhook.Attention.Enter(nil)()
	return ops.Attention(q, k, v, o)
}

// mix is weights times values, of which groups of heads may share one.
func mix(weights, values *ops.Tensor) *ops.Tensor {
	if weights.Rank() == 4 && values.Rank() == 4 && values.Dim(1) > 1 && values.Dim(1) < weights.Dim(1) {
		values = values.RepeatInterleave(1, weights.Dim(1)/values.Dim(1))
	}
	return ops.MatMul(weights.To(values.DType()), values)
}

// outsideLayers returns a call, with no name, for an attention that no layer ran.
func (f frame) outsideLayers() *call {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := &call{node: &fields.Node{}}
	f.count(c)
	return c
}
