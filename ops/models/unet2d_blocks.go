package models

import (
	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// A UNet2DBlock is one level of a UNet2D or a VAE, on the way down or up, or its
// middle: residual blocks, each of which may be followed by attention or by a
// transformer, and then at most one layer that changes the resolution.
type UNet2DBlock struct {
	Resnets      []*UNet2DResnet
	Attentions   []*UNet2DAttention
	Transformers []*UNet2DTransformer `nn:"attentions"`

	DownConv   *nn.Conv2D    `nn:"downsamplers.0.conv"`
	DownResnet *UNet2DResnet `nn:"downsamplers.0"`
	UpConv     *nn.Conv2D    `nn:"upsamplers.0.conv"`
	UpResnet   *UNet2DResnet `nn:"upsamplers.0"`
}

// addLayers gives a block of the given level one more residual block, and its attention.
func (c UNet2DConfig) addLayers(b *UNet2DBlock, level, in int, attends bool) {
	b.Resnets = append(b.Resnets, c.newResnet(in, c.Widths[level]))
	if attends {
		c.addAttention(b, level, c.Groups)
	}
}

func (c UNet2DConfig) addAttention(b *UNet2DBlock, level, groups int) {
	if c.TextWidth > 0 {
		b.Transformers = append(b.Transformers, c.newTransformer(level))
		return
	}
	width := c.Widths[level]
	attention := newUNet2DAttention(width, width, c.Heads[level])
	if groups > 0 {
		attention.GroupNorm = nn.NewGroupNorm(groups, width, nn.Eps(c.Eps))
	}
	b.Attentions = append(b.Attentions, attention)
}

func (c UNet2DConfig) addDownsampling(b *UNet2DBlock, width int, byResnet bool) {
	switch {
	case byResnet:
		b.DownResnet = c.newResnet(width, width)
		b.DownResnet.Resample = nn.NewAvgPool2D(2)
	case c.PadAfter:
		b.DownConv = nn.NewConv2D(width, width, 3, nn.Stride(2), nn.Padding(0))
	default:
		b.DownConv = nn.NewConv2D(width, width, 3, nn.Stride(2))
	}
}

func (c UNet2DConfig) addUpsampling(b *UNet2DBlock, width int, byResnet bool) {
	if byResnet {
		b.UpResnet = c.newResnet(width, width)
		b.UpResnet.Resample = nn.NewUpsample(2)
	} else {
		b.UpConv = nn.NewConv2D(width, width, 3)
	}
}

func (c UNet2DConfig) newMiddle() *UNet2DBlock {
	b, last := &UNet2DBlock{}, len(c.Widths)-1
	c.addLayers(b, last, c.Widths[last], false)
	if !c.NoMiddleAttention {
		c.addAttention(b, last, c.MiddleGroups)
	}
	c.addLayers(b, last, c.Widths[last], false)
	for _, resnet := range b.Resnets {
		resnet.Divisor = c.MiddleScale
	}
	for _, attention := range b.Attentions {
		attention.Divisor = c.MiddleScale
	}
	return b
}

// Forward runs a block that has no skip connections, as in a UNet's middle or in a VAE, on
// x (B, C, H, W). emb is the SiLU of the timestep's embedding. It and text are nil if the block takes none.
func (b *UNet2DBlock) Forward(x, emb, text *ops.Tensor) *ops.Tensor {
	return layer.Call(b, func() *ops.Tensor {
		h := x
		for i := range b.Resnets {
			h = b.runLayers(i, h, emb, text)
		}
		return b.resample(h, emb, 2*h.Dim(2), 2*h.Dim(3))
	}, &x, &emb, &text)
}

// descend is Forward on a UNet's way down, and adds each output to skips.
func (b *UNet2DBlock) descend(x, emb, text *ops.Tensor, skips *[]*ops.Tensor) *ops.Tensor {
	output := layer.Call(b, func() *ops.Tensor {
		h, resamples := x, b.DownConv != nil || b.DownResnet != nil
		for i := range b.Resnets {
			if h = b.runLayers(i, h, emb, text); resamples || i < len(b.Resnets)-1 {
				*skips = append(*skips, h)
			}
		}
		return b.resample(h, emb, 0, 0)
	}, &x, &emb, &text)
	*skips = append(*skips, output) // after the call, so that an edit of the output reaches the skip too
	return output
}

// ascend is Forward on a UNet's way up, where each residual block also takes the last of skips.
func (b *UNet2DBlock) ascend(x, emb, text *ops.Tensor, skips *[]*ops.Tensor) *ops.Tensor {
	return layer.Call(b, func() *ops.Tensor {
		h := x
		for i := range b.Resnets {
			skip := pop(skips)
			if h.Dim(2) != skip.Dim(2) || h.Dim(3) != skip.Dim(3) {
				panic(ops.Errorf("models.UNet2D", "needs a height and width that halve evenly at each level, but one level is %d by %d", skip.Dim(2), skip.Dim(3)))
			}
			h = b.runLayers(i, ops.Concat(1, h, skip), emb, text)
		}
		if len(*skips) == 0 {
			return h
		}
		next := (*skips)[len(*skips)-1] // whose size may be odd
		return b.resample(h, emb, next.Dim(2), next.Dim(3))
	}, &x, &emb, &text)
}

// runLayers runs the i-th residual block, and the attention after it if there is one.
func (b *UNet2DBlock) runLayers(i int, x, emb, text *ops.Tensor) *ops.Tensor {
	interrupt.Poll()
	h := b.Resnets[i].Forward(x, emb)
	switch {
	case i < len(b.Attentions):
		return b.Attentions[i].Forward(h, nil)
	case i < len(b.Transformers):
		return b.Transformers[i].Forward(h, text)
	}
	return h
}

// resample changes x's resolution, if the block does. UpConv enlarges it to the given size.
func (b *UNet2DBlock) resample(x, emb *ops.Tensor, height, width int) *ops.Tensor {
	switch {
	case b.DownResnet != nil:
		return b.DownResnet.Forward(x, emb)
	case b.UpResnet != nil:
		return b.UpResnet.Forward(x, emb)
	case b.DownConv != nil && b.DownConv.Options.Padding == 0:
		return b.DownConv.Forward(ops.Pad(x, 0, 0, 1, 0, 1))
	case b.DownConv != nil:
		return b.DownConv.Forward(x)
	case b.UpConv != nil && height == 2*x.Dim(2) && width == 2*x.Dim(3):
		return b.UpConv.Forward(ops.Upsample(x, 2))
	case b.UpConv != nil:
		return b.UpConv.Forward(ops.ResizeNearest(x, height, width))
	}
	return x.Reshape(x.Shape()...) // a new handle, since the caller may discard the result
}

// A UNet2DResnet is diffusers' ResnetBlock2D:
//
//	h = Conv1(SiLU(Norm1(x))) + TimeEmbProj(emb)
//	y = (Conv2(Dropout(SiLU(Norm2(h)))) + ConvShortcut(x)) / Divisor
type UNet2DResnet struct {
	Norm1        *nn.GroupNorm
	Resample     *nn.Func // nil, or applied to both branches after the first SiLU
	Conv1        *nn.Conv2D
	TimeEmbProj  *nn.Linear // nil in a VAE
	Norm2        *nn.GroupNorm
	Dropout      *nn.Func // or nil
	Conv2        *nn.Conv2D
	ConvShortcut *nn.Conv2D // nil when the channels stay the same
	// ScaleShift makes TimeEmbProj scale and shift Norm2's output instead.
	ScaleShift bool
	Divisor    float64
}

func (c UNet2DConfig) newNorm(channels int) *nn.GroupNorm {
	return nn.NewGroupNorm(c.Groups, channels, nn.Eps(c.Eps))
}

func (c UNet2DConfig) newResnet(in, out int) *UNet2DResnet {
	r := &UNet2DResnet{Norm1: c.newNorm(in), Conv1: nn.NewConv2D(in, out, 3), ScaleShift: c.ScaleShift, Divisor: 1}
	switch {
	case c.ScaleShift:
		r.TimeEmbProj = nn.NewLinear(c.TimeWidth, 2*out)
	case c.TimeWidth > 0:
		r.TimeEmbProj = nn.NewLinear(c.TimeWidth, out)
	}
	if r.Norm2, r.Conv2 = c.newNorm(out), nn.NewConv2D(out, out, 3); c.Dropout > 0 {
		r.Dropout = nn.NewDropout(c.Dropout)
	}
	if in != out {
		r.ConvShortcut = nn.NewConv2D(in, out, 1)
	}
	return r
}

// Forward maps x (B, in, H, W) to (B, out, H, W), given the SiLU of the timestep's embedding, or nil in a VAE.
func (r *UNet2DResnet) Forward(x, emb *ops.Tensor) *ops.Tensor {
	return layer.Call(r, func() *ops.Tensor {
		h, shortcut := ops.SiLU(r.Norm1.Forward(x)), x
		if r.Resample != nil {
			h, shortcut = r.Resample.Forward(h), r.Resample.Forward(x)
		}
		if h = ops.SiLU(r.condition(r.Conv1.Forward(h), emb)); r.Dropout != nil {
			h = r.Dropout.Forward(h)
		}
		if r.ConvShortcut != nil {
			shortcut = r.ConvShortcut.Forward(shortcut)
		}
		return divided(r.Conv2.Forward(h).Add(shortcut), r.Divisor)
	}, &x, &emb)
}

// condition applies Norm2, and the embedding before or after it.
func (r *UNet2DResnet) condition(h, emb *ops.Tensor) *ops.Tensor {
	if r.TimeEmbProj == nil {
		return r.Norm2.Forward(h)
	}
	projected := r.TimeEmbProj.Forward(emb).Unsqueeze(2).Unsqueeze(3)
	if !r.ScaleShift {
		return r.Norm2.Forward(h.Add(projected))
	}
	halves := projected.Chunk(1, 2)
	return modulate(r.Norm2.Forward(h), halves[1], halves[0])
}

func divided(x *ops.Tensor, divisor float64) *ops.Tensor {
	if divisor == 1 {
		return x
	}
	return x.Scale(1 / divisor)
}
