package models

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// VAEConfig is the shape of a VAE. The zero value is Stable Diffusion's, with 83,653,863 parameters.
type VAEConfig struct {
	// Channels is the number of the image's channels (3), and OutChannels of the decoded image's (the same).
	Channels, OutChannels int
	// Latents is the number of latent channels (4).
	Latents int
	// Widths gives the channels at each level, whose resolution is half the last's (128, 256, 512, 512).
	Widths []int
	// Blocks is the number of residual blocks at each level of the encoder (2). The decoder has one more.
	Blocks int
	// Groups is the number of groups in each norm (32).
	Groups int
	// A diffusion model works on (z - Shift)·Scale (0 and 0.18215).
	Scale, Shift float64
	// These leave out the 1×1 convolutions after the encoder and before the decoder, and the attention in both middles.
	NoQuantConv, NoPostQuantConv, NoAttention bool
}

func (c VAEConfig) withDefaults() (VAEConfig, error) {
	if c.Widths = slices.Clone(c.Widths); len(c.Widths) == 0 {
		c.Widths = []int{128, 256, 512, 512}
	}
	c.Channels, c.Latents, c.Blocks, c.Groups = cmp.Or(c.Channels, 3), cmp.Or(c.Latents, 4), cmp.Or(c.Blocks, 2), cmp.Or(c.Groups, 32)
	c.OutChannels, c.Scale = cmp.Or(c.OutChannels, c.Channels), cmp.Or(c.Scale, 0.18215)
	if !sizesValid(c.Channels, c.OutChannels, c.Latents, c.Blocks, c.Groups) || !sizesValid(c.Widths...) || len(c.Widths) > maxLevels || c.Blocks > maxLevelLayers {
		return c, fmt.Errorf("needs sizes from 1 to %d, and at most %d levels of %d blocks, got %+v", maxSize, maxLevels, maxLevelLayers, c)
	}
	if slices.ContainsFunc(c.Widths, func(width int) bool { return width%c.Groups != 0 }) {
		return c, fmt.Errorf("needs Widths that %d groups divide, got %v", c.Groups, c.Widths)
	}
	if math.IsNaN(c.Scale+c.Shift) || math.IsInf(c.Scale+c.Shift, 0) {
		return c, fmt.Errorf("needs a finite Scale and Shift, got %v and %v", c.Scale, c.Shift)
	}
	return c, nil
}

// VAE is diffusers' AutoencoderKL, the variational autoencoder of latent diffusion.
// Its layers have diffusers' names. It is a diffusion.Codec.
type VAE struct {
	Config        VAEConfig
	Encoder       *VAEHalf
	Decoder       *VAEHalf
	QuantConv     *nn.Conv2D // or nil
	PostQuantConv *nn.Conv2D // or nil
}

// A VAEHalf is the encoder, which has no UpBlocks, or the decoder, which has no DownBlocks.
type VAEHalf struct {
	ConvIn      *nn.Conv2D
	DownBlocks  []*UNet2DBlock
	MidBlock    *UNet2DBlock
	UpBlocks    []*UNet2DBlock
	ConvNormOut *nn.GroupNorm
	ConvOut     *nn.Conv2D
}

// NewVAE returns an untrained VAE.
func NewVAE(config VAEConfig) *VAE {
	c := complete("models.NewVAE", config)
	// Its blocks are those of a UNet with no timestep and one head.
	like := UNet2DConfig{
		Widths: c.Widths, Heads: byLevel(nil, len(c.Widths), 1), Groups: c.Groups, Eps: 1e-6, PadAfter: true,
		NoMiddleAttention: c.NoAttention, MiddleGroups: c.Groups, MiddleScale: 1,
	}
	channels := c.Widths[0]
	newLevel := func(level, blocks int) *UNet2DBlock {
		block := &UNet2DBlock{}
		for range blocks {
			like.addLayers(block, level, channels, false)
			channels = c.Widths[level]
		}
		return block
	}

	encoder := &VAEHalf{ConvIn: nn.NewConv2D(c.Channels, channels, 3)}
	for level := range c.Widths {
		if encoder.DownBlocks = append(encoder.DownBlocks, newLevel(level, c.Blocks)); level < len(c.Widths)-1 {
			like.addDownsampling(encoder.DownBlocks[level], channels, false)
		}
	}
	encoder.MidBlock, encoder.ConvNormOut, encoder.ConvOut = like.newMiddle(), like.newNorm(channels), nn.NewConv2D(channels, 2*c.Latents, 3)

	decoder := &VAEHalf{ConvIn: nn.NewConv2D(c.Latents, channels, 3), MidBlock: like.newMiddle()}
	for level := range slices.Backward(c.Widths) {
		block := newLevel(level, c.Blocks+1)
		if decoder.UpBlocks = append(decoder.UpBlocks, block); level > 0 {
			like.addUpsampling(block, channels, false)
		}
	}
	decoder.ConvNormOut, decoder.ConvOut = like.newNorm(channels), nn.NewConv2D(channels, c.OutChannels, 3)

	v := &VAE{Config: c, Encoder: encoder, Decoder: decoder}
	if !c.NoQuantConv {
		v.QuantConv = nn.NewConv2D(2*c.Latents, 2*c.Latents, 1)
	}
	if !c.NoPostQuantConv {
		v.PostQuantConv = nn.NewConv2D(c.Latents, c.Latents, 1)
	}
	return v
}

