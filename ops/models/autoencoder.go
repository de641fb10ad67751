package models

import (
	"cmp"
	"fmt"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
	"kiln/ops/nn"
)

// AutoencoderConfig is the shape of an Autoencoder.
type AutoencoderConfig struct {
	// Channels is the number of the image's channels (3).
	Channels int
	// Width is the number of channels at full size (256); the code has half as many.
	Width int
	// ChannelsLast makes the model take and return images as (B, H, W, Channels).
	ChannelsLast bool
}

func (c AutoencoderConfig) withDefaults() (AutoencoderConfig, error) {
	c.Channels, c.Width = cmp.Or(c.Channels, 3), cmp.Or(c.Width, 256)
	if !sizesValid(c.Channels, c.Width/2) {
		return c, fmt.Errorf("needs at least 1 channel and a Width of at least 2, got %+v", c)
	}
	return c, nil
}

// Autoencoder squeezes images to a quarter of their height and width with 3×3
// convolutions and max pooling, and rebuilds them by upsampling. Its layers are
// named by their places in the PyTorch Sequential in bench/peer.
type Autoencoder struct {
	Config  AutoencoderConfig
	Down1   *nn.Conv2D `nn:"0"`
	Down2   *nn.Conv2D `nn:"3"`
	Up1     *nn.Conv2D `nn:"6"`
	Up2     *nn.Conv2D `nn:"9"`
	ConvOut *nn.Conv2D `nn:"12"`
}

// NewAutoencoder returns an untrained autoencoder.
func NewAutoencoder(config AutoencoderConfig) *Autoencoder {
	c := complete("models.NewAutoencoder", config)
	wide, code := c.Width, c.Width/2
	return &Autoencoder{
		c, nn.NewConv2D(c.Channels, wide, 3), nn.NewConv2D(wide, code, 3),
		nn.NewConv2D(code, code, 3), nn.NewConv2D(code, wide, 3), nn.NewConv2D(wide, c.Channels, 3),
	}
}

// LoadAutoencoder reads a checkpoint written by nn.Save or by a trainer.
func LoadAutoencoder(source string) (*Autoencoder, error) {
	return loader[AutoencoderConfig, Autoencoder]{build: NewAutoencoder}.load(source)
}

// Forward returns the reconstruction of images (B, Channels, H, W), whose
// height and width are multiples of 4.
func (a *Autoencoder) Forward(images *ops.Tensor) *ops.Tensor {
	return layer.Call(a, func() *ops.Tensor {
		code := a.Encode(images)
		defer ops.Discard(code)
		interrupt.Poll()
		return a.Decode(code)
	}, &images)
}

// Encode returns the code of images, (B, Width/2, H/4, W/4).
func (a *Autoencoder) Encode(images *ops.Tensor) *ops.Tensor {
	x, want := images, "(B, %d, H, W)"
	if a.Config.ChannelsLast {
		want = "(B, H, W, %d)"
		if x.Rank() == 4 {
			x = x.Permute(0, 3, 1, 2)
			defer ops.Discard(x)
		}
	}
	if x.Rank() != 4 || x.Dim(1) != a.Config.Channels || x.Dim(2)%4 != 0 || x.Dim(3)%4 != 0 {
		panic(ops.Errorf("models.Autoencoder", "needs images %s with H and W multiples of 4, got %v; ChannelsLast in its Config chooses the order",
			fmt.Sprintf(want, a.Config.Channels), images.Shape()))
	}
	var tmp temps.List
	defer tmp.Discard()
	// ReLU commutes with max pooling, so it runs after the pooling, on a quarter of the values.
	halve := func(h *ops.Tensor) *ops.Tensor {
		temps.Replace(&h, ops.MaxPool2D(h, 2))
		temps.Replace(&h, ops.ReLU(h))
		return h
	}
	return halve(a.Down2.Forward(tmp.Keep(halve(a.Down1.Forward(x)))))
}

// Decode returns the images of a code.
func (a *Autoencoder) Decode(code *ops.Tensor) *ops.Tensor {
	var tmp temps.List
	defer tmp.Discard()
	double := func(h *ops.Tensor) *ops.Tensor {
		temps.Replace(&h, ops.ReLU(h))
		temps.Replace(&h, ops.Upsample(h, 2))
		return h
	}
	images := a.ConvOut.Forward(tmp.Keep(double(a.Up2.Forward(tmp.Keep(double(a.Up1.Forward(code)))))))
	if a.Config.ChannelsLast {
		temps.Replace(&images, images.Permute(0, 2, 3, 1))
	}
	return images
}

// String draws the model as a tree.
func (a *Autoencoder) String() string { return nn.Describe(a).String() }
