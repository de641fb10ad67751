package ops

import (
	"math"
	"slices"

	"kiln/internal/layerhook"
	"kiln/kernels"
)

// AttentionOptions are the settings of [Attention] and [SelfAttention].
type AttentionOptions struct {
	// Causal lets query i see only keys up to i + Offset. To decode with a cache,
	// Offset is the number of keys that came before the queries.
	Causal bool
	// Mask is added to the scores, and broadcasts to (B, heads, Tq, Tk). In a mask
	// of booleans, false hides a key. It combines with Causal.
	Mask *Tensor
	// Scale multiplies the scores. 0 means 1/√D.
	Scale  float64
	Offset int
}

// Attention returns softmax(Scale·q·kᵀ + Mask)·v for q of shape (B, heads, Tq, D),
// k (B, heads, Tk, D) and v (B, heads, Tk, Dv). The leading axes broadcast, and may
// be left out. A query that sees no key gives zeros. The Tq by Tk scores are
// not kept, unless the mask requires a gradient.
//
// When all three have 4 axes, k and v may have fewer heads than q, as in grouped-query
// attention: with 12 query heads and 4 key heads, heads 0 to 2 use key head 0.
func Attention(q, k, v *Tensor, o AttentionOptions) *Tensor {
	if hook := installedAttentionHook(); hook != nil {
		return hook(q, k, v, o)
	}
	c := beginWith("Attention", []*Tensor{q, k, v}, o.Mask)
	defer c.end()
	lead, keyHeads := c.attentionAxes(q, k, v)
	if len(lead) < 2 {
		lifted := c.inner(q).Expand(slices.Concat([]int{1}, lead, q.shape[q.rank()-2:])...)
		return c.result(Attention(lifted, k, v, o).Squeeze(0))
	}
	dtype := c.productType(q, k, v)
	heads := func(t *Tensor, count int) *Tensor {
		return c.heads(t, dtype, []int{lead[0], count, t.Dim(-2), t.Dim(-1)})
	}
	a := c.newAttention(heads(q, lead[1]), heads(k, keyHeads), heads(v, keyHeads), o)
	if c.needs(o.Mask) {
		return c.result(MatMul(AttentionWeights(c.inner(q), k, o), forEachQueryHead(q, c.inner(v))).To(dtype))
	}
	c.attend(&a)
	if c.needs(q, k, v) {
		saved, targets := a.saved(c, q, k, v), []*variable{c.target(q), c.target(k), c.target(v)}
		c.tangent(func(d *tangent) []*Tensor {
			values := [3]*Tensor{d.value(saved.q), d.value(saved.k), d.value(saved.v)}
			return only(saved.tangent(d, values, [3]*Tensor{d.change(targets[0]), d.change(targets[1]), d.change(targets[2])}))
		})
		c.backward(func(f *flow) {
			dq, dk, dv := f.empty(dtype, saved.q.packedRows()), f.empty(dtype, saved.k.packedRows()), f.empty(dtype, saved.v.packedRows())
			f.attendBackward(dq, dk, dv, f.grad(), saved)
			for i, g := range []*Tensor{dq, dk, dv} {
				f.give(targets[i], g)
			}
		})
	}
	return c.result(a.out)
}

// attentionAxes checks the operands. It returns the leading axes of the result, and the
// number of heads that k and v broadcast to.
func (c *call) attentionAxes(q, k, v *Tensor) (lead []int, keyHeads int) {
	lowest, highest := min(q.rank(), k.rank(), v.rank()), max(q.rank(), k.rank(), v.rank())
	ok := lowest >= 2 && highest <= 4 && q.Dim(-1) == k.Dim(-1) && k.Dim(-2) == v.Dim(-2) && q.Dim(-1) > 0
	if ok {
		lead, ok = broadcastShapes(k.shape[:k.rank()-2], v.shape[:v.rank()-2])
	}
	if keyHeads = 1; len(lead) > 0 {
		keyHeads = lead[len(lead)-1]
	}
	if ok && lowest == 4 && keyHeads > 0 && q.shape[1] > keyHeads && q.shape[1]%keyHeads == 0 {
		lead = with(lead, 1, q.shape[1])
	}
	if ok {
		lead, ok = broadcastShapes(lead, q.shape[:q.rank()-2])
	}
	if !ok {
		c.failf("needs q of shape (B, heads, Tq, D), k (B, keyHeads, Tk, D) and v (B, keyHeads, Tk, Dv), with heads a multiple of keyHeads, got %v, %v and %v", q.shape, k.shape, v.shape)
	}
	return lead, keyHeads
}

