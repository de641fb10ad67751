package nn

import (
	"cmp"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
)

// AttentionBlock is the residual self-attention between the pixels of an image
// that a diffusion UNet uses: x + Proj(attention(QKV(Norm(x)))).
type AttentionBlock struct {
	Norm  *GroupNorm
	QKV   *Linear
	Proj  *Linear
	Heads int
}

// NewAttentionBlock returns a block with a head for every 32 channels. The
// option Groups changes the norm's 32 groups.
func NewAttentionBlock(channels int, options ...Option) *AttentionBlock {
	const op, headWidth = "nn.NewAttentionBlock", 32
	groups := cmp.Or(configure(op, "Groups", options).groups, defaultGroups)
	requirePositive(op, "channels", channels)
	requireDivisible(op, "groups (see nn.Groups)", channels, groups)
	heads := max(channels/headWidth, 1)
	for channels%heads != 0 {
		heads--
	}
	return &AttentionBlock{NewGroupNorm(groups, channels), NewLinear(channels, 3*channels), NewLinear(channels, channels), heads}
}

// Forward maps (N, channels, H, W) to the same shape.
func (a *AttentionBlock) Forward(x *ops.Tensor) *ops.Tensor {
	if x.Rank() != 4 {
		panic(ops.Errorf("nn.AttentionBlock", "needs images (N, C, H, W), got %v", x.Shape()))
	}
	return layer.Call(a, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		n, c, h, w := x.Dim(0), x.Dim(1), x.Dim(2), x.Dim(3)
		tokens := func(images *ops.Tensor) *ops.Tensor {
			return tmp.Keep(tmp.Keep(images.Permute(0, 2, 3, 1)).Reshape(n, h*w, c))
		}
		qkv := tmp.Keep(a.QKV.Forward(tokens(tmp.Keep(a.Norm.Forward(x)))))
		mixed := tmp.Keep(ops.SelfAttention(qkv, a.Heads, ops.AttentionOptions{}))
		y := tmp.Keep(a.Proj.ForwardAdd(mixed, tokens(x)))
		return tmp.Keep(y.Reshape(n, h, w, c)).Permute(0, 3, 1, 2)
	}, &x)
}

// SelfAttention is multi-head attention between the positions of a sequence.
type SelfAttention struct {
	QKV    *Linear
	Proj   *Linear
	Heads  int
	Causal bool
}

// NewSelfAttention returns a layer of width features in equal heads. It takes
// the options Causal and NoBias.
func NewSelfAttention(width, heads int, options ...Option) *SelfAttention {
	s := configureAttention("nn.NewSelfAttention", "Causal NoBias", width, heads, options)
	return &SelfAttention{s.linear(width, 3*width), s.linear(width, width), heads, s.causal}
}

// Forward maps (B, T, width) to the same shape.
func (a *SelfAttention) Forward(x *ops.Tensor) *ops.Tensor { return a.ForwardMasked(x, nil) }

// ForwardMasked is Forward with a mask that broadcasts to (B, heads, T, T) and
// is added to the scores: -Inf hides a position.
func (a *SelfAttention) ForwardMasked(x, mask *ops.Tensor) *ops.Tensor {
	return layer.Call(a, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		qkv := tmp.Keep(a.QKV.Forward(x))
		return a.Proj.Forward(tmp.Keep(ops.SelfAttention(qkv, a.Heads, ops.AttentionOptions{Causal: a.Causal, Mask: mask})))
	}, &x, &mask)
}

// CrossAttention is multi-head attention from one sequence to another.
type CrossAttention struct {
	Q, K, V *Linear
	Proj    *Linear
	Heads   int
}

// NewCrossAttention returns a layer of width features in equal heads, which
// attends to a context of contextWidth features. It takes the option NoBias.
func NewCrossAttention(width, contextWidth, heads int, options ...Option) *CrossAttention {
	s := configureAttention("nn.NewCrossAttention", "NoBias", width, heads, options)
	return &CrossAttention{s.linear(width, width), s.linear(contextWidth, width), s.linear(contextWidth, width), s.linear(width, width), heads}
}

// Forward maps x (B, T, width) and context (B, S, contextWidth) to x's shape.
func (a *CrossAttention) Forward(x, context *ops.Tensor) *ops.Tensor {
	return a.ForwardMasked(x, context, nil)
}

// ForwardMasked is Forward with a mask that broadcasts to (B, heads, T, S) and
// is added to the scores: -Inf hides a position.
func (a *CrossAttention) ForwardMasked(x, context, mask *ops.Tensor) *ops.Tensor {
	if x.Rank() != 3 || context.Rank() != 3 {
		panic(ops.Errorf("nn.CrossAttention", "needs sequences (B, T, C), got %v and %v", x.Shape(), context.Shape()))
	}
	return layer.Call(a, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		heads := func(l *Linear, x *ops.Tensor) *ops.Tensor {
			y := tmp.Keep(l.Forward(x))
			return tmp.Keep(tmp.Keep(y.Reshape(y.Dim(0), y.Dim(1), a.Heads, y.Dim(2)/a.Heads)).Transpose(1, 2))
		}
		mixed := tmp.Keep(ops.Attention(heads(a.Q, x), heads(a.K, context), heads(a.V, context), ops.AttentionOptions{Mask: mask}))
		return a.Proj.Forward(tmp.Keep(tmp.Keep(mixed.Transpose(1, 2)).Flatten(2)))
	}, &x, &context, &mask)
}

func configureAttention(op, allowed string, width, heads int, options []Option) settings {
	requirePositive(op, "width and heads", width, heads)
	requireDivisible(op, "heads", width, heads)
	return configure(op, allowed, options)
}
