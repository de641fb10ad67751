package kernels

// Products are the kernels that tensor cores serve. All operands of one call
// share one Float type unless a field says otherwise, and sums are float32.
// TF32 allows, but does not oblige, rounding Float32 operands to tf32.
type Products interface {
	MatMul(m MatMul)

	// Conv writes y = conv(x, w) + bias + add. bias is Float32 (K), add is like y,
	// and both are optional.
	Conv(y, x, w, bias, add View, c Conv)
	// ConvBackwardData writes all of dx, also where no window reaches.
	ConvBackwardData(dx, dy, w View, c Conv)
	ConvBackwardFilter(dw, dy, x View, c Conv)

	// Attention writes Out and LogSumExp.
	Attention(a Attention)
	// AttentionBackward takes Out and LogSumExp as Attention wrote them. Each
	// gradient has its operand's shape, and strides of its own, the last being 1.
	AttentionBackward(dq, dk, dv, dOut View, a Attention)
}

// MatMul is C = A·B + Bias + Add for each of a batch.
type MatMul struct {
	// C is dense (batch, M, N). It may be Float32 when A and B are BFloat16.
	C View
	// A is (batch, M, K) and B is (batch, K, N). In each, one of the last two
	// strides is 1, and the other is at least the size of that axis, even where
	// sizes are 1. A batch stride may be 0.
	A, B View
	// Bias is optional, dense (N) and of C's type. Add is optional and like C.
	Bias, Add View
	TF32      bool
}

// Conv is the geometry of a convolution of images x (N, C, H, W) with filters
// w (K, C/Groups, R, S) into y (N, K, P, Q). Pairs are (height, width).
type Conv struct {
	Stride, Padding, Dilation [2]int
	Groups                    int
	TF32                      bool
}

// Attention is Out = softmax(Scale·Q·Kᵀ + Mask)·V, without storing the scores. A
// row with no key left gives zeros, a LogSumExp of -Inf, and zero gradients.
type Attention struct {
	// Q is (B, H, Tq, D), K is (B, H, Tk, D), V is (B, H, Tk, Dv) and Out is
	// (B, H, Tq, Dv). The last stride is 1 and the others are any.
	Q, K, V, Out View
	// Mask is optional, Float32 (B, H, Tq, Tk) with any strides, and may hold -Inf.
	Mask View
	// LogSumExp is dense Float32 (B, H, Tq), in natural logarithms.
	LogSumExp View
	Scale     float64
	// With Causal, query i sees key j only if j <= i + Offset.
	Causal bool
	Offset int
	TF32   bool
}