// Forward runs the half on x (B, C, H, W).
func (v *VAEHalf) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(v, func() *ops.Tensor {
		h := v.ConvIn.Forward(x)
		for _, block := range slices.Concat(v.DownBlocks, []*UNet2DBlock{v.MidBlock}, v.UpBlocks) {
			h = block.Forward(h, nil, nil)
		}
		return v.ConvOut.Forward(ops.SiLU(v.ConvNormOut.Forward(h)))
	}, &x)
}

// Factor returns how many pixels lie along one latent's side: 8 in Stable Diffusion.
func (v *VAE) Factor() int { return 1 << (len(v.Config.Widths) - 1) }

// Encode returns the normal distribution of z for images (B, Channels, H, W) in [-1, 1].
// Both results are (B, Latents, H/Factor, W/Factor), and neither is rescaled.
func (v *VAE) Encode(images *ops.Tensor) (mean, logVariance *ops.Tensor) {
	checkImages("VAE.Encode", "images", images, v.Config.Channels)
	moments := v.Encoder.Forward(images)
	if v.QuantConv != nil {
		moments = v.QuantConv.Forward(moments)
	}
	halves := moments.Chunk(1, 2)
	return halves[0], halves[1].Clamp(-30, 20)
}

// Decode returns the images for z (B, Latents, h, w), which it does not rescale.
func (v *VAE) Decode(z *ops.Tensor) *ops.Tensor {
	checkImages("VAE.Decode", "latents", z, v.Config.Latents)
	if v.PostQuantConv != nil {
		z = v.PostQuantConv.Forward(z)
	}
	return v.Decoder.Forward(z)
}

// Forward reconstructs images from the mean of their z.
func (v *VAE) Forward(images *ops.Tensor) *ops.Tensor {
	return layer.Call(v, func() *ops.Tensor {
		mean, _ := v.Encode(images)
		return v.Decode(mean)
	}, &images)
}

// Loss returns what a VAE is trained on: the mean squared error of decoding a random z,
// plus klWeight times z's KL divergence from standard normal noise, for each latent value.
func (v *VAE) Loss(images *ops.Tensor, klWeight float64) *ops.Tensor {
	mean, logVariance := v.Encode(images)
	mean, logVariance = mean.To(ops.Float32), logVariance.To(ops.Float32)
	z := mean.Add(logVariance.Scale(0.5).Exp().Mul(ops.RandnLike(mean)))
	kl := mean.Square().Add(logVariance.Expm1()).Sub(logVariance).Mean().Scale(0.5)
	return ops.MSE(v.Decode(z), images).Add(kl.Scale(klWeight))
}

// ToLatents returns the mean of images' z at the scale that a diffusion model works on.
func (v *VAE) ToLatents(images *ops.Tensor) *ops.Tensor {
	mean, _ := v.Encode(images)
	return mean.To(ops.Float32).AddScalar(-v.Config.Shift).Scale(v.Config.Scale)
}

// ToImages decodes a diffusion model's latents to images within [-1, 1].
func (v *VAE) ToImages(latents *ops.Tensor) *ops.Tensor {
	checkImages("VAE.ToImages", "latents", latents, v.Config.Latents)
	return v.Decode(latents.Scale(1/v.Config.Scale).AddScalar(v.Config.Shift)).To(ops.Float32).Clamp(-1, 1)
}

// String draws the model as a tree.
func (v *VAE) String() string { return nn.Describe(v).String() }
