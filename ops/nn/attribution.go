package nn

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/integrate/quad"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
)

// Saliency returns the size of the gradient of each example's score with respect to x, in
// x's shape. plot.Overlay draws it over images.
//
// model maps x (N, ...) to scores (N, classes) or (N); [NewFunc] makes such a layer of any
// function. Give one target class for all examples, one for each, or none for each one's best.
// The model runs in evaluation mode, and its parameters' gradients stay as they are.
func Saliency(model Layer, x *ops.Tensor, targets ...int) *ops.Tensor {
	e := newExplainer("nn.Saliency", model, x, targets)
	return e.gradient(x).Abs()
}

// IntegratedGradients shares out among the elements of x how much each example's score rises
// from baseline to x (Sundararajan et al., 2017). A nil baseline is zeros. The integral is
// Gauss-Legendre's over so many steps, of which 50 are usual. The rest is as for [Saliency].
func IntegratedGradients(model Layer, x, baseline *ops.Tensor, steps int, targets ...int) *ops.Tensor {
	const op, maxSteps = "nn.IntegratedGradients", 1 << 16
	e := newExplainer(op, model, x, targets)
	if baseline == nil {
		baseline = ops.Scalar(0)
	}
	if steps < 1 || steps > maxSteps || !broadcasts(baseline.Shape(), x.Shape()) {
		panic(ops.Errorf(op, "needs 1 to %d steps and a baseline that broadcasts to %v, got %d and %v", maxSteps, x.Shape(), steps, baseline.Shape()))
	}
	if len(targets) == 0 { // the best classes are those of x, not of a point on the way
		layer.Infer(func() { e.score(x.Clone()) })
	}
	shares, weights := make([]float64, steps), make([]float64, steps)
	quad.Legendre{}.FixedLocations(shares, weights, 0, 1)
	baseline = baseline.Detach()
	way, sum := x.Detach().To(ops.Float32).Sub(baseline), ops.Zeros(x.Shape()...)
	for i, share := range shares {
		interrupt.Poll()
		sum.AddInPlace(e.gradient(baseline.Add(way.Scale(share))).Scale(weights[i]))
	}
	return sum.Mul(way)
}

// GradCAM returns where in the named layer's feature maps (N, C, h, w) the evidence for each
// example's score lies, as (N, h, w) (Selvaraju et al., 2017). The rest is as for [Saliency].
//
// A vision transformer's tokens (N, T, C) are taken as a square of patches, after any class tokens.
// Name a layer before its last attention, as the patches have no effect after that.
func GradCAM(model Layer, name string, x *ops.Tensor, targets ...int) *ops.Tensor {
	const op = "nn.GradCAM"
	e := newExplainer(op, model, x, targets)
	var features, score *ops.Tensor
	differentiably(func() {
		intervene(op, fields.Walk(op, model), func() { score = e.score(snapshot(x)) }, newEdit(op, name, editsValue, func(y *ops.Tensor) *ops.Tensor {
			if y.Rank() != 3 && y.Rank() != 4 {
				panic(ops.Errorf(op, "needs a layer whose output is (N, C, h, w) or (N, T, C); that of %q has shape %v", name, y.Shape()))
			}
			features = y.Detach().RequireGrad()
			return features
		}))
	})
	importance := asFeatureMaps(ops.Gradients(score, features)[0]).MeanKeep(2, 3)
	return ops.ReLU(asFeatureMaps(features).Mul(importance).Sum(1))
}

// asFeatureMaps returns features as (N, C, h, w), with no history.
func asFeatureMaps(features *ops.Tensor) *ops.Tensor {
	if features = features.Detach(); features.Rank() == 4 {
		return features
	}
	tokens := features.Dim(1)
	side := int(math.Sqrt(float64(tokens)))
	return features.Slice(1, tokens-side*side, tokens).Transpose(1, 2).Reshape(features.Dim(0), features.Dim(2), side, side)
}

// differentiably runs f in evaluation mode, with gradients.
func differentiably(f func()) { ops.Eval(func() { ops.EnableGrad(f) }) }

// An explainer sums the scores that a model gives the examples of a batch for their targets.
type explainer struct {
	op      string
	model   Layer
	targets []int // one for each example, or none until the first run
}

func newExplainer(op string, model Layer, x *ops.Tensor, targets []int) *explainer {
	if model == nil || x == nil || x.Rank() == 0 || x.Len() == 0 {
		panic(ops.Errorf(op, "needs a model and a batch (N, ...), got %T and %v", model, shapeOrNil(x)))
	}
	if len(targets) == 1 {
		targets = slices.Repeat(targets, x.Dim(0))
	}
	if len(targets) != 0 && len(targets) != x.Dim(0) {
		panic(ops.Errorf(op, "needs one target, or one for each of %d examples, got %d", x.Dim(0), len(targets)))
	}
	return &explainer{op, model, targets}
}

