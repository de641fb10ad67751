package cuda

import (
	"kiln/kernels"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
)

// MatMul multiplies matrices, with our kernels or cuBLASLt's.
func (b *Backend) MatMul(m kernels.MatMul) {
	defer b.enter().writes(m.C).reads(m.A, m.B, m.Bias, m.Add).leave()
	b.fastest(b.matMulContest(m, func() { b.ownMatMul(m) }))
	b.activate(m.C, m.Activation)
}

// Conv convolves images, with our kernels or a library's.
func (b *Backend) Conv(y, x, w, bias, add kernels.View, c kernels.Conv) {
	defer b.enter().writes(y).reads(x, w, bias, add).leave()
	b.fastest(b.convContest(cudnn.Forward, x, w, y, bias, add, c, func() { b.ownConv(y, x, w, bias, add, c) }))
	b.activate(y, c.Activation)
}

func (b *Backend) activate(y kernels.View, a kernels.Activation) {
	if a != kernels.NoActivation {
		b.apply(kernels.Map{Op: a.MapOp(), Dst: y, A: y})
	}
}

// ungrouped returns scratch memory for keys or values with a head for each of group query
// heads, as (B, H, T, D) and as (B, Hk, group, T, D), and v itself in the second shape.
func (b *Backend) ungrouped(v kernels.View, group int) (heads, groups, shared kernels.View) {
	n, s := v.Shape, v.Strides
	head := n[2] * n[3]
	groups = kernels.View{
		Addr: b.scratch(v.Len() * group * v.DType.Size()), DType: v.DType,
		Shape: []int{n[0], n[1], group, n[2], n[3]}, Strides: []int{n[1] * group * head, group * head, head, n[3], 1},
	}
	heads, shared = groups, groups
	heads.Shape, heads.Strides = []int{n[0], n[1] * group, n[2], n[3]}, []int{n[1] * group * head, head, n[3], 1}
	shared.Addr, shared.Strides = v.Addr, []int{s[0], s[1], 0, s[2], 1}
	return heads, groups, shared
}

// repeatKeys gives each query head a copy of its keys and values.
func (b *Backend) repeatKeys(a kernels.Attention) kernels.Attention {
	if group := a.Group(); group > 1 {
		for _, v := range []*kernels.View{&a.K, &a.V} {
			heads, groups, shared := b.ungrouped(*v, group)
			b.apply(kernels.Map{Op: kernels.Copy, Dst: groups, A: shared})
			*v = heads
		}
	}
	return a
}

// ConvBackwardData is the gradient of Conv's images.
func (b *Backend) ConvBackwardData(dx, dy, w kernels.View, c kernels.Conv) {
	defer b.enter().writes(dx).reads(dy, w).leave()
	var none kernels.View
	b.fastest(b.convContest(cudnn.BackwardData, dx, w, dy, none, none, c, func() { b.ownConvBackwardData(dx, dy, w, c) }))
}

// ConvBackwardFilter is the gradient of Conv's filters.
func (b *Backend) ConvBackwardFilter(dw, dy, x kernels.View, c kernels.Conv) {
	defer b.enter().writes(dw).reads(dy, x).leave()
	var none kernels.View
	b.fastest(b.convContest(cudnn.BackwardFilter, x, dw, dy, none, none, c, func() { b.ownConvBackwardFilter(dw, dy, x, c) }))
}

// Attention attends, always with our kernels.
func (b *Backend) Attention(a kernels.Attention) {
	defer b.enter().writes(a.Out, a.LogSumExp).reads(a.Q, a.K, a.V, a.Mask).leave()
	b.ownAttention(b.repeatKeys(a))
}

// AttentionBackward is the gradient of Attention.
func (b *Backend) AttentionBackward(dq, dk, dv, dOut kernels.View, a kernels.Attention) {
	defer b.enter().writes(dq, dk, dv).reads(dOut, a.Q, a.K, a.V, a.Mask, a.Out, a.LogSumExp).leave()
	if a.Group() == 1 {
		b.ownAttentionBackward(dq, dk, dv, dOut, a)
		return
	}
	dkHeads, dkGroups, dkSum := b.ungrouped(dk, a.Group())
	dvHeads, dvGroups, dvSum := b.ungrouped(dv, a.Group())
	b.ownAttentionBackward(dq, dkHeads, dvHeads, dOut, b.repeatKeys(a))
	for _, pair := range [][2]kernels.View{{dkSum, dkGroups}, {dvSum, dvGroups}} {
		sum := pair[0]
		sum.Shape = []int{sum.Shape[0], sum.Shape[1], 1, sum.Shape[3], sum.Shape[4]}
		b.reduce(kernels.Sum, sum, pair[1], 1)
	}
}

// libraryLimit keeps from the libraries tensors that 32-bit offsets do not reach.
const libraryLimit = 1 << 30

