package cudnn

import (
	"math"
	"slices"
)

// Attention is a pass of attention in bfloat16. The arrays are those of kernels.Attention.
// Its operands are Q, K, V, Out and the LogSumExp, and for the gradients also dOut, dQ, dK and dV.
//
// cuDNN has fused kernels for it, which it finds by matching the graph against fixed patterns.
// So the graphs here have each operation that the patterns have, even one that does nothing.
type Attention struct {
	Q, K, V, Out     Array
	DOut, DQ, DK, DV Array
	Scale            float32
	// With Causal, query i sees keys 0 to i.
	Causal, Backward bool
}

func (Attention) accepts(numerical, _ []int32) bool {
	return !slices.Contains(numerical, noteNondeterministic)
}

func (a Attention) describe(g *graph) {
	q, keys := g.operand(0, dataBFloat16, a.Q), g.operand(1, dataBFloat16, a.K.transposed())
	out, logSumExp := g.operand(3, dataBFloat16, a.Out), g.operand(4, dataFloat, dense(withWidth(a.Q.Shape, 1)))
	if a.Backward {
		a.backward(g, q, keys, out, logSumExp)
		return
	}
	scores := withWidth(a.Q.Shape, a.K.Shape[2])
	logits := a.mask(g, g.compute(pointwiseMul, g.multiply(g.floats(scores), q, keys), g.scalar(a.Scale)))
	peak := g.reduce(g.floats(logSumExp.Shape), reduceMax, logits)
	exponentials := g.compute(pointwiseExp, g.compute(pointwiseSub, logits, peak))
	total := g.reduce(g.floats(logSumExp.Shape), reduceAdd, exponentials)
	g.apply(logSumExp, functionOf(pointwiseAdd, dataFloat), peak, g.compute(pointwiseLog, total))
	weights := g.apply(g.virtual(dataBFloat16, dense(scores)), functionOf(pointwiseDiv, dataFloat), exponentials, total)
	g.multiply(out, weights, g.operand(2, dataBFloat16, a.V))
}

func (a Attention) backward(g *graph, q, keys, out, logSumExp tensor) {
	scores, scale, dOut := withWidth(a.Q.Shape, a.K.Shape[2]), g.scalar(a.Scale), g.operand(5, dataBFloat16, a.DOut)
	// toKeys writes xᵀ·y to the gradient of keys or values, summed over each group of query heads.
	toKeys := func(operand int, gradient Array, x, y tensor) {
		result, transposed := g.operand(operand, dataBFloat16, gradient), g.transpose(x)
		if gradient.Shape[1] == scores[1] {
			g.multiply(result, transposed, y)
			return
		}
		gradient.Shape[1] = scores[1]
		g.reduce(result, reduceAdd, g.multiply(g.virtual(dataBFloat16, dense(gradient.Shape)), transposed, y))
	}
	dots := g.reduce(g.floats(logSumExp.Shape), reduceAdd, g.compute(pointwiseMul, dOut, out))
	delta := g.apply(g.temporary(logSumExp.Shape), functionOf(pointwiseMul, dataFloat), dots, g.scalar(1)) // 1 is for no dropout.
	logits := g.compute(pointwiseMul, g.multiply(g.floats(scores), q, keys), scale)
	weights := g.compute(pointwiseExp, a.mask(g, g.compute(pointwiseSub, logits, logSumExp)))
	toKeys(8, a.DV, weights, dOut)
	dWeights := g.multiply(g.floats(scores), dOut, g.operand(2, dataBFloat16, a.V.transposed()))
	dScores := g.compute(pointwiseMul, g.compute(pointwiseMul, g.compute(pointwiseSub, dWeights, delta), weights), scale)
	toKeys(7, a.DK, dScores, q)
	// Written straight to dQ, this product is made from stored gradients of the scores. The other
	// pattern adds into a temporary with atomics, and differs from run to run.
	g.multiply(g.operand(6, dataBFloat16, a.DQ), dScores, g.transpose(keys))
}

// mask sets the logits of the keys that a query does not see to -Inf.
func (a Attention) mask(g *graph, logits tensor) tensor {
	if !a.Causal {
		return logits
	}
	position := func(axis int) tensor {
		return g.apply(g.virtual(dataInt32, logits.Array), append(functionOf(pointwiseIndex, dataFloat), integers(pointwiseAxis, axis)), logits)
	}
	seen := g.apply(g.virtual(dataBoolean, logits.Array), functionOf(pointwiseAtLeast, dataBoolean), position(2), position(3))
	return g.compute(pointwiseSelect, logits, g.scalar(float32(math.Inf(-1))), seen)
}

func withWidth(shape [4]int, width int) [4]int {
	shape[3] = width
	return shape
}
