package nn

import (
	"fmt"

	"kiln/ops"
	"kiln/ops/internal/bridge"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
)

// gains returns the weight and bias that leave a norm's output as it is.
func (s settings) gains(op string, channels int) (weight, bias *ops.Tensor) {
	requirePositive(op, "channels", channels)
	if s.noAffine {
		return nil, nil
	}
	if !s.noBias {
		bias = ops.Zeros(channels).RequireGrad()
	}
	return ops.Ones(channels).RequireGrad(), bias
}

// A bareSize is the number of channels of a norm that has no weight to be checked against, or else 0.
type bareSize int

func (s settings) bareSize(channels int) bareSize {
	if s.noAffine {
		return bareSize(channels)
	}
	return 0
}

// require keeps a norm from working along the wrong axis in silence.
func (n bareSize) require(op string, x *ops.Tensor, axis int) {
	if n != 0 && x != nil && x.Rank() > max(axis, 0) && x.Dim(axis) != int(n) {
		panic(ops.Errorf(op, "needs a size of %d at axis %d, got %v", n, axis, x.Shape()))
	}
}

func (n bareSize) describe(kind string, weight *ops.Tensor) string {
	if weight != nil {
		n = bareSize(weight.Len())
	}
	return fmt.Sprintf("%s(%d)", kind, n)
}

// GroupNorm normalizes each example over groups of channels.
type GroupNorm struct {
	Weight, Bias *ops.Tensor // (channels), or nil
	Groups       int
	Eps          float64
}

// NewGroupNorm returns a norm of channels in equal groups. It takes the options
// Eps and Affine.
func NewGroupNorm(groups, channels int, options ...Option) *GroupNorm {
	const op = "nn.NewGroupNorm"
	s := configure(op, "Eps Affine", options)
	requirePositive(op, "groups", groups)
	requireDivisible(op, "groups", channels, groups)
	weight, bias := s.gains(op, channels)
	return &GroupNorm{weight, bias, groups, s.eps}
}

// Forward normalizes (N, channels, ...).
func (n *GroupNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(n, func() *ops.Tensor { return ops.GroupNorm(x, n.Weight, n.Bias, n.Groups, n.Eps) }, &x)
}

// ForwardSiLU is SiLU(Forward(x + shift)), fused. The shift is (N, channels),
// the same at every position, or nil.
func (n *GroupNorm) ForwardSiLU(x, shift *ops.Tensor) *ops.Tensor {
	if layer.Unfused() {
		if shift != nil {
			for shift.Rank() < x.Rank() {
				shift = shift.Unsqueeze(shift.Rank())
			}
			x = x.Add(shift).To(x.DType())
		}
		return ops.SiLU(n.Forward(x))
	}
	return layer.Call(n, func() *ops.Tensor { return ops.GroupNormSiLU(x, shift, n.Weight, n.Bias, n.Groups, n.Eps) }, &x)
}

// String describes the layer.
func (n *GroupNorm) String() string {
	if n.Weight == nil {
		return fmt.Sprintf("GroupNorm(%d groups)", n.Groups)
	}
	return fmt.Sprintf("GroupNorm(%d groups, %d)", n.Groups, n.Weight.Len())
}

// LayerNorm normalizes over the last axis.
type LayerNorm struct {
	Weight, Bias *ops.Tensor // (width), or nil
	Eps          float64
	size         bareSize
}

// NewLayerNorm returns a norm of width features. It takes the options Eps,
// Affine and NoBias.
func NewLayerNorm(width int, options ...Option) *LayerNorm {
	s := configure("nn.NewLayerNorm", "Eps Affine NoBias", options)
	weight, bias := s.gains("nn.NewLayerNorm", width)
	return &LayerNorm{weight, bias, s.eps, s.bareSize(width)}
}

// Forward normalizes (..., width).
func (n *LayerNorm) Forward(x *ops.Tensor) *ops.Tensor {
	n.size.require("nn.LayerNorm", x, -1)
	return layer.Call(n, func() *ops.Tensor { return ops.LayerNorm(x, n.Weight, n.Bias, n.Eps) }, &x)
}

// AddForward returns x + residual and Forward of that sum, fused.
func (n *LayerNorm) AddForward(x, residual *ops.Tensor) (sum, normed *ops.Tensor) {
	if layer.Unfused() {
		sum = x.Add(residual)
		return sum, n.Forward(sum)
	}
	n.size.require("nn.LayerNorm", x, -1)
	normed = layer.Call(n, func() (y *ops.Tensor) {
		sum, y = ops.AddLayerNorm(x, residual, n.Weight, n.Bias, n.Eps)
		return y
	}, &x)
	return sum, normed
}

// String describes the layer.
func (n *LayerNorm) String() string { return n.size.describe("LayerNorm", n.Weight) }

// RMSNorm divides the last axis by its root mean square.
type RMSNorm struct {
	Weight *ops.Tensor // (width), or nil
	Eps    float64
	size   bareSize
}

