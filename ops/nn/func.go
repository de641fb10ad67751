package nn

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// Func is a layer that is just a function, such as an activation or a pooling.
type Func struct {
	// A built-in one is plain data, which a saved session can keep.
	name   string
	size   int
	share  float64 // dropout's probability, or an activation's slope
	pool   ops.PoolOptions
	custom func(*ops.Tensor) *ops.Tensor `nn:"-"`
	uses   []any

	// modelParams are those of the model that holds the layer, until checked says that
	// the function has been seen to use no others.
	modelParams atomic.Pointer[[]*ops.Tensor] `nn:"-" save:"-"`
	checked     atomic.Bool                   `save:"-"`
}

// NewFunc makes a layer of f, shown as name. Pass the layers and parameters that f uses
// too, so that they are trained and saved with the model.
//
//	nn.NewFunc("Residual", func(x *ops.Tensor) *ops.Tensor { return x.Add(conv.Forward(x)) }, conv)
func NewFunc(name string, f func(x *ops.Tensor) *ops.Tensor, uses ...any) *Func {
	requireFunction("nn.NewFunc", f != nil)
	return &Func{name: name, custom: f, uses: uses}
}

// Forward applies the function.
func (f *Func) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(f, func() *ops.Tensor { return f.apply(x) }, &x)
}

var activations = map[string]func(*ops.Tensor) *ops.Tensor{
	"ReLU": ops.ReLU, "SiLU": ops.SiLU, "GELU": ops.GELU, "GELUTanh": ops.GELUTanh,
	"Sigmoid": ops.Sigmoid, "Tanh": (*ops.Tensor).Tanh, "Softplus": ops.Softplus,
}

func (f *Func) apply(x *ops.Tensor) *ops.Tensor {
	if f.custom != nil {
		y := f.custom(x)
		f.warnOfHiddenParams(x, y)
		return y
	}
	switch f.name {
	case "Identity":
		return x.To(x.DType())
	case "LeakyReLU":
		return ops.LeakyReLU(x, f.share)
	case "ELU":
		return ops.ELU(x, f.share)
	case "AdaptiveAvgPool2D":
		return ops.AdaptiveAvgPool2D(x, f.size, f.size)
	case "AdaptiveMaxPool2D":
		return ops.AdaptiveMaxPool2D(x, f.size, f.size)
	case "PixelShuffle":
		return ops.PixelShuffle(x, f.size)
	case "PixelUnshuffle":
		return ops.PixelUnshuffle(x, f.size)
	case "Flatten":
		return x.Flatten(1)
	case "Dropout":
		return ops.Dropout(x, f.share)
	case "MaxPool2D":
		return ops.MaxPool2D(x, f.size, f.pool)
	case "AvgPool2D":
		return ops.AvgPool2D(x, f.size, f.pool)
	case "Upsample":
		return ops.Upsample(x, f.size)
	case "UpsampleBilinear":
		return ops.ResizeBilinear(x, f.size*x.Dim(-2), f.size*x.Dim(-1))
	}
	return activations[f.name](x)
}

// warnOfHiddenParams speaks up, once, if the function made y from x and from parameters that
// the model does not hold, and so would neither train nor save.
func (f *Func) warnOfHiddenParams(x, y *ops.Tensor) {
	params := f.modelParams.Load()
	if params == nil || x == nil || y == nil || !y.RequiresGrad() || f.checked.Swap(true) {
		return
	}
	f.modelParams.Store(nil)
	_, before := x.Leaves(*params)
	if _, after := y.Leaves(*params); after > before {
		fmt.Fprintf(os.Stderr, "nn.NewFunc: %s uses parameters that the model does not hold, so they are not trained or saved; "+
			"pass their layers to NewFunc, after the function\n", f.name)
	}
}

// String describes the layer.
func (f *Func) String() string {
	if argument := cmp.Or(f.share, float64(f.size)); argument != 0 {
		return fmt.Sprintf("%s(%g)", f.name, argument)
	}
	return f.name
}

