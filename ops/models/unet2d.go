package models

import (
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// UNet2D is diffusers' UNet2DModel, or with a TextWidth its UNet2DConditionModel,
// which is Stable Diffusion's. Its layers have diffusers' names.
type UNet2D struct {
	Config         UNet2DConfig
	ConvIn         *nn.Conv2D
	TimeProj       *nn.Embedding // nil without LearnedTimesteps
	TimeEmbedding  *UNet2DTime
	ClassEmbedding *nn.Embedding // nil without Classes
	DownBlocks     []*UNet2DBlock
	MidBlock       *UNet2DBlock // or nil
	UpBlocks       []*UNet2DBlock
	ConvNormOut    *nn.GroupNorm
	ConvOut        *nn.Conv2D
}

// UNet2DTime is the MLP that embeds a timestep's sinusoids.
type UNet2DTime struct {
	Linear1 *nn.Linear `nn:"linear_1"`
	Linear2 *nn.Linear `nn:"linear_2"`
}

// Forward maps (B, features) to (B, TimeWidth).
func (e *UNet2DTime) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(e, func() *ops.Tensor { return e.Linear2.Forward(ops.SiLU(e.Linear1.Forward(x))) }, &x)
}

// NewUNet2D returns an untrained UNet2D.
func NewUNet2D(config UNet2DConfig) *UNet2D {
	c := complete("models.NewUNet2D", config)
	first, last := c.Widths[0], len(c.Widths)-1
	u := &UNet2D{Config: c, ConvIn: nn.NewConv2D(c.Channels, first, 3)}
	if c.LearnedTimesteps > 0 {
		u.TimeProj = nn.NewEmbedding(c.LearnedTimesteps, first)
	}
	u.TimeEmbedding = &UNet2DTime{nn.NewLinear(first, c.TimeWidth), nn.NewLinear(c.TimeWidth, c.TimeWidth)}
	if c.Classes > 0 {
		u.ClassEmbedding = nn.NewEmbedding(c.Classes, c.TimeWidth)
	}

	channels, skips := first, []int{first}
	for level, width := range c.Widths {
		block, attends := &UNet2DBlock{}, slices.Contains(c.DownAttention, level)
		for range c.Blocks[level] {
			c.addLayers(block, level, channels, attends)
			channels, skips = width, append(skips, width)
		}
		if level < last {
			c.addDownsampling(block, width, attends && c.ResnetDown)
			skips = append(skips, width)
		}
		u.DownBlocks = append(u.DownBlocks, block)
	}
	if !c.NoMiddle {
		u.MidBlock = c.newMiddle()
	}
	for level, width := range slices.Backward(c.Widths) {
		block, attends := &UNet2DBlock{}, slices.Contains(c.UpAttention, level)
		for range c.Blocks[level] + 1 {
			c.addLayers(block, level, channels+pop(&skips), attends)
			channels = width
		}
		if level > 0 {
			c.addUpsampling(block, width, attends && c.ResnetUp)
		}
		u.UpBlocks = append(u.UpBlocks, block)
	}
	u.ConvNormOut, u.ConvOut = c.newNorm(first), nn.NewConv2D(first, c.OutChannels, 3)
	return u
}

// Forward maps x (B, Channels, H, W) at timesteps t (B), whole or fractional, to
// (B, OutChannels, H, W). It is for a model with neither text nor classes.
func (u *UNet2D) Forward(x, t *ops.Tensor) *ops.Tensor { return u.ForwardConditioned(x, t, nil, nil) }

// ForwardText is Forward given an encoded text (B, tokens, TextWidth), or one for all.
func (u *UNet2D) ForwardText(x, t, text *ops.Tensor) *ops.Tensor {
	return u.ForwardConditioned(x, t, text, nil)
}

// ForwardLabeled is Forward given integer labels (B).
func (u *UNet2D) ForwardLabeled(x, t, labels *ops.Tensor) *ops.Tensor {
	return u.ForwardConditioned(x, t, nil, labels)
}

// NullLabel returns -1: diffusers' models keep no label for no class.
func (u *UNet2D) NullLabel() int { return -1 }

// ForwardConditioned is Forward given both a text and labels. Each is nil unless the model takes it.
func (u *UNet2D) ForwardConditioned(x, t, text, labels *ops.Tensor) *ops.Tensor {
	u.check(x, t, text, labels)
	return layer.Call(u, func() *ops.Tensor {
		emb, h := u.embed(t.Reshape(-1).Expand(x.Dim(0)), labels), x
		if text != nil {
			text = text.Expand(x.Dim(0), -1, -1)
		}
		if u.Config.CenterInput {
			h = h.Scale(2).AddScalar(-1)
		}
		h = u.ConvIn.Forward(h)
		skips := []*ops.Tensor{h}
		for _, block := range u.DownBlocks {
			h = block.descend(h, emb, text, &skips)
		}
		if u.MidBlock != nil {
			h = u.MidBlock.Forward(h, emb, text)
		}
		for _, block := range u.UpBlocks {
			h = block.ascend(h, emb, text, &skips)
		}
		return u.ConvOut.Forward(ops.SiLU(u.ConvNormOut.Forward(h)))
	}, &x, &t, &text)
}

// embed returns the SiLU of the embedding, (B, TimeWidth), which all residual blocks share.
func (u *UNet2D) embed(t, labels *ops.Tensor) *ops.Tensor {
	var features *ops.Tensor
	if u.TimeProj != nil {
		features = u.TimeProj.Forward(t)
	} else {
		features = sinusoids(t, u.Config.Widths[0], u.Config.FrequencyShift, u.Config.SinesFirst)
	}
	emb := u.TimeEmbedding.Forward(features)
	if labels != nil {
		emb = emb.Add(u.ClassEmbedding.Forward(labels))
	}
	return ops.SiLU(emb)
}

func (u *UNet2D) check(x, t, text, labels *ops.Tensor) {
	const op = "models.UNet2D"
	c := u.Config
	checkDenoiserInputs(op, x, t, labels, c.Channels, c.Classes)
	switch {
	case c.Classes > 0 && labels == nil:
		panic(ops.Errorf(op, "has %d classes, and needs labels: call ForwardLabeled, or bind them with diffusion.Guided", c.Classes))
	case c.TextWidth > 0 && text == nil:
		panic(ops.Errorf(op, "attends to a text, and needs one: call ForwardText, or bind a prompt with its pipeline's Model"))
	case c.TextWidth == 0 && text != nil:
		panic(ops.Errorf(op, "got a text, but attends to none"))
	case text != nil && (text.Rank() != 3 || text.Dim(2) != c.TextWidth || text.Dim(0) != 1 && text.Dim(0) != x.Dim(0)):
		panic(ops.Errorf(op, "needs an encoded text (%d, tokens, %d), got %v", x.Dim(0), c.TextWidth, text.Shape()))
	}
}

// String draws the model as a tree.
func (u *UNet2D) String() string { return nn.Describe(u).String() }
