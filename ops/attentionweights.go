package ops

import (
	"cmp"
	"math"
)

// AttentionWeights returns the weights that [Attention] gives the values, of shape
// (B, heads, Tq, Tk), as float32. A query that sees no key has weights of zero.
// As there, k may have fewer heads than q.
func AttentionWeights(q, k *Tensor, o AttentionOptions) *Tensor {
	c := beginWith("AttentionWeights", []*Tensor{q, k}, o.Mask)
	defer c.end()
	c.attentionAxes(q, k, k)
	c.modes.Precision = FP32 // as the fused kernels never round the scores
	scores := MatMul(c.inner(q).To(Float32), forEachQueryHead(q, c.inner(k)).To(Float32).T()).Scale(cmp.Or(o.Scale, 1/math.Sqrt(float64(q.Dim(-1)))))
	hidden := c.scalar(math.Inf(-1))
	if mask := c.inner(o.Mask); mask != nil {
		if !broadcastsTo(mask.shape, scores.shape) || mask.dtype == Int64 {
			c.failf("needs a mask of floats or booleans that broadcasts to the scores' %v, got %v of shape %v", scores.shape, mask.dtype, mask.shape)
		}
		if mask.dtype == Bool {
			mask = mask.Log()
		}
		scores = scores.Add(mask)
	}
	if o.Causal {
		lastSeen := c.arange(q.Dim(-2)).AddScalar(float64(max(-q.Dim(-2), min(o.Offset, k.Dim(-2))))).Unsqueeze(1)
		scores = Where(c.arange(k.Dim(-2)).Le(lastSeen), scores, hidden)
	}
	seesKeys := scores.Ne(hidden).Sum(-1).To(Bool).Unsqueeze(-1)
	return c.result(keepWhere(seesKeys, Softmax(keepWhere(seesKeys, scores), -1)))
}

// forEachQueryHead repeats the heads of keys or values that groups of q's heads share.
func forEachQueryHead(q, keys *Tensor) *Tensor {
	if q.rank() < 4 || keys.rank() < 4 || keys.shape[1] <= 1 || keys.shape[1] >= q.shape[1] {
		return keys
	}
	return keys.RepeatInterleave(1, q.shape[1]/keys.shape[1])
}
