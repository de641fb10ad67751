package nn

import (
	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
)

// A Layer maps one tensor to another.
type Layer interface {
	Forward(x *ops.Tensor) *ops.Tensor
}

// Call runs forward as a Forward call of l, so that recordings, edits and profiles
// see a block of your own as a layer. Only compiled Go needs it: in a cell every
// Forward method is a layer. inputs point to the arguments, for edits to replace.
//
//	func (b *Block) Forward(x *ops.Tensor) *ops.Tensor {
//		return nn.Call(b, func() *ops.Tensor { return x.Add(b.body.Forward(x)) }, &x)
//	}
func Call(l any, forward func() *ops.Tensor, inputs ...**ops.Tensor) *ops.Tensor {
	return layer.Call(l, forward, inputs...)
}

// Sequential runs layers one after another. They are named by their index.
type Sequential []Layer

// NewSequential returns the layers as one.
func NewSequential(layers ...Layer) Sequential { return layers }

// Forward passes x through each layer in turn.
func (s Sequential) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(s, func() *ops.Tensor {
		h, owned := x, false
		for i, l := range s {
			if l == nil {
				panic(ops.Errorf("nn.Sequential", "layer %d is nil", i))
			}
			interrupt.Poll()
			next := l.Forward(h)
			// A user's layer may return or keep a tensor that it was given or made.
			builtIn := isBuiltIn(l)
			if owned && builtIn {
				ops.Discard(h)
			}
			h, owned = next, builtIn
		}
		return h
	}, &x)
}

// isBuiltIn reports whether l is known to keep nothing and to return a new handle.
func isBuiltIn(l Layer) bool {
	switch l := l.(type) {
	case *Linear, *Embedding, *Conv, *Conv1D, *Conv2D, *ConvTranspose2D, *GroupNorm, *LayerNorm, *RMSNorm,
		*InstanceNorm, *BatchNorm, *AttentionBlock, *SelfAttention:
		return true
	case *Func:
		return l.custom == nil
	}
	return false
}
