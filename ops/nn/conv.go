package nn

import (
	"cmp"
	"fmt"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
)

const convOptions = "Stride Padding Dilation Groups NoBias"

// Conv2D is a convolution over images.
type Conv2D struct {
	Weight  *ops.Tensor // (out, in/groups, kernel, kernel)
	Bias    *ops.Tensor // (out), or nil
	Options ops.ConvOptions
	LoRA    *LowRank `nn:"lora"` // nil unless nn.LoRA added it
	// extra zeros go after the input, where an even kernel cannot be padded evenly.
	extra int
}

// NewConv2D returns a convolution from in to out channels with a square kernel.
// It pads to keep the size, or with a stride to divide it, unless Padding says
// otherwise. It also takes the options Stride, Dilation, Groups and NoBias.
func NewConv2D(in, out, kernel int, options ...Option) *Conv2D {
	s := configureConv("nn.NewConv2D", convOptions, in, out, kernel, options)
	fanIn := in / s.groups * kernel * kernel
	c := &Conv2D{Weight: filters(fanIn, out, in/s.groups, kernel), Bias: s.bias(fanIn, out)}
	c.Options, c.extra = s.geometry(kernel)
	return c
}

// Forward maps (N, in, H, W) to (N, out, H', W').
func (c *Conv2D) Forward(x *ops.Tensor) *ops.Tensor { return c.apply(x, c.Bias, nil) }

// ForwardAdd is Forward(x) + residual, fused.
func (c *Conv2D) ForwardAdd(x, residual *ops.Tensor) *ops.Tensor {
	if layer.Unfused() {
		return c.Forward(x).Add(residual)
	}
	return c.apply(x, c.Bias, residual)
}

// ForwardNormSiLU is SiLU(norm.Forward(Forward(x) + shift)), where shift is
// (N, out) or nil. The bias and the shift cost no pass over the image.
func (c *Conv2D) ForwardNormSiLU(x, shift *ops.Tensor, norm *GroupNorm) *ops.Tensor {
	var tmp temps.List
	defer tmp.Discard()
	bias := c.Bias
	if bias != nil && shift != nil && !layer.Unfused() {
		bias, shift = nil, tmp.Keep(shift.Add(bias))
	}
	return norm.ForwardSiLU(tmp.Keep(c.apply(x, bias, nil)), shift)
}

func (c *Conv2D) apply(x, bias, residual *ops.Tensor) *ops.Tensor {
	return layer.Call(c, func() *ops.Tensor {
		padded := x
		if c.extra > 0 {
			padded = ops.Pad(x, 0, 0, c.extra, 0, c.extra)
			defer ops.Discard(padded)
		}
		if residual == nil {
			return ops.Conv2D(padded, c.LoRA.changed(c.Weight), bias, c.Options)
		}
		return ops.Conv2DAdd(padded, c.LoRA.changed(c.Weight), bias, residual, c.Options)
	}, &x)
}

// String describes the layer.
func (c *Conv2D) String() string { return describeConv("Conv2D", c.Weight, c.Options) }

// Conv1D is a convolution over sequences.
type Conv1D struct {
	Weight  *ops.Tensor // (out, in/groups, kernel)
	Bias    *ops.Tensor // (out), or nil
	Options ops.ConvOptions
	LoRA    *LowRank `nn:"lora"` // nil unless nn.LoRA added it
	extra   int
}

// NewConv1D is NewConv2D for sequences, with the same padding and options.
func NewConv1D(in, out, kernel int, options ...Option) *Conv1D {
	s := configureConv("nn.NewConv1D", convOptions, in, out, kernel, options)
	fanIn := in / s.groups * kernel
	c := &Conv1D{Weight: uniform(fanIn, out, in/s.groups, kernel).RequireGrad(), Bias: s.bias(fanIn, out)}
	c.Options, c.extra = s.geometry(kernel)
	return c
}

