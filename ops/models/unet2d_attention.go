package models

import (
	"cmp"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// A UNet2DAttention is diffusers' Attention. On a sequence it is plain multi-head
// attention. On an image it is residual: (x + attention(GroupNorm(x))) / Divisor.
type UNet2DAttention struct {
	GroupNorm     *nn.GroupNorm // or nil
	ToQ, ToK, ToV *nn.Linear
	ToOut         *nn.Linear `nn:"to_out.0"`
	Heads         int
	Divisor       float64
}

// newUNet2DAttention passes options to the layers of the queries, keys and values.
func newUNet2DAttention(width, contextWidth, heads int, options ...nn.Option) *UNet2DAttention {
	return &UNet2DAttention{
		ToQ: nn.NewLinear(width, width, options...), ToK: nn.NewLinear(contextWidth, width, options...),
		ToV: nn.NewLinear(contextWidth, width, options...), ToOut: nn.NewLinear(width, width), Heads: heads, Divisor: 1,
	}
}

// Forward maps x, which is (B, T, C) or (B, C, H, W), to the same shape. It attends
// to context (B, S, features), or if that is nil, to x itself.
func (a *UNet2DAttention) Forward(x, context *ops.Tensor) *ops.Tensor {
	return layer.Call(a, func() *ops.Tensor {
		if x.Rank() != 4 {
			return a.attend(x, context)
		}
		h := x
		if a.GroupNorm != nil {
			h = a.GroupNorm.Forward(x)
		}
		return divided(fromTokens(a.attend(toTokens(h), context).Add(toTokens(x)), x), a.Divisor)
	}, &x, &context)
}

func (a *UNet2DAttention) attend(x, context *ops.Tensor) *ops.Tensor {
	context = cmp.Or(context, x)
	return a.ToOut.Forward(attendInHeads(a.ToQ.Forward(x), a.ToK.Forward(context), a.ToV.Forward(context), a.Heads, ops.AttentionOptions{}))
}

// A UNet2DTransformer is diffusers' Transformer2DModel: a residual transformer
// whose tokens are an image's pixels, and which attends to a text.
type UNet2DTransformer struct {
	Norm *nn.GroupNorm
	// ProjIn and ProjOut are both *nn.Linear, or both 1×1 *nn.Conv2D.
	ProjIn            nn.Layer
	TransformerBlocks []*UNet2DTransformerBlock
	ProjOut           nn.Layer
}

// A UNet2DTransformerBlock is self-attention (Attn1), attention to the text (Attn2) and a gated MLP.
type UNet2DTransformerBlock struct {
	Norm1 *nn.LayerNorm
	Attn1 *UNet2DAttention
	Norm2 *nn.LayerNorm
	Attn2 *UNet2DAttention
	Norm3 *nn.LayerNorm
	FF    *UNet2DFeedForward
}

// A UNet2DFeedForward is an MLP with GEGLU: the GELU of the second half of In's output gates the first.
type UNet2DFeedForward struct {
	In  *nn.Linear `nn:"net.0.proj"`
	Out *nn.Linear `nn:"net.2"`
}

func (c UNet2DConfig) newTransformer(level int) *UNet2DTransformer {
	width, heads := c.Widths[level], c.Heads[level]
	projection := func() nn.Layer {
		if c.LinearProjection {
			return nn.NewLinear(width, width)
		}
		return nn.NewConv2D(width, width, 1)
	}
	t := &UNet2DTransformer{Norm: nn.NewGroupNorm(c.Groups, width, nn.Eps(1e-6)), ProjIn: projection()}
	for range c.Depths[level] {
		t.TransformerBlocks = append(t.TransformerBlocks, &UNet2DTransformerBlock{
			Norm1: nn.NewLayerNorm(width), Attn1: newUNet2DAttention(width, width, heads, nn.NoBias()),
			Norm2: nn.NewLayerNorm(width), Attn2: newUNet2DAttention(width, c.TextWidth, heads, nn.NoBias()),
			Norm3: nn.NewLayerNorm(width), FF: &UNet2DFeedForward{nn.NewLinear(width, 8*width), nn.NewLinear(4*width, width)},
		})
	}
	t.ProjOut = projection()
	return t
}

// Forward maps x (B, C, H, W) to the same shape, given text (B, tokens, TextWidth).
func (t *UNet2DTransformer) Forward(x, text *ops.Tensor) *ops.Tensor {
	return layer.Call(t, func() *ops.Tensor {
		blocks := func(tokens *ops.Tensor) *ops.Tensor {
			for _, block := range t.TransformerBlocks {
				tokens = block.Forward(tokens, text)
			}
			return tokens
		}
		h := t.Norm.Forward(x)
		if _, onImages := t.ProjIn.(*nn.Conv2D); onImages {
			return t.ProjOut.Forward(fromTokens(blocks(toTokens(t.ProjIn.Forward(h))), x)).Add(x)
		}
		return fromTokens(t.ProjOut.Forward(blocks(t.ProjIn.Forward(toTokens(h)))).Add(toTokens(x)), x)
	}, &x, &text)
}

// Forward maps x (B, T, C) to the same shape, given text (B, tokens, TextWidth).
func (b *UNet2DTransformerBlock) Forward(x, text *ops.Tensor) *ops.Tensor {
	return layer.Call(b, func() *ops.Tensor {
		h := b.Attn1.Forward(b.Norm1.Forward(x), nil).Add(x)
		h = b.Attn2.Forward(b.Norm2.Forward(h), text).Add(h)
		return b.FF.Forward(b.Norm3.Forward(h)).Add(h)
	}, &x, &text)
}

// Forward maps (B, T, C) to the same shape.
func (f *UNet2DFeedForward) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(f, func() *ops.Tensor {
		halves := f.In.Forward(x).Chunk(-1, 2)
		return f.Out.Forward(halves[0].Mul(ops.GELU(halves[1])))
	}, &x)
}
