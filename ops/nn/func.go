package nn

import (
	"cmp"
	"fmt"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// Func is a layer without parameters, such as an activation or a pooling.
type Func struct {
	// A built-in one is plain data, which a saved session can keep.
	name   string
	size   int
	share  float64
	pool   ops.PoolOptions
	custom func(*ops.Tensor) *ops.Tensor `nn:"-"`
}

// NewFunc makes a layer of f, shown as name. Parameters that f closes over are
// not the layer's: a layer with parameters is a struct.
func NewFunc(name string, f func(x *ops.Tensor) *ops.Tensor) *Func {
	if f == nil {
		panic(ops.Errorf("nn.NewFunc", "needs a function, got nil"))
	}
	return &Func{name: name, custom: f}
}

// Forward applies the function.
func (f *Func) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(f, func() *ops.Tensor { return f.apply(x) }, &x)
}

var activations = map[string]func(*ops.Tensor) *ops.Tensor{
	"ReLU": ops.ReLU, "SiLU": ops.SiLU, "GELU": ops.GELU, "GELUTanh": ops.GELUTanh,
	"Sigmoid": ops.Sigmoid, "Tanh": (*ops.Tensor).Tanh,
}

func (f *Func) apply(x *ops.Tensor) *ops.Tensor {
	if f.custom != nil {
		return f.custom(x)
	}
	switch f.name {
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
