package nn

import (
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// An Edit is a change to a model that holds while [Intervene] runs it. Its methods
// return narrower copies:
//
//	nn.Ablate("blocks.5:heads").At(1, 3).AtSteps(0) // head 3, on the prompt only
type Edit struct {
	op, name string
	kind     editKind
	change   func(x *ops.Tensor) *ops.Tensor
	source   *Recording // of a patch
	look     func(address, *ops.Tensor)
	places   []axisPlaces
	steps    func(step int) bool // nil means all, and also outside any step
}

type editKind int

const (
	editsValue editKind = iota
	editsGradient
	editsMode
	looks // changes nothing, but calls look
)

// axisPlaces are positions along an axis. Both may count from the end.
type axisPlaces struct {
	axis      int
	positions []int
}

// EditOutput replaces the output of each layer that name matches, or the part that it
// names, with f of it. f gets a copy, which it may keep or change in place, and returns a
// tensor that broadcasts to the same shape. Gradients flow through f.
func EditOutput(name string, f func(x *ops.Tensor) *ops.Tensor) Edit {
	return newEdit("nn.EditOutput", name, editsValue, f)
}

// EditInput is EditOutput for a layer's first tensor argument. The part ":input2" is its second.
func EditInput(name string, f func(x *ops.Tensor) *ops.Tensor) Edit {
	if parseAddress(name).part == "" {
		name += ":input"
	}
	return newEdit("nn.EditInput", name, editsValue, f)
}

// EditGradient is EditOutput for the gradient that Backward brings to that output or part. It
// holds for the passes that were recorded under Intervene, whenever their Backward runs.
func EditGradient(name string, f func(g *ops.Tensor) *ops.Tensor) Edit {
	return newEdit("nn.EditGradient", name, editsGradient, f)
}

// Ablate replaces an output or a part with zeros.
func Ablate(name string) Edit { return newEdit("nn.Ablate", name, editsValue, ops.ZerosLike) }

func newEdit(op, name string, kind editKind, f func(*ops.Tensor) *ops.Tensor) Edit {
	requireFunction(op, f != nil)
	return Edit{op: op, name: name, kind: kind, change: f}
}

// Patch replaces an output or a part with what it was in another run. A layer's second call
// gets the recording's second, and so on; if only one was recorded, every call gets that.
// The runs may differ in size along an axis that At narrows.
func Patch(name string, from *Recording) Edit {
	if from == nil {
		panic(ops.Errorf("nn.Patch", "needs a recording, got nil"))
	}
	return Edit{op: "nn.Patch", name: name, source: from}
}

// InEval runs the layers that name matches, and all inside them, in evaluation mode,
// while the rest of the model trains: a frozen teacher, or a backbone's batch norms.
func InEval(name string) Edit { return Edit{op: "nn.InEval", name: name, kind: editsMode} }

// At limits the edit to some positions along an axis, such as a head, a token or a
// channel. The edit still sees the whole tensor. Negative numbers count from the end.
func (e Edit) At(axis int, positions ...int) Edit {
	if e.kind == editsMode {
		panic(ops.Errorf(e.op, "holds for whole layers, and so takes no At"))
	}
	if len(positions) == 0 {
		panic(ops.Errorf(e.op, "At needs an axis and then positions along it, as At(1, 3) for head 3; got only %d", axis))
	}
	e.places = append(slices.Clip(e.places), axisPlaces{axis, slices.Clone(positions)})
	return e
}

// AtSteps limits the edit to some steps of generation or sampling. See [Step].
func (e Edit) AtSteps(steps ...int) Edit {
	if slices.ContainsFunc(steps, func(step int) bool { return step < 0 }) {
		panic(ops.Errorf(e.op, "steps count from 0, got %v", steps))
	}
	steps = slices.Clone(steps)
	e.steps = func(step int) bool { return slices.Contains(steps, step) }
	return e
}

// BetweenSteps limits the edit to the steps from start up to, but not including, end.
func (e Edit) BetweenSteps(start, end int) Edit {
	if start < 0 || end < start {
		panic(ops.Errorf(e.op, "needs steps with 0 <= start <= end, got %d and %d", start, end))
	}
	e.steps = func(step int) bool { return start <= step && step < end }
	return e
}

// Step returns the step of generation or sampling that is running, or -1 outside any. Steps
// count from 0: in generation, step 0 reads the prompt and each later one reads one token.
func Step() int {
	if step, ok := layer.Step(); ok {
		return step
	}
	return -1
}

// WithStep runs f as a step of a loop of your own, for edits that hold only at some steps.
func WithStep(step int, f func()) {
	requireFunction("nn.WithStep", f != nil)
	requireNotNegative("nn.WithStep", float64(step))
	defer layer.AtStep(step)()
	f()
}

// apply returns x, the tensor or the gradient at a site, as the edit leaves it. The model
// may discard the result or change it in place, so it shares nothing with the user's tensors.
func (e Edit) apply(at address, x *ops.Tensor) *ops.Tensor {
	var y *ops.Tensor
	if e.source != nil {
		y = e.recorded(at, x)
	} else {
		y = e.change(x.Clone())
	}
	switch {
	case y == nil:
		panic(ops.Errorf(e.op, "the function for %s returned nil; return its argument to change nothing", at))
	case !broadcasts(y.Shape(), x.Shape()):
		panic(ops.Errorf(e.op, "%s has shape %v, and cannot be replaced by a tensor of shape %v%s", at, x.Shape(), y.Shape(), stepAdvice()))
	case y.DType().IsFloat() && !x.DType().IsFloat():
		panic(ops.Errorf(e.op, "%s holds %v, and cannot be replaced by floats", at, x.DType()))
	}
	y = y.To(x.DType()).Expand(x.Shape()...)
	for _, p := range e.places {
		axis, chosen := e.resolve(at, p, x)
		mask := make([]bool, x.Dim(axis))
		for _, i := range chosen {
			mask[i] = true
		}
		y = ops.Where(ops.NewBools(mask, append([]int{len(mask)}, slices.Repeat([]int{1}, x.Rank()-1-axis)...)...), y, x)
	}
	return y.Clone()
}

func broadcasts(from, to []int) bool {
	for i, size := range from {
		if len(from) > len(to) || size != 1 && size != to[len(to)-len(from)+i] {
			return false
		}
	}
	return true
}

// resolve returns the axis and the positions in x, counted from the start.
func (e Edit) resolve(at address, p axisPlaces, x *ops.Tensor) (axis int, positions []int) {
	if p.axis < -x.Rank() || p.axis >= x.Rank() {
		panic(ops.Errorf(e.op, "%s has shape %v, with no axis %d", at, x.Shape(), p.axis))
	}
	size := x.Dim(p.axis)
	for _, i := range p.positions {
		if i < -size || i >= size {
			panic(ops.Errorf(e.op, "%s has shape %v, with no position %d on axis %d%s", at, x.Shape(), i, p.axis, stepAdvice()))
		}
		positions = append(positions, (i+size)%size)
	}
	return (p.axis + x.Rank()) % x.Rank(), positions
}

func stepAdvice() string {
	if Step() > 0 {
		return "; if the edit is meant for the first step only, such as the prompt, add AtSteps(0)"
	}
	return ""
}

// recorded returns what a patch puts in x's place.
func (e Edit) recorded(at address, x *ops.Tensor) *ops.Tensor {
	if e.source.find(at.String()) == nil && e.source.find(address{at.layer, 2, at.part}.String()) == nil {
		at.number = 1
	}
	if e.source.find(at.String()) == nil {
		panic(e.source.lacks(e.op, at.String()))
	}
	y := e.source.Activation(at.String())
	for _, p := range e.places {
		axis, targets := e.resolve(at, p, x)
		if y.Rank() != x.Rank() || y.Dim(axis) == x.Dim(axis) || y.Dim(axis) == 1 {
			continue
		}
		_, sources := e.resolve(at, p, y)
		index := make([]int, x.Dim(axis))
		for i, target := range targets {
			index[target] = sources[i]
		}
		y = ops.IndexSelect(y, axis, ops.NewInts(index))
	}
	return y
}