// Forward maps (N, in, L) to (N, out, L').
func (c *Conv1D) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(c, func() *ops.Tensor {
		padded := x
		if c.extra > 0 {
			padded = ops.Pad(x, 0, 0, c.extra)
			defer ops.Discard(padded)
		}
		return ops.Conv1D(padded, c.LoRA.changed(c.Weight), c.Bias, c.Options)
	}, &x)
}

// String describes the layer.
func (c *Conv1D) String() string { return describeConv("Conv1D", c.Weight, c.Options) }

// ConvTranspose2D is a transposed convolution, which enlarges images by its stride.
type ConvTranspose2D struct {
	Weight  *ops.Tensor // (in, out/groups, kernel, kernel)
	Bias    *ops.Tensor // (out), or nil
	Options ops.ConvTransposeOptions
}

// NewConvTranspose2D returns a transposed convolution from in to out channels.
// As in PyTorch it has no padding by default: kernel 4 with Stride(2) and
// Padding(1) doubles the size. It also takes OutputPadding, Dilation, Groups and NoBias.
func NewConvTranspose2D(in, out, kernel int, options ...Option) *ConvTranspose2D {
	s := configureConv("nn.NewConvTranspose2D", convOptions+" OutputPadding", in, out, kernel, options)
	fanIn := out / s.groups * kernel * kernel
	return &ConvTranspose2D{filters(fanIn, in, out/s.groups, kernel), s.bias(fanIn, out), ops.ConvTransposeOptions{
		Stride: s.stride, Padding: s.padding, OutputPadding: s.outputPadding, Dilation: s.dilation, Groups: s.groups,
	}}
}

// Forward maps (N, in, H, W) to (N, out, H', W').
func (c *ConvTranspose2D) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(c, func() *ops.Tensor { return ops.ConvTranspose2D(x, c.Weight, c.Bias, c.Options) }, &x)
}

// String describes the layer.
func (c *ConvTranspose2D) String() string {
	return fmt.Sprintf("ConvTranspose2D(%d → %d, kernel %d, stride %d)",
		c.Weight.Dim(0), c.Weight.Dim(1)*max(c.Options.Groups, 1), c.Weight.Dim(2), max(c.Options.Stride, 1))
}

func configureConv(op, allowed string, in, out, kernel int, options []Option) settings {
	s := configure(op, allowed, options)
	requirePositive(op, "channels and kernel size", in, out, kernel)
	s.stride, s.dilation, s.groups = cmp.Or(s.stride, 1), cmp.Or(s.dilation, 1), cmp.Or(s.groups, 1)
	requireDivisible(op, "groups", in, s.groups)
	requireDivisible(op, "groups", out, s.groups)
	return s
}

// geometry chooses the padding that makes the output the input's size over the stride.
func (s settings) geometry(kernel int) (o ops.ConvOptions, extra int) {
	o = ops.ConvOptions{Stride: s.stride, Padding: s.padding, Dilation: s.dilation, Groups: s.groups}
	switch reach := s.dilation * (kernel - 1); {
	case s.paddingGiven:
	case reach%2 == 0 || s.stride == 1:
		o.Padding, extra = reach/2, reach%2
	default:
		o.Padding = max(0, (reach+2-s.stride)/2)
	}
	return o, extra
}

// filters lie channels-last, as the kernels read them.
func filters(fanIn, a, b, kernel int) *ops.Tensor {
	w := uniform(fanIn, a, b, kernel, kernel)
	defer ops.Discard(w)
	return w.ChannelsLast().RequireGrad()
}

func describeConv(kind string, weight *ops.Tensor, o ops.ConvOptions) string {
	text := fmt.Sprintf("%s(%d → %d, kernel %d", kind, weight.Dim(1)*max(o.Groups, 1), weight.Dim(0), weight.Dim(2))
	for i, value := range []int{o.Stride, o.Dilation, o.Groups} {
		if value > 1 {
			text += fmt.Sprintf(", %s %d", []string{"stride", "dilation", "groups"}[i], value)
		}
	}
	return text + ")"
}
