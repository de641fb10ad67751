package job

import (
	"errors"
	"fmt"
	"os"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/models"
	"kiln/ops/train"
)

// Images are the options of the models that train on images.
type Images struct {
	Options
	Size    int  `json:"size"`
	Shuffle bool `json:"shuffle"`
}

// open returns batches of the data. An image set of unet.cu is taken in order,
// as unet.cu takes it. folderSize is for images of mixed sizes, or 0.
func (o *Images) open(folderSize int) (*dataset.Loader, error) {
	if o.Data == "" {
		if o.Size != 0 && o.Size != 32 {
			return nil, errors.New("--size needs a --data_file: the built-in images are 32 by 32")
		}
		return dataset.NewLoader(dataset.FashionMNIST(), o.Batch), nil
	}
	if info, err := os.Stat(o.Data); err == nil && info.IsDir() && o.Size == 0 {
		o.Size = folderSize
	}
	set, err := dataset.Open(o.Data, o.Size)
	if err != nil {
		return nil, err
	}
	if len(set.Shape()) != 3 {
		return nil, fmt.Errorf("%s: holds examples of shape %v, not images (C, H, W)", o.Data, set.Shape())
	}
	var options []dataset.Option
	if _, err := dataset.ImageSet(o.Data); err == nil && !o.Shuffle {
		options = append(options, dataset.InOrder())
	}
	if o.format1 {
		options = append(options, dataset.Format1())
	}
	return dataset.NewLoader(set, o.Batch, options...), nil
}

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
