package kernels

import "slices"

// Products are the kernels that tensor cores serve. All operands of one call
// share one Float type unless a field says otherwise, and sums are float32.
// TF32 allows, but does not oblige, rounding Float32 operands to tf32.
type Products interface {
	MatMul(m MatMul)

	// Conv writes y = c.Activation(conv(x, w) + bias + add). bias is Float32 (K),
	// add is like y, and both are optional.
	Conv(y, x, w, bias, add View, c Conv)
	// ConvBackwardData writes all of dx, also where no window reaches.
	ConvBackwardData(dx, dy, w View, c Conv)
	ConvBackwardFilter(dw, dy, x View, c Conv)

	// Attention writes Out and LogSumExp.
	Attention(a Attention)
	// AttentionBackward takes Out and LogSumExp as Attention wrote them. Each
	// gradient has its operand's shape, and strides of its own, the last being 1.
	// dk and dv are summed over the query heads that share a key head.
	AttentionBackward(dq, dk, dv, dOut View, a Attention)
}

// An Activation is a function that a product applies to its result as it stores it.
type Activation uint8

// The activations. Each computes what the [MapOp] of its name does.
const (
	NoActivation Activation = iota
	WithReLU
	WithGELUTanh
	WithSiLU
)

// MapOp returns the same function as a step of its own.
func (a Activation) MapOp() MapOp { return [...]MapOp{Copy, ReLU, GELUTanh, SiLU}[a] }

// MatMul is C = Activation(A·B + Bias + Add) for each of a batch.
type MatMul struct {
	// C is dense (batch, M, N). It may be Float32 when A and B are BFloat16.
	C View
	// A is (batch, M, K) and B is (batch, K, N). In each, one of the last two
	// strides is 1, and the other is at least the size of that axis, even where
	// sizes are 1. A batch stride may be 0.
	A, B View
	// Bias is optional, dense (N) and of C's type. Add is optional and like C.
	Bias, Add  View
	Activation Activation
	TF32       bool
}

// Conv is the geometry of a convolution of images x (N, C, H, W) with filters
// w (K, C/Groups, R, S) into y (N, K, P, Q). Pairs are (height, width).
type Conv struct {
	Stride, Padding, Dilation [2]int
	Groups                    int
	// Activation is for the forward pass. The gradients take none.
	Activation Activation
	TF32       bool
}

// A Phase is the positions along one side of x that leave the same remainder by the stride. They
// all meet the same taps, evenly spaced, so their gradient is a convolution of dy with a stride of 1.
// At the phase's jth position, its ith tap is FirstTap + i·TapStep, and reads dy at j + Start - i·Step.
type Phase struct{ Taps, FirstTap, TapStep, Start, Step int }

// Phase returns one phase along a side (0 for the height) on which a filter has so many taps.
func (c Conv) Phase(side, taps, remainder int) Phase {
	stride, dilation, at := c.Stride[side], c.Dilation[side], remainder+c.Padding[side]
	p := Phase{Step: 1}
	for tap := range taps {
		if (at-tap*dilation)%stride != 0 {
			continue
		}
		switch p.Taps++; p.Taps {
		case 1:
			p.FirstTap, p.Start = tap, (at-tap*dilation)/stride
		case 2:
			p.TapStep, p.Step = tap-p.FirstTap, (tap-p.FirstTap)*dilation/stride
		}
	}
	return p
}

// Attention is Out = softmax(Scale·Q·Kᵀ + Mask)·V, without storing the scores. A
// row with no key left gives zeros, a LogSumExp of -Inf, and zero gradients.
type Attention struct {
	// Q is (B, H, Tq, D), K is (B, Hk, Tk, D), V is (B, Hk, Tk, Dv) and Out is
	// (B, H, Tq, Dv). The last stride is 1 and the others are any. Hk divides H,
	// and query head h uses key head h/(H/Hk).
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

// Group returns how many query heads share each key head.
func (a Attention) Group() int { return a.Q.Shape[1] / a.K.Shape[1] }

// GroupAsQueries restates attention for one query, which sees at least one key, so that
// the heads of a group are the queries of one head. Their keys are then read once.
func (a Attention) GroupAsQueries() Attention {
	group, keys := a.Group(), a.K.Shape[2]
	if a.Causal {
		keys = min(keys-1, a.Offset) + 1
	}
	for _, v := range []*View{&a.Q, &a.Out, &a.Mask, &a.LogSumExp} {
		if v.Present() {
			v.Shape, v.Strides = slices.Clone(v.Shape), slices.Clone(v.Strides)
			v.Shape[1], v.Shape[2] = v.Shape[1]/group, group
			v.Strides[1], v.Strides[2] = v.Strides[1]*group, v.Strides[1]
		}
	}
	if a.Mask.Present() {
		a.Mask.Shape[3] = keys
	}
	a.K.Shape, a.V.Shape = slices.Clone(a.K.Shape), slices.Clone(a.V.Shape)
	a.K.Shape[2], a.V.Shape[2], a.Causal = keys, keys, false
	return a
}

// OneQuery reports whether a has a single query, and that query sees a key.
func (a Attention) OneQuery() bool { return a.Q.Shape[2] == 1 && (!a.Causal || a.Offset >= 0) }
