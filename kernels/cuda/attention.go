package cuda

import (
	"fmt"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

// Attention attends, with our kernels or cuDNN's.
func (b *Backend) Attention(a kernels.Attention) {
	defer b.enter().writes(a.Out, a.LogSumExp).reads(a.Q, a.K, a.V, a.Mask).leave()
	b.fastest(b.attentionTask(a, nil))
}

// AttentionBackward is the gradient of Attention.
func (b *Backend) AttentionBackward(dq, dk, dv, dOut kernels.View, a kernels.Attention) {
	defer b.enter().writes(dq, dk, dv).reads(dOut, a.Q, a.K, a.V, a.Mask, a.Out, a.LogSumExp).leave()
	b.fastest(b.attentionTask(a, &attentionGradients{dOut, dq, dk, dv}))
}

type attentionGradients struct{ out, q, k, v kernels.View }

func headWidth(a kernels.Attention) int { return max(a.Q.Shape[3], a.V.Shape[3]) }

// attend does the forward pass, or with gradients the backward pass, in the best of our own ways.
func (b *Backend) attend(a kernels.Attention, g *attentionGradients) {
	if length := max(a.Q.Shape[2], a.K.Shape[2], headWidth(a)); length > longestAxis/2 {
		check(fmt.Errorf("attention's lengths and widths must be at most %d, got %d", longestAxis/2, length))
	}
	// The decoding kernel reads the keys once for each query head. Given blocks enough, tiles read them once for all.
	if g == nil && a.OneQuery() && a.Group() > 1 && 2*a.K.Shape[0]*a.K.Shape[1] >= b.gpu.Multiprocessors {
		a = a.GroupAsQueries()
	} else if g == nil && suitsDecode(a) {
		b.decode(a, decodeSplits(a, b.gpu.Multiprocessors))
		return
	}
	if v := b.chooseFlash(a, g); v.beatsProducts(a) {
		b.flash(a, g, v)
	} else {
		b.attendByProducts(a, g, scoreBytes)
	}
}

// The structs of src/heads.cuh.
type (
	heads struct {
		data             kernels.Addr
		batch, head, row int
		rows, columns    int32
	}
	logits struct {
		mask        kernels.Addr
		maskStrides [4]int
		scale       float32
		offset      int32
	}
	attentionArgs struct {
		q, out, k, v heads
		logits       logits
		logSumExp    kernels.Addr
		heads, group int32
	}
)

func headsOf(v kernels.View) heads {
	stride := func(axis int) int { return v.Strides[axis] * min(v.Shape[axis]-1, 1) }
	return heads{v.Addr, stride(0), stride(1), stride(2), int32(v.Shape[2]), int32(v.Shape[3])}
}

func logitsOf(a kernels.Attention) logits {
	queries, keys := a.Q.Shape[2], a.K.Shape[2]
	l := logits{mask: a.Mask.Addr, scale: float32(a.Scale), offset: int32(keys)}
	if copy(l.maskStrides[:], a.Mask.Strides); a.Causal {
		l.offset = int32(max(-queries, min(a.Offset, keys)))
	}
	return l
}

func attentionArgsOf(a kernels.Attention) attentionArgs {
	return attentionArgs{
		headsOf(a.Q), headsOf(a.Out), headsOf(a.K), headsOf(a.V), logitsOf(a), a.LogSumExp.Addr, int32(a.Q.Shape[1]), int32(a.Group()),
	}
}

// alignedHeads reports whether every row of the operands, and of any gradients, is whole pieces of 16 bytes.
func alignedHeads(a kernels.Attention, g *attentionGradients) bool {
	aligned := func(views ...kernels.View) bool {
		misfit := 0
		for _, v := range views {
			h := headsOf(v)
			misfit |= int(h.data) | (h.batch|h.head|h.row|int(h.columns))*v.DType.Size()
		}
		return misfit%wideBytes == 0
	}
	return aligned(a.Q, a.K, a.V, a.Out) && (g == nil || aligned(g.out, g.q, g.k, g.v))
}

// smallestCompiled is the work below which cuDNN's attention does not repay the time to compile it.
const smallestCompiled = 1 << 33

func (b *Backend) attentionTask(a kernels.Attention, g *attentionGradients) task {
	t := task{flops: 2 * (a.Q.Len() + a.Out.Len()) * a.K.Shape[2], own: func() { b.attend(a, g) }}
	t.fitsLibrary = t.flops >= smallestCompiled && a.Q.DType == kernels.BFloat16 && !a.Mask.Present() && a.Scale > 0 &&
		(!a.Causal || a.Offset == 0) && alignedHeads(a, g) && fitLibrary(cudnn.Alignment, a.LogSumExp)
	// cuDNN's backward pass stores the gradient of every score.
	if t.fitsLibrary = t.fitsLibrary && (g == nil || 2*a.LogSumExp.Len()*a.K.Shape[2] <= cudnn.MaxWorkspace); !t.fitsLibrary {
		return t
	}
	operands := []kernels.Addr{a.Q.Addr, a.K.Addr, a.V.Addr, a.Out.Addr, a.LogSumExp.Addr}
	array := func(v kernels.View) cudnn.Array {
		array := cudnn.Array{Shape: [4]int(v.Shape), Strides: [4]int(v.Strides)}
		for axis, size := range v.Shape {
			if size == 1 {
				array.Strides[axis] = intmath.RoundUp(lastOffset(v)+1, wideBytes)
			}
			t.fitsLibrary = t.fitsLibrary && array.Strides[axis] > 0 && lastOffset(v) < libraryLimit
		}
		return array
	}
	p := &t.attention
	p.Q, p.K, p.V, p.Out, p.Scale, p.Causal = array(a.Q), array(a.K), array(a.V), array(a.Out), float32(a.Scale), a.Causal
	if g != nil {
		p.DOut, p.DQ, p.DK, p.DV, p.Backward = array(g.out), array(g.q), array(g.k), array(g.v), true
		operands = append(operands, g.out.Addr, g.q.Addr, g.k.Addr, g.v.Addr)
	}
	t.library = func(plan *libraryPlan) { b.runLibrary(plan, operands...) }
	return t
}