// SelfAttention is Attention on qkv of shape (B, T, 3·C), whose last axis holds the
// queries, keys and values of each head in turn, as one Linear makes them. It
// returns (B, T, C), and copies nothing in either direction.
func SelfAttention(qkv *Tensor, heads int, o AttentionOptions) *Tensor {
	if hook := installedAttentionHook(); hook != nil && splitsIntoHeads(qkv, heads) {
		return attendByHeads(hook, qkv, heads, o)
	}
	c := beginWith("SelfAttention", []*Tensor{qkv}, o.Mask)
	defer c.end()
	if !splitsIntoHeads(qkv, heads) {
		c.failf("needs shape (B, T, 3·C), with C a multiple of the %d heads, got %v", heads, qkv.shape)
	}
	batch, length, width := qkv.shape[0], qkv.shape[1], qkv.shape[2]/3
	// Each third of a packed tensor, which is a row-major temporary, is a set of heads.
	shape, strides := []int{batch, heads, length, width / heads}, []int{3 * width * length, width / heads, 3 * width, 1}
	unpack := func(packed *Tensor) (q, k, v *Tensor) {
		part := func(i int) *Tensor {
			return packed.scope.at(packed, geometry{packed.offset + i*width, shape, strides})
		}
		return part(0), part(1), part(2)
	}
	if c.needs(o.Mask) {
		return c.result(attendByHeads(Attention, c.inner(qkv), heads, o))
	}
	dtype := c.productType(qkv)
	whole := c.contiguous(qkv, dtype)
	q, k, v := unpack(whole)
	a := c.newAttention(q, k, v, o)
	c.attend(&a)
	if to := c.target(qkv); to != nil {
		saved, whole := a.saved(c, q, k, v), c.saveOperand(whole, qkv)
		c.tangent(func(d *tangent) []*Tensor {
			return only(joinHeads(saved.tangent(d, splitHeads(d.value(whole), heads), splitHeads(d.change(to), heads))))
		})
		c.backward(func(f *flow) {
			packed := f.empty(dtype, rowMajor(to.layout.shape))
			dq, dk, dv := unpack(packed)
			dOut := f.contiguous(f.grad(), dtype)
			f.attendBackward(dq, dk, dv, f.at(dOut, geometry{dOut.offset, shape, saved.out.strides}), saved)
			f.give(to, packed)
		})
	}
	return c.result(c.at(a.out, rowMajor([]int{batch, length, width})))
}

// splitsIntoHeads reports whether qkv is an operand of SelfAttention.
func splitsIntoHeads(qkv *Tensor, heads int) bool {
	return qkv.present("SelfAttention").rank() == 3 && heads > 0 && qkv.shape[2] > 0 && qkv.shape[2]%3 == 0 && qkv.shape[2]/3%heads == 0
}

// splitHeads returns the queries, keys and values in qkv (B, T, 3·C), each as (B, heads, T, C/heads).
func splitHeads(qkv *Tensor, heads int) [3]*Tensor {
	parts := qkv.Reshape(qkv.shape[0], qkv.shape[1], 3, heads, qkv.shape[2]/3/heads).Permute(2, 0, 3, 1, 4)
	return [3]*Tensor{parts.Select(0, 0), parts.Select(0, 1), parts.Select(0, 2)}
}

// joinHeads turns (B, heads, T, D) into (B, T, heads·D).
func joinHeads(out *Tensor) *Tensor { return out.Transpose(1, 2).Flatten(2) }

// attendByHeads is SelfAttention written with attend, which is Attention or a hook.
func attendByHeads(attend attentionFunc, qkv *Tensor, heads int, o AttentionOptions) *Tensor {
	parts := splitHeads(qkv, heads)
	return joinHeads(attend(parts[0], parts[1], parts[2], o))
}

type attentionFunc = func(q, k, v *Tensor, o AttentionOptions) *Tensor

// installedAttentionHook returns what runs in place of Attention while package nn records or edits a model, or nil.
func installedAttentionHook() attentionFunc {
	hook, _ := layerhook.Attention.Get().(attentionFunc)
	return hook
}

// heads returns t broadcast to shape, with the last stride of 1 that kernels need.
func (c *call) heads(t *Tensor, dtype DType, shape []int) *Tensor {
	if last := t.rank() - 1; t.shape[last] > 1 && t.strides[last] != 1 {
		t = c.copyAs(t, dtype, rowMajor(t.shape))
	}
	t = c.cast(t, dtype)
	return c.at(t, t.broadcastTo(shape))
}

// packedRows is packed with the last axis innermost.
func (g geometry) packedRows() geometry {
	last := g.rank() - 1
	return laidOut(g.shape, append(slices.DeleteFunc(g.order(), func(axis int) bool { return axis == last }), last))
}

