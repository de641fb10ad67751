package cuda

import (
	"kiln/kernels"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
)

// MatMul multiplies matrices, with our kernels or cuBLASLt's.
func (b *Backend) MatMul(m kernels.MatMul) {
	defer b.enter().writes(m.C).reads(m.A, m.B, m.Bias, m.Add).leave()
	b.matMul(m)
}

// matMul also takes a C with gaps between its rows and batches, if there is no activation.
func (b *Backend) matMul(m kernels.MatMul) {
	p := matMulProduct(m)
	if p.hasFewRows() && !p.bDown && m.B.Len()*m.B.DType.Size() <= smallWeightBytes {
		b.runProduct(&p)
		return
	}
	b.fastest(b.matMulTask(m, func() { b.runProduct(&p) }))
}

// smallWeightBytes is the size up to which a product of a few rows asks no library. Most of its time is latency,
// which our kernel hides by fetching the weights early. Timing it alone, with the weights in the cache, would not show that.
const smallWeightBytes = 16 << 20

// Conv convolves images, with our kernels or a library's.
func (b *Backend) Conv(y, x, w, bias, add kernels.View, c kernels.Conv) {
	defer b.enter().writes(y).reads(x, w, bias, add).leave()
	b.convolve(convolution{cudnn.Forward, x, w, y, bias, add, c})
}

// ConvBackwardData is the gradient of Conv's images.
func (b *Backend) ConvBackwardData(dx, dy, w kernels.View, c kernels.Conv) {
	defer b.enter().writes(dx).reads(dy, w).leave()
	b.convolve(convolution{pass: cudnn.BackwardData, x: dx, w: w, y: dy, Conv: c})
}

// ConvBackwardFilter is the gradient of Conv's filters.
func (b *Backend) ConvBackwardFilter(dw, dy, x kernels.View, c kernels.Conv) {
	defer b.enter().writes(dw).reads(dy, x).leave()
	b.convolve(convolution{pass: cudnn.BackwardFilter, x: x, w: dw, y: dy, Conv: c})
}

// A convolution is one pass. The tensor that the pass computes stands for its gradient, if it is x or w.
type convolution struct {
	pass               cudnn.Pass
	x, w, y, bias, add kernels.View
	kernels.Conv
}

func (b *Backend) convolve(c convolution) {
	if !b.runDepthwise(c) && (suitsGrouped(c) || !b.runMerged(c)) {
		b.fastest(b.convTask(c))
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

func (b *Backend) matMulTask(m kernels.MatMul, own func()) task {
	matrix := func(v kernels.View) cublaslt.Matrix {
		batchStride := v.Strides[0] * min(v.Shape[0]-1, 1)
		if v.Strides[2] == 1 && v.Strides[1] >= v.Shape[2] {
			return cublaslt.Matrix{Stride: v.Strides[1], BatchStride: batchStride}
		}
		return cublaslt.Matrix{Stride: v.Strides[2], BatchStride: batchStride, ByColumns: true}
	}
	product := cublaslt.MatMul{
		Batch: m.C.Shape[0], M: m.C.Shape[1], N: m.C.Shape[2], K: m.A.Shape[2], A: matrix(m.A), B: matrix(m.B), C: matrix(m.C),
		In: m.A.DType, Out: m.C.DType, Bias: m.Bias.Present(), Add: m.Add.Present(), TF32: m.TF32,
	}
	afterwards := m.Activation
	if cublaslt.Applies(m.Activation, m.C.DType) {
		product.Activation, afterwards = m.Activation, kernels.NoActivation
	}
	return task{
		problem:     problem{matMul: product, extraPass: afterwards != kernels.NoActivation},
		flops:       2 * m.C.Len() * product.K,
		fitsLibrary: fitLibrary(cublaslt.Alignment, m.A, m.B, m.C, m.Bias, m.Add),
		own:         own,
		library: func(p *libraryPlan) {
			bias := m.Bias
			if bias.Present() && bias.DType != m.C.DType { // A convolution's is always float32.
				bias.Addr, bias.DType = b.scratch(bias.Len()*m.C.DType.Size()), m.C.DType
				b.apply(kernels.Map{Op: kernels.Copy, Dst: bias, A: m.Bias})
			}
			b.runLibrary(p, m.A.Addr, m.B.Addr, m.C.Addr, bias.Addr, m.Add.Addr)
			if afterwards != kernels.NoActivation {
				b.apply(kernels.Map{Op: afterwards.MapOp(), Dst: m.C, A: m.C})
			}
		},
	}
}

func (b *Backend) convTask(c convolution) task {
	x, w, y, own := c.x, c.w, c.y, func() { b.ownConv(c) }
	if w.Shape[2]*w.Shape[3] == 1 && c.Stride == [2]int{1, 1} && c.Padding == [2]int{} && c.Groups == 1 {
		m := pointwiseProduct(c.pass, x, w, y)
		m.Bias, m.Add, m.Activation, m.TF32 = c.bias, c.add, c.Activation, c.TF32
		return b.matMulTask(m, own)
	}
	conv := cudnn.Conv{Conv: c.Conv, Pass: c.pass, DType: x.DType, X: [4]int(x.Shape), W: [4]int(w.Shape), Y: [4]int(y.Shape)}
	extraPass := c.bias.Present() || c.add.Present() || c.Activation != kernels.NoActivation
	return task{
		problem:     problem{conv: conv, extraPass: extraPass},
		flops:       2 * y.Len() * w.Len() / w.Shape[0],
		fitsLibrary: fitLibrary(cudnn.Alignment, x, w, y),
		own:         own,
		library: func(p *libraryPlan) {
			b.runLibrary(p, x.Addr, w.Addr, y.Addr)
			if extraPass {
				b.finishConv(y, c.bias, c.add, c.Activation)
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
	switch pass {
	case cudnn.Forward:
		return kernels.MatMul{C: byRows(y), A: byRows(x), B: transposed(byRows(w))}
	case cudnn.BackwardData:
		return kernels.MatMul{C: byRows(x), A: byRows(y), B: byRows(w)}
	}
	return kernels.MatMul{C: byRows(w), A: transposed(byRows(y)), B: byRows(x)}
}

var finishConvKernels = packed("finish_conv", "finish_conv")

// finishConv applies to y the bias, the residual and the activation that cuDNN leaves out.
func (b *Backend) finishConv(y, bias, add kernels.View, a kernels.Activation) {
	k, pack := finishConvKernels.choose(y.DType, y.Shape[1], y.Addr, bias.Addr, add.Addr)
	packs := y.Len() / pack
	launch(b, k, flat(packs), &struct {
		y, bias, add       kernels.Addr
		packs, packsInARow uint32
		activation, _      int32
	}{y.Addr, bias.Addr, add.Addr, uint32(packs), uint32(y.Shape[1] / pack), int32(a), 0})
}