// NewReLU returns the layer max(x, 0).
func NewReLU() *Func { return &Func{name: "ReLU"} }

// NewSiLU returns the layer x·sigmoid(x).
func NewSiLU() *Func { return &Func{name: "SiLU"} }

// NewGELU returns the exact GELU as a layer.
func NewGELU() *Func { return &Func{name: "GELU"} }

// NewGELUTanh returns GPT-2's approximation of GELU as a layer.
func NewGELUTanh() *Func { return &Func{name: "GELUTanh"} }

// NewSigmoid returns the layer 1/(1+exp(-x)).
func NewSigmoid() *Func { return &Func{name: "Sigmoid"} }

// NewTanh returns the layer tanh(x).
func NewTanh() *Func { return &Func{name: "Tanh"} }

// NewLeakyReLU returns [ops.LeakyReLU] as a layer.
func NewLeakyReLU(slope float64) *Func { return &Func{name: "LeakyReLU", share: slope} }

// NewELU returns [ops.ELU] as a layer.
func NewELU(alpha float64) *Func { return &Func{name: "ELU", share: alpha} }

// NewSoftplus returns the layer log(1 + exp(x)).
func NewSoftplus() *Func { return &Func{name: "Softplus"} }

// NewIdentity returns a layer that changes nothing. As a field, it gives a name to any
// tensor in a Forward, so that it can be recorded and edited.
func NewIdentity() *Func { return &Func{name: "Identity"} }

// NewFlatten returns a layer that merges all axes but the first.
func NewFlatten() *Func { return &Func{name: "Flatten"} }

// NewDropout returns a layer that zeroes a share p of its input and scales up
// the rest. In evaluation mode it changes nothing.
func NewDropout(p float64) *Func {
	requireShare("nn.NewDropout", p)
	return &Func{name: "Dropout", share: p}
}

// NewMaxPool2D returns a layer that takes the maximum of each size×size window.
// It takes the options Stride, which is size by default, and Padding.
func NewMaxPool2D(size int, options ...Option) *Func { return newPool("MaxPool2D", size, options) }

// NewAvgPool2D is NewMaxPool2D with the mean of each window.
func NewAvgPool2D(size int, options ...Option) *Func { return newPool("AvgPool2D", size, options) }

// NewAdaptiveAvgPool2D returns a layer that averages images of any size to size×size.
func NewAdaptiveAvgPool2D(size int) *Func { return newSized("AdaptiveAvgPool2D", size) }

// NewAdaptiveMaxPool2D is NewAdaptiveAvgPool2D with the maximum of each window.
func NewAdaptiveMaxPool2D(size int) *Func { return newSized("AdaptiveMaxPool2D", size) }

// NewPixelShuffle returns [ops.PixelShuffle] as a layer.
func NewPixelShuffle(factor int) *Func { return newSized("PixelShuffle", factor) }

// NewPixelUnshuffle returns [ops.PixelUnshuffle] as a layer.
func NewPixelUnshuffle(factor int) *Func { return newSized("PixelUnshuffle", factor) }

// NewUpsample returns a layer that repeats each pixel factor×factor times.
func NewUpsample(factor int) *Func { return newSized("Upsample", factor) }

// NewUpsampleBilinear returns a layer that enlarges images by bilinear interpolation.
func NewUpsampleBilinear(factor int) *Func { return newSized("UpsampleBilinear", factor) }

func newSized(name string, size int) *Func {
	requirePositive("nn.New"+name, "size", size)
	return &Func{name: name, size: size}
}

func newPool(name string, size int, options []Option) *Func {
	s, f := configure("nn.New"+name, "Stride Padding", options), newSized(name, size)
	f.pool = ops.PoolOptions{Stride: cmp.Or(s.stride, size), Padding: s.padding}
	return f
}