// An attention is the operands of the kernels, each of 4 axes.
type attention struct {
	q, k, v, mask, out, logSumExp *Tensor
	settings                      kernels.Attention
}

func (c *call) newAttention(q, k, v *Tensor, o AttentionOptions) attention {
	queries, keys := q.shape[2], k.shape[2]
	a := attention{q: q, k: k, v: v}
	a.settings = kernels.Attention{Scale: o.Scale, Causal: o.Causal, Offset: max(-queries, min(o.Offset, keys)), TF32: c.tf32()}
	if o.Scale == 0 {
		a.settings.Scale = 1 / math.Sqrt(float64(q.shape[3]))
	}
	if o.Mask == nil {
		return a
	}
	scores := with(q.shape, 3, keys)
	if !broadcastsTo(o.Mask.shape, scores) {
		c.failf("the mask's shape %v does not broadcast to the scores' %v", o.Mask.shape, scores)
	}
	switch o.Mask.dtype {
	case Bool:
		a.mask = c.plain(o.Mask).Log()
	case Int64:
		c.failf("the mask must hold floats to add, or booleans that say which keys to keep; got int64")
	default:
		a.mask = c.cast(o.Mask, Float32)
	}
	a.mask = c.at(a.mask, a.mask.broadcastTo(scores))
	return a
}

// saved takes the tensors that the operands were made of.
func (a attention) saved(c *call, q, k, v *Tensor) attention {
	return attention{c.saveOperand(a.q, q), c.saveOperand(a.k, k), c.saveOperand(a.v, v), c.save(a.mask), c.save(a.out), c.save(a.logSumExp), a.settings}
}

func headsView(t *Tensor) kernels.View {
	if t.strides[3] != 1 { // The axis has size 1.
		return t.viewAs(t.shape, with(t.strides, 3, 1))
	}
	return t.view()
}

func (a attention) problem() kernels.Attention {
	p := a.settings
	p.Q, p.K, p.V, p.Out = headsView(a.q), headsView(a.k), headsView(a.v), headsView(a.out)
	p.Mask, p.LogSumExp = a.mask.view(), a.logSumExp.view()
	return p
}

func (a attention) isEmpty() bool { return a.out.count() == 0 || a.k.count() == 0 }

func (a attention) flops() int {
	flops := 2 * (a.q.count() + a.out.count()) * a.k.shape[2]
	if a.settings.Causal && a.settings.Offset == 0 {
		return flops / 2
	}
	return flops
}

// attend sets a.out, which lies as (B, Tq, heads, Dv) so that joining heads is a view.
func (c *call) attend(a *attention) {
	a.out = c.empty(a.q.dtype, laidOut(with(a.q.shape, 3, a.v.shape[3]), []int{0, 2, 1, 3}))
	a.logSumExp = c.empty(Float32, rowMajor(a.q.shape[:3]))
	if c.countFLOPs(a.flops()); a.isEmpty() {
		run(a.out, fillWith(Float32, 0))
		return
	}
	backend.Attention(a.problem())
}

func (f *flow) attendBackward(dq, dk, dv, dOut *Tensor, a attention) {
	if f.countFLOPs(a.flops() * 5 / 2); a.isEmpty() {
		for _, g := range []*Tensor{dq, dk, dv} {
			run(g, fillWith(Float32, 0))
		}
		return
	}
	dOut = f.arranged(dOut, a.out.dtype, a.out.geometry)
	backend.AttentionBackward(headsView(dq), headsView(dk), headsView(dv), headsView(dOut), a.problem())
}

// tangent takes the queries, keys and values, and the change in each, which may be nil.
func (a attention) tangent(d *tangent, values, changes [3]*Tensor) *Tensor {
	q := values[0]
	weights := AttentionWeights(q, values[1], AttentionOptions{a.settings.Causal, d.value(a.mask), a.settings.Scale, a.settings.Offset})
	var ofScores, ofValues *Tensor
	if u := changes[0]; u != nil {
		ofScores = MatMul(u, forEachQueryHead(q, values[1]).T())
	}
	if u := changes[1]; u != nil {
		ofScores = sumOf(ofScores, MatMul(q, forEachQueryHead(q, u).T()))
	}
	if ofScores != nil {
		ofScores = MatMul(weights.Mul(lessMean(ofScores.Scale(a.settings.Scale), weights, -1)), forEachQueryHead(q, values[2]))
	}
	if u := changes[2]; u != nil {
		ofValues = MatMul(weights, forEachQueryHead(q, u))
	}
	return sumOf(ofScores, ofValues)
}
