package job

import (
	"kiln/ops"
	"kiln/ops/models"
	"kiln/ops/train"
)

// Autoencoder trains the autoencoder on its squared error.
type Autoencoder struct {
	Images
	Shape models.AutoencoderConfig `json:"-"`
}

func (a *Autoencoder) prepare() (*plan, error) {
	data, err := a.open(0)
	if err != nil {
		return nil, err
	}
	a.Shape.Channels = data.Set().Shape()[0]
	var net *models.Autoencoder
	if a.source() == "" {
		net = models.NewAutoencoder(a.Shape)
	} else if net, err = models.LoadAutoencoder(a.source()); err != nil {
		return nil, err
	} else if err := agree(a.source(), a.Shape, net.Config); err != nil {
		return nil, err
	}
	loss := func(images, _ *ops.Tensor) *ops.Tensor {
		if net.Config.ChannelsLast {
			images = images.Permute(0, 2, 3, 1)
		}
		return ops.MSE(net.Forward(images), images)
	}
	return &plan{name: "an autoencoder", stem: "autoencoder", config: train.Config{Model: net, Data: data, Loss: loss}}, nil
}
