package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// Heads that are too wide for a warpgroup's registers attend by matrix products, with the scores in
// scratch memory. At such a width a score takes longer to compute than to store and read again.

// scoreBytes is the scratch memory for the scores that exist at one time.
const scoreBytes = 96 << 20

var (
	weighScores    = floatKernels("attention_rows", "weigh_scores")
	scoreGradients = floatKernels("attention_rows", "score_gradients")
)

// A scoreChunk is some queries of one head, in some of the batch.
type scoreChunk struct{ batch, batches, head, query, queries int }

// of returns the chunk's rows of (B, H, Tq, D) as (batches, queries, D).
func (c scoreChunk) of(v kernels.View) kernels.View {
	return kernels.View{
		Addr: advance(v.Addr, v.DType, c.batch*v.Strides[0]+c.head*v.Strides[1]+c.query*v.Strides[2]), DType: v.DType,
		Shape: []int{c.batches, c.queries, v.Shape[3]}, Strides: []int{v.Strides[0], v.Strides[2], 1},
	}
}

func transposed(v kernels.View) kernels.View {
	v.Shape, v.Strides = []int{v.Shape[0], v.Shape[2], v.Shape[1]}, []int{v.Strides[0], v.Strides[2], v.Strides[1]}
	return v
}

// scratchMatrices returns (batches, rows, columns), with each row aligned.
func (b *Backend) scratchMatrices(dtype kernels.DType, batches, rows, columns int) kernels.View {
	stride := intmath.RoundUp(columns, 8)
	return kernels.View{
		Addr: b.scratch(batches * rows * stride * dtype.Size()), DType: dtype,
		Shape: []int{batches, rows, columns}, Strides: []int{rows * stride, stride, 1},
	}
}

// attendByProducts does the forward pass, or with gradients the backward pass, with about so many bytes of scores at a time.
func (b *Backend) attendByProducts(a kernels.Attention, g *attentionGradients, bytes int) {
	batches, queries, keys := a.Q.Shape[0], a.Q.Shape[2], a.K.Shape[2]
	rowBytes := intmath.RoundUp(keys, 8) * (4 + a.Q.DType.Size()) * int(1+flag(g != nil))
	rows := max(1, bytes/rowBytes)
	batchStep := intmath.CeilDiv(batches, intmath.CeilDiv(batches, max(1, rows/queries)))
	for keyHead := range a.K.Shape[1] {
		for batch := 0; batch < batches; batch += batchStep {
			b.attendToKeys(a, g, scoreChunk{batch, min(batchStep, batches-batch), keyHead, 0, keys}, intmath.CeilDiv(queries, rows))
		}
	}
}

// attendToKeys goes through the query heads that share some keys, and cuts the queries of each into so many pieces.
func (b *Backend) attendToKeys(a kernels.Attention, g *attentionGradients, keys scoreChunk, pieces int) {
	defer b.releaseScratch(b.workspace.used)
	queries, group, k, v := a.Q.Shape[2], a.Group(), keys.of(a.K), keys.of(a.V)
	step := intmath.CeilDiv(queries, pieces)
	multiply := func(c, left, right, add kernels.View) {
		defer b.releaseScratch(b.workspace.used)
		b.matMul(kernels.MatMul{C: c, A: left, B: right, Add: add, TF32: a.TF32})
	}
	var dk, dv runningSum
	if g != nil {
		terms := group * intmath.CeilDiv(queries, step)
		dk, dv = b.newRunningSum(keys.of(g.k), terms), b.newRunningSum(keys.of(g.v), terms)
	}
	var none kernels.View
	for head, used := keys.head*group, b.workspace.used; head < (keys.head+1)*group; head++ {
		for query := 0; query < queries; query += step {
			b.releaseScratch(used)
			c := scoreChunk{keys.batch, keys.batches, head, query, min(step, queries-query)}
			matrices := func(dtype kernels.DType) kernels.View {
				return b.scratchMatrices(dtype, c.batches, c.queries, keys.queries)
			}
			scores, weights := matrices(kernels.Float32), matrices(a.Q.DType)
			multiply(scores, c.of(a.Q), transposed(k), none)
			if g == nil {
				b.weigh(weighScores[a.Q.DType], a, c, scores, none, weights, none)
				multiply(c.of(a.Out), weights, v, none)
				continue
			}
			dWeights, dScores := matrices(kernels.Float32), matrices(a.Q.DType)
			multiply(dWeights, c.of(g.out), transposed(v), none)
			b.weigh(scoreGradients[a.Q.DType], a, c, scores, dWeights, weights, dScores)
			multiply(c.of(g.q), dScores, k, none)
			dv.add(b, func(sum, before kernels.View) { multiply(sum, transposed(weights), c.of(g.out), before) })
			dk.add(b, func(sum, before kernels.View) { multiply(sum, transposed(dScores), c.of(a.Q), before) })
		}
	}
}

// weigh launches a kernel over the rows of a chunk's scores.
func (b *Backend) weigh(k kernel, a kernels.Attention, c scoreChunk, scores, dWeights, weights, dScores kernels.View) {
	l, sums := logitsOf(a), a.Q.Shape[1]*a.Q.Shape[2]
	l.mask = advance(l.mask, kernels.Float32, c.batch*l.maskStrides[0]+c.head*l.maskStrides[1]+c.query*l.maskStrides[2])
	l.offset += int32(c.query)
	rows := c.batches * c.queries
	launch(b, k, flat(rows*warpSize), &struct {
		scores, dWeights, weights, dScores kernels.Addr
		logits                             logits
		logSumExp                          kernels.Addr
		logSumExpBatch                     int
		rows, queries, keys, stride        int32
	}{
		scores.Addr, dWeights.Addr, weights.Addr, dScores.Addr, l,
		advance(a.LogSumExp.Addr, kernels.Float32, c.batch*sums+c.head*a.Q.Shape[2]+c.query), sums,
		int32(rows), int32(c.queries), int32(scores.Shape[2]), int32(scores.Strides[1]),
	})
}

// A runningSum adds up several products in float32. It alternates between two arrays,
// since a product that is being timed runs many times, and must not read its own result.
type runningSum struct {
	result      kernels.View
	partial     [2]kernels.View
	done, terms int
}

func (b *Backend) newRunningSum(result kernels.View, terms int) runningSum {
	s := runningSum{result: result, terms: terms}
	for i := 0; i < len(s.partial) && terms > 1; i++ {
		s.partial[i] = b.scratchMatrices(kernels.Float32, result.Shape[0], result.Shape[1], result.Shape[2])
	}
	return s
}

// add calls write, which must set sum to the next term plus before. For the first term, before is absent.
func (s *runningSum) add(b *Backend, write func(sum, before kernels.View)) {
	sum, before := s.partial[s.done%2], s.partial[1-s.done%2]
	if s.done == 0 {
		before = kernels.View{}
	}
	if s.done++; s.terms == 1 {
		sum = s.result
	}
	if write(sum, before); s.terms > 1 && s.done == s.terms {
		b.apply(kernels.Map{Op: kernels.Copy, Dst: s.result, A: sum})
	}
}