func (e *explainer) score(x *ops.Tensor) *ops.Tensor {
	examples, y := x.Dim(0), e.model.Forward(x)
	if y == nil || y.Rank() == 0 || y.Rank() > 2 || y.Dim(0) != examples {
		panic(ops.Errorf(e.op, "needs scores (N, classes) or (N) for N = %d, got %v; reduce them in a layer made by nn.NewFunc", examples, shapeOrNil(y)))
	}
	if y = y.Reshape(examples, -1); len(e.targets) == 0 {
		e.targets = y.ArgMax(1).Ints()
	}
	if slices.Min(e.targets) < 0 || slices.Max(e.targets) >= y.Dim(1) {
		panic(ops.Errorf(e.op, "needs targets from 0 to %d, got %v", y.Dim(1)-1, e.targets))
	}
	return ops.Gather(y, 1, ops.NewInts(e.targets, examples, 1)).Sum()
}

func (e *explainer) gradient(x *ops.Tensor) *ops.Tensor {
	if !x.DType().IsFloat() {
		panic(ops.Errorf(e.op, "needs an input of floats, got %v; for tokens, explain a function of their embeddings", x.DType()))
	}
	return gradientAt(x, e.score)
}

// gradientAt returns the gradient of f, which may change its argument in place, at x.
func gradientAt(x *ops.Tensor, f func(x *ops.Tensor) *ops.Tensor) *ops.Tensor {
	var y *ops.Tensor
	differentiably(func() {
		x = snapshot(x).RequireGrad()
		y = f(x.Clone())
	})
	return ops.Gradients(y, x)[0].Detach()
}

// MaximizeOptions are the optional settings of [Maximize].
type MaximizeOptions struct {
	// Steps is the number of steps (200), and Rate about how far each moves a pixel (0.05).
	Steps int
	Rate  float64
	// Min and Max bound the input. If they are equal, the bounds are -1 and 1.
	Min, Max float64
	// Jitter is the most pixels that images are shifted by at each step, which keeps
	// them from turning to noise. 0 means a 32nd of their width, and -1 none.
	Jitter int
	// Axis is that of the layer's channels (1). For a transformer's features it is -1.
	Axis int
}

// Maximize returns start changed by gradient ascent so that the mean of one channel of the
// named layer is as high as it can be. The model runs in evaluation mode, and is not changed.
//
//	plot.Images(nn.Maximize(net, "body.3", 7, ops.Randn(1, 3, 64, 64).Scale(0.1)))
func Maximize(model Layer, name string, channel int, start *ops.Tensor, options ...MaximizeOptions) *ops.Tensor {
	const op = "nn.Maximize"
	if start == nil || !start.DType().IsFloat() || start.Rank() == 0 || len(options) > 1 {
		panic(ops.Errorf(op, "needs a batch of floats to start from, and at most one set of options"))
	}
	o := cmp.Or(options...)
	if o.Min == o.Max {
		o.Min, o.Max = -1, 1
	}
	jitter := 0
	if start.Rank() == 4 {
		jitter = cmp.Or(o.Jitter, start.Dim(3)/32)
	}
	var height *ops.Tensor
	look := Edit{op: op, name: name, kind: looks}
	look.look = func(at address, y *ops.Tensor) {
		axis, channels := look.resolve(at, axisPlaces{cmp.Or(o.Axis, 1), []int{channel}}, y)
		height = y.Select(axis, channels[0]).Mean()
	}
	root := fields.Walk(op, model)
	activation := func(x *ops.Tensor) *ops.Tensor {
		if jitter > 0 {
			shift := ops.RandInt(-jitter, jitter+1, 2).Ints()
			x = x.Roll(2, shift[0]).Roll(3, shift[1])
		}
		intervene(op, root, func() { model.Forward(x) }, look)
		return height
	}
	x, steps := snapshot(start).To(ops.Float32), cmp.Or(o.Steps, 200)
	for step := range steps {
		interrupt.Poll()
		g := gradientAt(x, activation).Reshape(x.Dim(0), -1)
		size := g.Square().Mean(1).Sqrt().Unsqueeze(1)
		if step == 0 && size.Max().Item() == 0 {
			panic(ops.Errorf(op, "channel %d of %q has no gradient at the start; if a ReLU has switched it off, name the layer before that", channel, name))
		}
		x = x.Add(g.Div(size.Clamp(1e-30, math.Inf(1))).Scale(cmp.Or(o.Rate, 0.05)).Reshape(x.Shape()...)).Clamp(o.Min, o.Max)
	}
	return x
}
