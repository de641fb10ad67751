package nn

import (
	"cmp"
	"math"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/fields"
)

// An Initializer returns the first values of a parameter of some shape. ops.Zeros, ops.Ones and
// ops.Randn are initializers too.
type Initializer func(shape ...int) *ops.Tensor

// Init gives new values to a tensor, or to the parts of a model that the patterns match, or
// with none to all of it. A tensor that a pattern names is set itself. In a layer, each
// parameter of two or more axes is set, and the bias beside it is zeroed; norms stay as they are.
//
//	nn.Init(net, nn.KaimingNormal(0))
//	nn.Init(net, ops.Zeros, "blocks.*.conv2")
func Init(model any, initializer Initializer, patterns ...string) {
	const op = "nn.Init"
	requireFunction(op, initializer != nil)
	root := fields.Walk(op, model)
	if len(patterns) == 0 {
		patterns = []string{""}
	}
	var targets []*ops.Tensor
	makers := map[*ops.Tensor]Initializer{}
	for _, pattern := range patterns {
		found := false
		for _, n := range matchNodes(op, "layer or tensor", root, pattern, func(*fields.Node) bool { return true }) {
			eachInitialized(n, initializer, func(t *ops.Tensor, with Initializer) {
				if found = true; makers[t] == nil {
					targets, makers[t] = append(targets, t), with
				}
			})
		}
		if !found {
			panic(ops.Errorf(op, "%q holds no parameter of two or more axes; name the tensor itself, as in \"**.weight\"", pattern))
		}
	}
	ops.NoGrad(func() {
		values := make([]*ops.Tensor, len(targets)) // all are made first, so that a failure changes nothing
		for i, t := range targets {
			if values[i] = makers[t](t.Shape()...); values[i] == nil || !broadcasts(values[i].Shape(), t.Shape()) {
				panic(ops.Errorf(op, "the initializer gave %v for shape %v", shapeOrNil(values[i]), t.Shape()))
			}
		}
		for i, t := range targets {
			t.CopyFrom(values[i])
		}
	})
}

// eachInitialized calls set for the tensors that Init changes at n.
func eachInitialized(n *fields.Node, initializer Initializer, set func(*ops.Tensor, Initializer)) {
	if n.Tensor != nil {
		set(n.Tensor, initializer)
		return
	}
	var bias *ops.Tensor
	hasWeight := false
	for _, child := range n.Children {
		_, isChange := child.Value.(*LowRank)
		switch t := child.Tensor; {
		case t == nil && !isChange:
			eachInitialized(child, initializer, set)
		case t == nil || !t.IsParameter():
		case t.Rank() >= 2:
			set(t, initializer)
			hasWeight = true
		case strings.HasSuffix("."+child.Path, ".bias"):
			bias = t
		}
	}
	if hasWeight && bias != nil {
		set(bias, ops.Zeros)
	}
}

// Normal draws values with a mean of 0 and the given standard deviation.
func Normal(deviation float64) Initializer {
	requireNotNegative("nn.Normal", deviation)
	return func(shape ...int) *ops.Tensor { return ops.Randn(shape...).Scale(deviation) }
}

// Uniform draws values evenly from -bound to bound.
func Uniform(bound float64) Initializer {
	requireNotNegative("nn.Uniform", bound)
	return func(shape ...int) *ops.Tensor { return ops.Rand(shape...).Scale(2 * bound).AddScalar(-bound) }
}

// XavierNormal is Normal with a variance of gain²·2/(fanIn + fanOut) (Glorot and Bengio, 2010).
func XavierNormal(gain float64) Initializer { return byFans("nn.XavierNormal", Normal, xavier(gain)) }

// XavierUniform is Uniform with the variance of XavierNormal.
func XavierUniform(gain float64) Initializer {
	return byFans("nn.XavierUniform", uniformWith, xavier(gain))
}

// KaimingNormal is Normal with a variance of 2/((1 + slope²)·fanIn), for a layer before a
// LeakyReLU of that slope, or at 0 before a ReLU (He et al., 2015).
func KaimingNormal(slope float64) Initializer {
	return byFans("nn.KaimingNormal", Normal, kaiming(slope))
}

// KaimingUniform is Uniform with the variance of KaimingNormal.
func KaimingUniform(slope float64) Initializer {
	return byFans("nn.KaimingUniform", uniformWith, kaiming(slope))
}

func uniformWith(deviation float64) Initializer { return Uniform(math.Sqrt(3) * deviation) }

func xavier(gain float64) func(fanIn, fanOut float64) float64 {
	return func(fanIn, fanOut float64) float64 { return gain * gain * 2 / (fanIn + fanOut) }
}

func kaiming(slope float64) func(fanIn, _ float64) float64 {
	return func(fanIn, _ float64) float64 { return 2 / ((1 + slope*slope) * fanIn) }
}

func byFans(op string, draw func(deviation float64) Initializer, variance func(fanIn, fanOut float64) float64) Initializer {
	return func(shape ...int) *ops.Tensor {
		out, in := matrixOf(op, shape)
		return draw(math.Sqrt(variance(float64(in), float64(out*in/cmp.Or(shape[1], 1)))))(shape...)
	}
}

// matrixOf returns the sizes of a weight (out, in, kernel...) as a matrix.
func matrixOf(op string, shape []int) (rows, columns int) {
	if len(shape) < 2 {
		panic(ops.Errorf(op, "needs a weight of two or more axes, got shape %v", shape))
	}
	columns = 1
	for _, size := range shape[1:] {
		columns *= size
	}
	return shape[0], columns
}

// Orthogonal draws a weight whose rows, or columns if those are fewer, are orthogonal and of
// length gain (Saxe et al., 2014). The axes after the first count as one.
func Orthogonal(gain float64) Initializer {
	return func(shape ...int) *ops.Tensor {
		rows, columns := matrixOf("nn.Orthogonal", shape)
		q, _ := ops.QR(ops.Randn(max(rows, columns), min(rows, columns)))
		if rows < columns {
			q = q.T()
		}
		return q.Scale(gain).Reshape(shape...)
	}
}