// fitLibrary reports whether a library may be given the views.
func fitLibrary(alignment int, views ...kernels.View) bool {
	for _, v := range views {
		if int(v.Addr)%alignment != 0 || lastOffset(v) >= libraryLimit {
			return false
		}
	}
	return true
}

func (b *Backend) matMulContest(m kernels.MatMul, own func()) contest {
	matrix := func(v kernels.View) cublaslt.Matrix {
		batchStride := v.Strides[0] * min(v.Shape[0]-1, 1)
		if v.Strides[2] == 1 && v.Strides[1] >= v.Shape[2] {
			return cublaslt.Matrix{Stride: v.Strides[1], BatchStride: batchStride}
		}
		return cublaslt.Matrix{Stride: v.Strides[2], BatchStride: batchStride, ByColumns: true}
	}
	product := cublaslt.MatMul{
		Batch: m.C.Shape[0], M: m.C.Shape[1], N: m.C.Shape[2], K: m.A.Shape[2], A: matrix(m.A), B: matrix(m.B),
		In: m.A.DType, Out: m.C.DType, Bias: m.Bias.Present(), Add: m.Add.Present(), TF32: m.TF32,
	}
	return contest{
		problem: problem{matMul: product},
		flops:   2 * m.C.Len() * product.K,
		open:    fitLibrary(cublaslt.Alignment, m.A, m.B, m.C, m.Bias, m.Add),
		own:     own,
		borrowed: func(p *libraryPlan) {
			bias := m.Bias
			if bias.Present() && bias.DType != m.C.DType { // A convolution's is always float32.
				bias.Addr, bias.DType = b.scratch(bias.Len()*m.C.DType.Size()), m.C.DType
				b.apply(kernels.Map{Op: kernels.Copy, Dst: bias, A: m.Bias})
			}
			b.runLibrary(p, [5]kernels.Addr{m.A.Addr, m.B.Addr, m.C.Addr, bias.Addr, m.Add.Addr})
		},
	}
}

// convContest takes the tensors of a convolution, or their gradients, whichever the pass has.
func (b *Backend) convContest(pass cudnn.Pass, x, w, y, bias, add kernels.View, c kernels.Conv, own func()) contest {
	if w.Shape[2]*w.Shape[3] == 1 && c.Stride == [2]int{1, 1} && c.Padding == [2]int{} && c.Groups == 1 {
		m := pointwiseProduct(pass, x, w, y)
		m.Bias, m.Add, m.TF32 = bias, add, c.TF32
		return b.matMulContest(m, own)
	}
	conv := cudnn.Conv{Conv: c, Pass: pass, DType: x.DType, X: [4]int(x.Shape), W: [4]int(w.Shape), Y: [4]int(y.Shape)}
	finishes := bias.Present() || add.Present()
	return contest{
		problem: problem{conv: conv, finishes: finishes},
		flops:   2 * y.Len() * w.Len() / w.Shape[0],
		open:    fitLibrary(cudnn.Alignment, x, w, y),
		own:     own,
		borrowed: func(p *libraryPlan) {
			b.runLibrary(p, [5]kernels.Addr{x.Addr, w.Addr, y.Addr})
			if finishes {
				b.finishConv(y, bias, add)
			}
		},
	}
}

// pointwiseProduct is a pass of a 1x1 convolution as a product of matrices.
func pointwiseProduct(pass cudnn.Pass, x, w, y kernels.View) kernels.MatMul {
	byRows := func(v kernels.View) kernels.View {
		width := v.Shape[1]
		return kernels.View{Addr: v.Addr, DType: v.DType, Shape: []int{1, v.Len() / width, width}, Strides: []int{0, width, 1}}
	}
	transposed := func(v kernels.View) kernels.View {
		v = byRows(v)
		v.Shape[1], v.Shape[2], v.Strides[1], v.Strides[2] = v.Shape[2], v.Shape[1], 1, v.Strides[1]
		return v
	}
	switch pass {
	case cudnn.Forward:
		return kernels.MatMul{C: byRows(y), A: byRows(x), B: transposed(w)}
	case cudnn.BackwardData:
		return kernels.MatMul{C: byRows(x), A: byRows(y), B: byRows(w)}
	}
	return kernels.MatMul{C: byRows(w), A: transposed(y), B: byRows(x)}
}

var finishConvKernels = packed("finish_conv", "finish_conv")

// finishConv adds to y the bias and the residual that cuDNN leaves out.
func (b *Backend) finishConv(y, bias, add kernels.View) {
	k, pack := finishConvKernels.choose(y.DType, y.Shape[1], y.Addr, bias.Addr, add.Addr)
	packs := y.Len() / pack
	launch(b, k, flat(packs), &struct {
		y, bias, add       kernels.Addr
		packs, packsInARow uint32
	}{y.Addr, bias.Addr, add.Addr, uint32(packs), uint32(y.Shape[1] / pack)})
}
