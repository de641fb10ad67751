package nn

import (
	"fmt"
	"os"
	"slices"
	"sync"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
)

// Intervene runs f, which calls model, with edits in force. They apply in order, and to
// whatever f does with the model: a forward pass, generation, sampling or training.
//
//	nn.Intervene(gpt, func() { logits = gpt.Forward(tokens) }, nn.Ablate("blocks.5:heads").At(1, 3))
//
// An edit names layers by their field path, as [Describe] shows it. In a pattern, * is any
// text without a dot, ** is any text, and {a,b} is either. "#2" after a layer means only
// its second call. Last may come a part, in place of the output:
//
//	:input                    the first tensor argument; :input2 is the second
//	:output2                  the second tensor result
//	:queries, :keys, :values  of an attention that the layer runs, (B, heads, T, D)
//	:weights                  its weights, (B, heads, queries, keys)
//	:heads                    its result for each head, (B, heads, T, D); :heads2 is a second attention's
//
// An edit that matches nothing, or nothing that f ran, is an error.
func Intervene(model any, f func(), edits ...Edit) {
	const op = "nn.Intervene"
	requireFunction(op, f != nil)
	intervene(op, fields.Walk(op, model), f, edits...)
}

func intervene(op string, root *fields.Node, f func(), edits ...Edit) {
	in := &intervention{seen: map[address]bool{}}
	for _, e := range edits {
		if e.op == "" {
			panic(ops.Errorf(op, "got an empty Edit; make one with a function such as nn.EditOutput"))
		}
		in.edits = append(in.edits, &activeEdit{Edit: e, passed: map[int]bool{}, selector: newSelector(op, root, e.name, e.kind == editsMode)})
	}
	in.tracer = tracer{evaluates: in.evaluates}
	if slices.ContainsFunc(edits, func(e Edit) bool { return e.kind != editsMode }) {
		in.tracer.edit, in.tracer.needsWeights = in.edit, in.needsWeights
		defer layer.Unfuse()()
	}
	in.tracer.trace(root, f)
	in.requireUsed(op)
}

type intervention struct {
	tracer tracer
	edits  []*activeEdit

	mu   sync.Mutex
	seen map[address]bool // the sites that there were, without their calls' numbers
}

// An activeEdit is an edit that is bound to a model.
type activeEdit struct {
	Edit
	*selector
	// The intervention's mu guards these. matched says that its site came up, and applied that
	// this happened at one of the edit's steps. passed has the steps at which it came up.
	matched, applied bool
	passed           map[int]bool
}

// due notes that an edit's site has come up, and reports whether it applies at this step.
func (in *intervention) due(e *activeEdit) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	step, stepped := layer.Step()
	if stepped {
		e.passed[step] = true
	}
	applies := e.steps == nil || stepped && e.steps(step)
	e.matched, e.applied = true, e.applied || applies
	return applies
}

func (in *intervention) evaluates(c *call) (found bool) {
	for _, e := range in.edits {
		found = e.kind == editsMode && e.matchesCall(c) && in.due(e) || found
	}
	return found
}

func (in *intervention) needsWeights(at site) bool {
	in.note(at)
	return slices.ContainsFunc(in.edits, func(e *activeEdit) bool { return e.kind != editsMode && e.matches(at) && in.due(e) })
}

func (in *intervention) note(at site) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.seen[address{at.name, 0, at.part}] = true
}

func (in *intervention) edit(at site, x *ops.Tensor) *ops.Tensor {
	in.note(at)
	// A function may call the model's own layers, as a logit lens does, and those are not edited.
	apply := func(e *activeEdit, x *ops.Tensor) (y *ops.Tensor) {
		in.tracer.unseen(func() { y = e.apply(at.address(), x) })
		return y
	}
	for _, e := range in.edits {
		switch {
		case e.kind == editsMode || !e.matches(at) || !in.due(e):
		case e.kind == looks:
			e.look(at.address(), x)
		case e.kind == editsValue:
			x = apply(e, x)
		case x.RequiresGrad():
			x = ops.CustomGrad(x.Clone(), []*ops.Tensor{x.Clone()}, func(g *ops.Tensor) []*ops.Tensor { return []*ops.Tensor{apply(e, g)} }).Clone()
		}
	}
	return x
}

// requireUsed refuses edits that had no chance to apply, since f's result would pass for an edited one.
func (in *intervention) requireUsed(op string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, e := range in.edits {
		switch {
		case !e.matched && len(in.seen) == 0:
			panic(ops.Errorf(op, "%q was never reached: the function did not run it. In compiled Go, a layer of your own needs nn.Call", e.name))
		case !e.matched:
			panic(unknownName(op, "the function never reached", e.name, in.seenLike(e)))
		case e.steps != nil && len(e.passed) == 0:
			panic(ops.Errorf(op, "the edit of %q is for some steps, but the function took none; a loop of your own needs nn.WithStep", e.name))
		case !e.applied && e.passed[0] && e.passed[1]:
			// This is a note and no error, since generation may end before the edit's steps. It is given only if steps 0 and 1 both ran, and
			// so not when the user takes one step at a time.
			fmt.Fprintf(os.Stderr, "%s: the edit of %q changed nothing, as none of its steps is among the %d that ran, which count from 0\n",
				op, e.name, len(e.passed))
		}
	}
}

// seenLike returns the names of the sites that had the edit's part, or if none had, of all.
func (in *intervention) seenLike(e *activeEdit) []string {
	var all, like []string
	for at := range in.seen {
		if all = append(all, at.String()); e.matchesPart(at.part) {
			like = append(like, at.String())
		}
	}
	if like == nil {
		like = all
	}
	return slices.Sorted(slices.Values(like))
}
