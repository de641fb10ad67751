package nn

import (
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/option"
	"kiln/ops/internal/temps"
	"kiln/ops/internal/weights"
)

// An Option changes a default of the layer being made. A layer refuses options
// that mean nothing to it.
type Option struct {
	name  string
	apply func(*settings)
}

type settings struct {
	stride, dilation, groups int
	padding, outputPadding   int
	paddingGiven             bool
	eps, momentum            float64
	noBias, noAffine         bool
	channelsLast, causal     bool
	resample                 resampling
	// axes has the strides, paddings and dilations as they were given.
	axes ops.ConvAxes
}

// Stride sets the step between the windows of a convolution or a pooling. [NewConv] also
// takes one for each axis, as it does for Padding and Dilation.
func Stride(n int, others ...int) Option {
	all := append([]int{n}, others...)
	requirePositive("nn.Stride", "stride", all...)
	return Option{"Stride", func(s *settings) { s.stride, s.axes.Stride = n, all }}
}

// Padding sets the zeros added at each edge, instead of as many as keep the size.
func Padding(n int, others ...int) Option {
	all := append([]int{n}, others...)
	requireNotNegative("nn.Padding", float64(slices.Min(all)))
	return Option{"Padding", func(s *settings) { s.padding, s.paddingGiven, s.axes.Padding = n, true, all }}
}

// OutputPadding adds n rows and columns to the output of a transposed convolution.
func OutputPadding(n int) Option {
	requireNotNegative("nn.OutputPadding", float64(n))
	return Option{"OutputPadding", func(s *settings) { s.outputPadding = n }}
}

// Dilation sets the spacing of a convolution's taps.
func Dilation(n int, others ...int) Option {
	all := append([]int{n}, others...)
	requirePositive("nn.Dilation", "dilation", all...)
	return Option{"Dilation", func(s *settings) { s.dilation, s.axes.Dilation = n, all }}
}

// Groups splits the channels of a convolution, or of a block's norms, into n groups.
func Groups(n int) Option {
	requirePositive("nn.Groups", "groups", n)
	return Option{"Groups", func(s *settings) { s.groups = n }}
}

// NoBias leaves out a layer's bias.
func NoBias() Option { return Option{"NoBias", func(s *settings) { s.noBias = true }} }

// Eps sets what a norm adds to the variance. The default is 1e-5.
func Eps(eps float64) Option {
	requireNotNegative("nn.Eps", eps)
	return Option{"Eps", func(s *settings) { s.eps = eps }}
}

// Affine says whether a norm has a weight and a bias. All but InstanceNorm do by default.
func Affine(on bool) Option {
	return Option{"Affine", func(s *settings) { s.noAffine = !on }}
}

// Momentum sets the share of each batch in a batch norm's running statistics.
// The default is 0.1.
func Momentum(share float64) Option {
	requireShare("nn.Momentum", share)
	return Option{"Momentum", func(s *settings) { s.momentum = share }}
}

// ChannelsLast makes an InstanceNorm take channels at the last axis, not at axis 1.
func ChannelsLast() Option {
	return Option{"ChannelsLast", func(s *settings) { s.channelsLast = true }}
}

// Causal lets each position of an attention layer see only itself and earlier ones.
func Causal() Option { return Option{"Causal", func(s *settings) { s.causal = true }} }

// Up makes a ResBlock double the height and width.
func Up() Option { return Option{"Up", func(s *settings) { s.resample = up }} }

// Down makes a ResBlock halve the height and width.
func Down() Option { return Option{"Down", func(s *settings) { s.resample = down }} }

// configure applies options, which must be among the space-separated names in allowed.
func configure(op, allowed string, options []Option) settings {
	return configureAxes(op, allowed, 1, options)
}

// configureAxes is configure for a layer that takes a stride, padding and dilation for each of some axes.
func configureAxes(op, allowed string, axes int, options []Option) settings {
	s := settings{eps: 1e-5, momentum: 0.1}
	for _, o := range options {
		option.Require(op, allowed, o.name)
		o.apply(&s)
	}
	for _, values := range [][]int{s.axes.Stride, s.axes.Padding, s.axes.Dilation} {
		if len(values) > 1 && len(values) != axes {
			panic(ops.Errorf(op, "takes one stride, padding and dilation, got %v; nn.NewConv takes one for each axis of its kernel", values))
		}
	}
	return s
}

func requirePositive(op, what string, values ...int) {
	if slices.Min(values) < 1 {
		var got any = values
		if len(values) == 1 {
			got = values[0]
		}
		panic(ops.Errorf(op, "needs positive %s, got %v", what, got))
	}
}

func requireFunction(op string, given bool) {
	if !given {
		panic(ops.Errorf(op, "needs a function, got nil"))
	}
}

func requireNotNegative(op string, value float64) {
	if !(value >= 0) {
		panic(ops.Errorf(op, "needs a value of at least 0, got %v", value))
	}
}

func requireShare(op string, value float64) {
	if !(value >= 0 && value <= 1) {
		panic(ops.Errorf(op, "needs a value from 0 to 1, got %v", value))
	}
}

func requireDivisible(op, what string, n, parts int) {
	if n%parts != 0 {
		panic(ops.Errorf(op, "cannot split %d channels into %d equal %s", n, parts, what))
	}
}

// uniform is PyTorch's default for weights and biases alike: within ±1/√fanIn.
func uniform(fanIn int, shape ...int) *ops.Tensor {
	if zeros := weights.Placeholder(shape...); zeros != nil {
		return zeros
	}
	var tmp temps.List
	defer tmp.Discard()
	bound := 1 / math.Sqrt(float64(fanIn))
	return tmp.Keep(tmp.Keep(ops.Rand(shape...)).Scale(2 * bound)).AddScalar(-bound)
}

func (s settings) bias(fanIn, n int) *ops.Tensor {
	if s.noBias {
		return nil
	}
	return uniform(fanIn, n).RequireGrad()
}
