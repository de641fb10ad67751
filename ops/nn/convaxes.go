package nn

import (
	"cmp"
	"fmt"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// Conv is a convolution over 1, 2 or 3 spatial axes, which may differ in their kernel size,
// stride, padding and dilation.
type Conv struct {
	Weight  *ops.Tensor // (out, in/groups, kernel...)
	Bias    *ops.Tensor // (out), or nil
	Options ops.ConvAxes
	LoRA    *LowRank `nn:"lora"` // nil unless nn.LoRA added it
	// extra is the pads, as ops.Pad takes them, that an even kernel needs beyond Options'.
	extra []int
}

// NewConv returns a convolution from in to out channels, with a kernel of the given size
// along each axis. Its padding and options are those of [NewConv2D].
//
//	nn.NewConv(16, 32, []int{3, 7}, nn.Stride(1, 2))
func NewConv(in, out int, kernel []int, options ...Option) *Conv {
	return newConv("nn.NewConv", in, out, kernel, options)
}

// NewConv3D is NewConv for volumes (N, in, D, H, W), with a cube as its kernel.
func NewConv3D(in, out, kernel int, options ...Option) *Conv {
	return newConv("nn.NewConv3D", in, out, []int{kernel, kernel, kernel}, options)
}

func newConv(op string, in, out int, kernel []int, options []Option) *Conv {
	if len(kernel) < 1 || len(kernel) > 3 {
		panic(ops.Errorf(op, "needs a kernel of 1 to 3 axes, got %v", kernel))
	}
	s := configureAxes(op, convOptions, len(kernel), options)
	requirePositive(op, "channels and kernel sizes", append([]int{in, out}, kernel...)...)
	groups := cmp.Or(s.groups, 1)
	requireDivisible(op, "groups", in, groups)
	requireDivisible(op, "groups", out, groups)
	c, fanIn := &Conv{Options: ops.ConvAxes{Groups: groups}}, in/groups
	for axis, size := range kernel {
		given := func(values []int, usual int) int {
			if len(values) == 0 {
				return usual
			}
			return values[axis%len(values)]
		}
		s.stride, s.padding, s.dilation = given(s.axes.Stride, 1), given(s.axes.Padding, 0), given(s.axes.Dilation, 1)
		along, extra := s.geometry(size)
		o := &c.Options
		o.Stride, o.Padding, o.Dilation = append(o.Stride, along.Stride), append(o.Padding, along.Padding), append(o.Dilation, along.Dilation)
		c.extra, fanIn = slices.Insert(c.extra, 0, 0, extra), fanIn*size
	}
	c.Weight, c.Bias = uniform(fanIn, append([]int{out, in / groups}, kernel...)...).RequireGrad(), s.bias(fanIn, out)
	return c
}

// Forward maps (N, in, ...) to (N, out, ...).
func (c *Conv) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(c, func() *ops.Tensor {
		padded := x
		if slices.Contains(c.extra, 1) {
			padded = ops.Pad(x, 0, c.extra...)
		}
		return ops.Conv(padded, c.LoRA.changed(c.Weight), c.Bias, c.Options)
	}, &x)
}

// String describes the layer.
func (c *Conv) String() string {
	return fmt.Sprintf("Conv(%d → %d, kernel %v, stride %v)", c.Weight.Dim(1)*max(c.Options.Groups, 1), c.Weight.Dim(0), c.Weight.Shape()[2:], c.Options.Stride)
}
