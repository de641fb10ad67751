package models

import (
	"cmp"
	"fmt"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/weights"
	"kiln/ops/nn"
)

// ViTConfig is the shape of a vision transformer. The zero value is ViT-B/16 for ImageNet.
type ViTConfig struct {
	// Channels is the number of the image's channels (3), and Image its height and width (224 each).
	Channels int
	Image    [2]int
	// Patch is the side of the squares that the image is cut into (16).
	Patch int
	// Layers is the number of blocks (12).
	Layers int
	// Width is the number of features (768), Heads of attention heads (one for every 64),
	// and Hidden of the features inside each MLP (4 times Width).
	Width, Heads, Hidden int
	// Eps is what the norms add to the variance (1e-6).
	Eps float64
	// Activation is that of the MLPs: "gelu" (the default), "gelu_tanh", "relu" or "silu".
	Activation string
	// NoQKVBias leaves out the biases of the queries, keys and values.
	NoQKVBias bool
	// Classes is the number of logits (1000). Headless leaves out the layer that makes them.
	Classes  int
	Headless bool
}

func (c ViTConfig) withDefaults() (ViTConfig, error) {
	c.Channels, c.Patch, c.Layers, c.Width = cmp.Or(c.Channels, 3), cmp.Or(c.Patch, 16), cmp.Or(c.Layers, 12), cmp.Or(c.Width, 768)
	c.Image = [2]int{cmp.Or(c.Image[0], 224), cmp.Or(c.Image[1], c.Image[0], 224)}
	c.Heads, c.Hidden, c.Classes = cmp.Or(c.Heads, max(c.Width/64, 1)), cmp.Or(c.Hidden, 4*c.Width), cmp.Or(c.Classes, 1000)
	c.Eps, c.Activation = cmp.Or(c.Eps, 1e-6), cmp.Or(c.Activation, "gelu")
	switch {
	case !sizesValid(c.Channels, c.Image[0], c.Image[1], c.Patch, c.Layers, c.Width, c.Heads, c.Hidden, c.Classes):
		return c, fmt.Errorf("needs sizes from 1 to %d, got %+v", maxSize, c)
	case c.Width%c.Heads != 0:
		return c, fmt.Errorf("cannot split a Width of %d into %d equal Heads", c.Width, c.Heads)
	case c.Patch > min(c.Image[0], c.Image[1]) || !(c.Eps > 0):
		return c, fmt.Errorf("needs a Patch that fits the Image, and a positive Eps, got %d, %v and %v", c.Patch, c.Image, c.Eps)
	}
	return c, checkActivation(c.Activation)
}

// ViT is the vision transformer of Dosovitskiy et al. Its parameters have timm's names.
// Position 0 of its sequences is the class token, and the patches follow row by row.
type ViT struct {
	Config ViTConfig
	ImageTask
	PatchEmbed *nn.Conv2D  `nn:"patch_embed.proj"`
	ClassToken *ops.Tensor `nn:"cls_token"` // (1, 1, Width)
	Positions  *ops.Tensor `nn:"pos_embed"` // (1, 1 + patches, Width)
	Blocks     []*ViTBlock
	Norm       *nn.LayerNorm
	Head       *nn.Linear // nil if Headless
}

// A ViTBlock is self-attention and then an MLP, each a residual branch that starts with a norm.
type ViTBlock struct {
	Norm1     *nn.LayerNorm
	Attention *nn.SelfAttention `nn:"attn"`
	Norm2     *nn.LayerNorm
	MLP       *ViTMLP
}

// ViTMLP computes FC2(Activation(FC1(x))).
type ViTMLP struct {
	FC1        *nn.Linear
	Activation *nn.Func `nn:"act"`
	FC2        *nn.Linear
}

// NewViT returns an untrained model.
func NewViT(config ViTConfig) *ViT {
	const deviation = 0.02
	c := complete("models.NewViT", config)
	patches := (c.Image[0] / c.Patch) * (c.Image[1] / c.Patch)
	norm := func() *nn.LayerNorm { return nn.NewLayerNorm(c.Width, nn.Eps(c.Eps)) }
	v := &ViT{
		Config: c, PatchEmbed: nn.NewConv2D(c.Channels, c.Width, c.Patch, nn.Stride(c.Patch), nn.Padding(0)),
		ClassToken: weights.Normal(deviation, 1, 1, c.Width), Positions: weights.Normal(deviation, 1, 1+patches, c.Width), Norm: norm(),
	}
	for range c.Layers {
		attention := nn.NewSelfAttention(c.Width, c.Heads)
		if c.NoQKVBias {
			attention.QKV.Bias = nil
		}
		mlp := &ViTMLP{nn.NewLinear(c.Width, c.Hidden), activationLayers[c.Activation](), nn.NewLinear(c.Hidden, c.Width)}
		v.Blocks = append(v.Blocks, &ViTBlock{norm(), attention, norm(), mlp})
	}
	if !c.Headless {
		v.Head = nn.NewLinear(c.Width, c.Classes)
	}
	return v
}

// Forward maps normalized pixels (B, Channels, H, W) to logits (B, Classes), or with no head to Features.
func (v *ViT) Forward(pixels *ops.Tensor) *ops.Tensor {
	return layer.Call(v, func() *ops.Tensor {
		if v.Head == nil {
			return v.Features(pixels)
		}
		return v.Head.Forward(v.Features(pixels))
	}, &pixels)
}

// Features maps normalized pixels to the class token after the last norm, (B, Width).
func (v *ViT) Features(pixels *ops.Tensor) *ops.Tensor {
	const op = "models.ViT"
	requirePixels(op, pixels, v.PatchEmbed.Weight.Dim(1))
	if [2]int(pixels.Shape()[2:]) != v.Config.Image {
		panic(ops.Errorf(op, "needs the height and width %v, got %v; Preprocess resizes an image", v.Config.Image, pixels.Shape()))
	}
	patches := v.PatchEmbed.Forward(pixels).Flatten(2).Transpose(1, 2)
	x := ops.Concat(1, v.ClassToken.Expand(pixels.Dim(0), 1, -1), patches).Add(v.Positions)
	for _, block := range v.Blocks {
		interrupt.Poll()
		x = block.Forward(x)
	}
	return v.Norm.Forward(x).Select(1, 0)
}

// Classify returns the count likeliest classes of an image (C, H, W) in [-1, 1], which it preprocesses.
func (v *ViT) Classify(image *ops.Tensor, count int) Predictions {
	return v.classify(v, v.Head, image, count)
}

// SetClasses gives the model a new, untrained head with a class for each label, to fine-tune it.
func (v *ViT) SetClasses(labels ...string) {
	v.Head = nn.NewLinear(v.Config.Width, len(labels))
	v.Labels, v.Config.Classes, v.Config.Headless = slices.Clone(labels), len(labels), false
}

// String draws the model as a tree.
func (v *ViT) String() string { return nn.Describe(v).String() }

// Forward maps (B, T, Width) to the same shape.
func (b *ViTBlock) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(b, func() *ops.Tensor {
		attended := x.Add(b.Attention.Forward(b.Norm1.Forward(x)))
		return attended.Add(b.MLP.Forward(b.Norm2.Forward(attended)))
	}, &x)
}

// Forward maps (..., Width) to the same shape.
func (m *ViTMLP) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(m, func() *ops.Tensor { return m.FC2.Forward(m.Activation.Forward(m.FC1.Forward(x))) }, &x)
}