// NewRMSNorm returns a norm of width features. It takes the options Affine and
// Eps, whose default here is float32's epsilon, as in PyTorch.
func NewRMSNorm(width int, options ...Option) *RMSNorm {
	s := configure("nn.NewRMSNorm", "Eps Affine", append([]Option{Eps(0x1p-23)}, options...))
	s.noBias = true
	weight, _ := s.gains("nn.NewRMSNorm", width)
	return &RMSNorm{weight, s.eps, s.bareSize(width)}
}

// Forward normalizes (..., width).
func (n *RMSNorm) Forward(x *ops.Tensor) *ops.Tensor {
	n.size.require("nn.RMSNorm", x, -1)
	return layer.Call(n, func() *ops.Tensor { return ops.RMSNorm(x, n.Weight, n.Eps) }, &x)
}

// String describes the layer.
func (n *RMSNorm) String() string { return n.size.describe("RMSNorm", n.Weight) }

// InstanceNorm normalizes each channel of each example over its positions.
type InstanceNorm struct {
	Weight, Bias *ops.Tensor // (channels), or nil
	Eps          float64
	ChannelsLast bool
	size         bareSize
}

// NewInstanceNorm returns a norm that, as in PyTorch, has no weight or bias
// unless given Affine(true). It also takes the options Eps and ChannelsLast.
func NewInstanceNorm(channels int, options ...Option) *InstanceNorm {
	s := configure("nn.NewInstanceNorm", "Eps Affine ChannelsLast", append([]Option{Affine(false)}, options...))
	weight, bias := s.gains("nn.NewInstanceNorm", channels)
	return &InstanceNorm{weight, bias, s.eps, s.channelsLast, s.bareSize(channels)}
}

// Forward normalizes (N, channels, ...) of rank 3 to 5, or with ChannelsLast
// (N, ..., channels).
func (n *InstanceNorm) Forward(x *ops.Tensor) *ops.Tensor {
	channelAxis := 1
	if n.ChannelsLast {
		channelAxis = -1
	}
	n.size.require("nn.InstanceNorm", x, channelAxis)
	return layer.Call(n, func() *ops.Tensor {
		rank := x.Rank()
		if !n.ChannelsLast || rank < 3 {
			return ops.InstanceNorm(x, n.Weight, n.Bias, n.Eps)
		}
		first, last := []int{0, rank - 1}, []int{0}
		for axis := 1; axis < rank-1; axis++ {
			first, last = append(first, axis), append(last, axis+1)
		}
		var tmp temps.List
		defer tmp.Discard()
		return tmp.Keep(ops.InstanceNorm(tmp.Keep(x.Permute(first...)), n.Weight, n.Bias, n.Eps)).Permute(append(last, 1)...)
	}, &x)
}

// String describes the layer.
func (n *InstanceNorm) String() string { return n.size.describe("InstanceNorm", n.Weight) }

// BatchNorm normalizes each channel over the batch and its positions, and in
// evaluation mode by the running statistics that it gathered in training.
type BatchNorm struct {
	Weight, Bias            *ops.Tensor // (channels), or nil
	RunningMean, RunningVar *ops.Tensor // (channels)
	NumBatchesTracked       *ops.Tensor // an integer, which PyTorch's state dicts have too
	Momentum, Eps           float64
	// Frozen makes it use and keep its running statistics in training too.
	Frozen bool
}

// NewBatchNorm returns a norm for inputs of any rank from 2. It takes the
// options Eps, Momentum and Affine.
func NewBatchNorm(channels int, options ...Option) *BatchNorm {
	s := configure("nn.NewBatchNorm", "Eps Momentum Affine", options)
	weight, bias := s.gains("nn.NewBatchNorm", channels)
	return &BatchNorm{weight, bias, ops.Zeros(channels), ops.Ones(channels), ops.NewInts([]int{0}).Reshape(), s.momentum, s.eps, false}
}

// countBatch adds 1 in place. Unlike any public op, it may do so inside ops.Checkpoint.
var countBatch = bridge.Ops.(interface{ CountBatch(count *ops.Tensor) }).CountBatch

// Forward normalizes (N, channels, ...).
func (n *BatchNorm) Forward(x *ops.Tensor) *ops.Tensor {
	if n.Frozen && !ops.CurrentModes().Eval {
		var y *ops.Tensor
		ops.Eval(func() { y = n.Forward(x) })
		return y
	}
	return layer.Call(n, func() *ops.Tensor {
		y := ops.BatchNorm(x, n.Weight, n.Bias, n.RunningMean, n.RunningVar, n.Momentum, n.Eps)
		if !ops.CurrentModes().Eval {
			countBatch(n.NumBatchesTracked)
		}
		return y
	}, &x)
}

// String describes the layer.
func (n *BatchNorm) String() string { return fmt.Sprintf("BatchNorm(%d)", n.RunningMean.Len()) }
