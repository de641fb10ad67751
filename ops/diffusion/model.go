package diffusion

import (
	"kiln/ops"
	"kiln/ops/internal/layer"
)

// A Model denoises x (B, ...) at the timesteps t (B), which may be integers or
// fractions. Its output has x's shape.
type Model interface {
	Forward(x, t *ops.Tensor) *ops.Tensor
}

// ModelFunc makes a Model of a function.
type ModelFunc func(x, t *ops.Tensor) *ops.Tensor

// Forward calls f.
func (f ModelFunc) Forward(x, t *ops.Tensor) *ops.Tensor { return f(x, t) }

// Prediction is what a model's output stands for.
type Prediction int

// What a model can predict. V is √ᾱ·noise - √(1-ᾱ)·x0 (Salimans and Ho, 2022),
// and Clean is x0 itself.
const (
	Noise Prediction = iota
	V
	Clean
)

// String names the prediction.
func (p Prediction) String() string {
	return map[Prediction]string{Noise: "noise", V: "v", Clean: "the clean image"}[p]
}

// A Conditional is a model that also takes integer labels (B).
type Conditional interface {
	ForwardLabeled(x, t, labels *ops.Tensor) *ops.Tensor
	// NullLabel is the label that stands for no class.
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
	var tmp layer.Temps
	defer tmp.Discard()
	labels := tmp.Keep(g.labels.Expand(n))
	if g.scale == 1 {
		return g.model.ForwardLabeled(x, t, labels)
	}
	nulls := tmp.Keep(tmp.Keep(ops.NewInts([]int{g.model.NullLabel()}, 1)).Expand(n))
	both := g.model.ForwardLabeled(ops.Concat(0, x, x), ops.Concat(0, t, t), ops.Concat(0, labels, nulls))
	both = tmp.Keep(both.To(ops.Float32))
	return combine(g.scale, tmp.Keep(both.Slice(0, 0, n)), 1-g.scale, tmp.Keep(both.Slice(0, n, 2*n)))
}

// DropLabels replaces a share of labels, at random, by the model's null label.
// Training on these, usually with a share of 0.1, makes guidance possible.
func DropLabels(model Conditional, labels *ops.Tensor, share float64) *ops.Tensor {
	if !(share >= 0 && share <= 1) {
		panic(ops.Errorf("diffusion.DropLabels", "needs a share from 0 to 1, got %v", share))
	}
	var tmp layer.Temps
	defer tmp.Discard()
	dropped := tmp.Keep(tmp.Keep(ops.Rand(labels.Shape()...)).Lt(tmp.Keep(ops.Scalar(share))))
	return ops.Where(dropped, tmp.Keep(ops.NewInts([]int{model.NullLabel()}, 1)), labels)
}

// combine is a·x + b·y.
func combine(a float64, x *ops.Tensor, b float64, y *ops.Tensor) *ops.Tensor {
	var tmp layer.Temps
	defer tmp.Discard()
	return tmp.Keep(x.Scale(a)).Add(tmp.Keep(y.Scale(b)))
}
