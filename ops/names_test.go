package ops_test

import "kiln/ops"

// Notebooks rely on these signatures.
var (
	_ func([]float32, ...int) tensor                         = ops.New
	_ func([]int, ...int) tensor                             = ops.NewInts
	_                                                        = []func(...int) tensor{ops.Zeros, ops.Ones}
	_ func(tensor) []int                                     = tensor.Shape
	_ func(tensor) []float32                                 = tensor.Floats
	_ func(tensor) float64                                   = tensor.Item
	_ func(tensor)                                           = tensor.Backward
	_                                                        = []func(tensor) tensor{tensor.RequireGrad, tensor.Grad}
	_                                                        = []func(a, b tensor) tensor{tensor.Add, tensor.Mul, ops.MatMul, ops.Embedding}
	_                                                        = []func(tensor, ...int) tensor{tensor.Sum, tensor.Reshape, tensor.Permute}
	_ func(tensor, int) tensor                               = ops.Softmax
	_ func(_, _ tensor, _ ...ops.CrossEntropyOptions) tensor = ops.CrossEntropy
	_ func(x, w, b tensor, o ops.ConvOptions) tensor         = ops.Conv2D
	_ func(x, w, b tensor, groups int, eps float64) tensor   = ops.GroupNorm
	_                                                        = []func(x, w, b tensor, eps float64) tensor{ops.InstanceNorm, ops.LayerNorm}
	_ func(q, k, v tensor, o ops.AttentionOptions) tensor    = ops.Attention
	_ func() int64                                           = ops.MemoryInUse

	_ = ops.ConvOptions(struct{ Stride, Padding, Dilation, Groups int }{})
	_ = ops.AttentionOptions{Causal: true, Mask: nil, Scale: 1}
)
