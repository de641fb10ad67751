package diffusion

import (
	"slices"

	"kiln/ops"
)

// A Model denoises x (B, ...) at the timesteps t (B), which may be integers or
// fractions. Its output has x's shape.
type Model interface {
	Forward(x, t *ops.Tensor) *ops.Tensor
}

// ModelFunc makes a Model of a function, which is how a network with other
// arguments, or several networks, are given to a loss or a sampler:
//
//	model := diffusion.ModelFunc(func(x, t *ops.Tensor) *ops.Tensor { return net.Forward(x, t, text) })
//
// A sampler calls it without gradients. To take one there, use ops.EnableGrad.
type ModelFunc func(x, t *ops.Tensor) *ops.Tensor

// Forward calls f.
func (f ModelFunc) Forward(x, t *ops.Tensor) *ops.Tensor { return f(x, t) }

// A Conditional is a model that also takes integer labels (B).
type Conditional interface {
	ForwardLabeled(x, t, labels *ops.Tensor) *ops.Tensor
	// NullLabel is the label that stands for no class, or -1 if the model has none.
	NullLabel() int
}

// Guided binds labels to a model, one for each image or one for all. A scale of
// 1 is the plain conditional model and 0 the unconditional one; more than 1 is
// classifier-free guidance (Ho and Salimans, 2022), which needs a model that was
// trained with DropLabels.
func Guided(model Conditional, labels *ops.Tensor, scale float64) Model {
	if labels == nil || labels.DType() != ops.Int64 || labels.Rank() > 1 {
		panic(ops.Errorf("diffusion.Guided", "needs a vector of integer labels, as from ops.NewInts, got %v", labels))
	}
	if scale != 1 {
		requireNullLabel("diffusion.Guided", model)
	}
	return &guided{model, labels, scale}
}

type guided struct {
	model  Conditional
	labels *ops.Tensor
	scale  float64
}

func (g *guided) Forward(x, t *ops.Tensor) *ops.Tensor {
	n := x.Dim(0)
	if g.labels.Len() != n && g.labels.Len() != 1 {
		panic(ops.Errorf("diffusion.Guided", "has %d labels for %d images", g.labels.Len(), n))
	}
	labels := g.labels.Expand(n)
	if g.scale == 1 {
		return g.model.ForwardLabeled(x, t, labels)
	}
	t, nulls := t.Reshape(-1).Expand(n), ops.NewInts([]int{g.model.NullLabel()}, 1).Expand(n)
	both := g.model.ForwardLabeled(ops.Concat(0, x, x), ops.Concat(0, t, t), ops.Concat(0, labels, nulls)).To(ops.Float32)
	return combine(g.scale, both.Slice(0, 0, n), 1-g.scale, both.Slice(0, n, 2*n))
}

// DropLabels replaces a share of labels, at random, by the model's null label.
// Training on these, usually with a share of 0.1, makes guidance possible.
func DropLabels(model Conditional, labels *ops.Tensor, share float64) *ops.Tensor {
	const op = "diffusion.DropLabels"
	if !(share >= 0 && share <= 1) {
		panic(ops.Errorf(op, "needs a share from 0 to 1, got %v", share))
	}
	requireNullLabel(op, model)
	return ops.Where(ops.Rand(labels.Shape()...).Lt(ops.Scalar(share)), ops.NewInts([]int{model.NullLabel()}, 1), labels)
}

func requireNullLabel(op string, model Conditional) {
	if model.NullLabel() < 0 {
		panic(ops.Errorf(op, "needs a model with a label for no class, and this one has none; bind its labels with Guided at a scale of 1"))
	}
}

// forward calls the model, and checks what it returns.
func forward(model Model, x, t *ops.Tensor) *ops.Tensor {
	if model == nil {
		panic(ops.Errorf("diffusion", "needs a model, got nil"))
	}
	output := model.Forward(x, t)
	if output == nil {
		panic(ops.Errorf("diffusion", "the model returned nil"))
	}
	if !slices.Equal(output.Shape(), x.Shape()) {
		panic(ops.Errorf("diffusion", "the model must return the shape it is given, %v, got %v", x.Shape(), output.Shape()))
	}
	return output
}

// combine is a·x + b·y.
func combine(a float64, x *ops.Tensor, b float64, y *ops.Tensor) *ops.Tensor {
	return x.Scale(a).Add(y.Scale(b))
}
