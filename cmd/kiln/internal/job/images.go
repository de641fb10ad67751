package job

import (
	"errors"
	"fmt"
	"os"

	"kiln/ops/dataset"
)

// Images are the options of the models that train on images.
type Images struct {
	Options
	Size    int  `json:"size"`
	Shuffle bool `json:"shuffle"`
}

// open returns batches of the data. An image set of unet.cu is taken in order, as unet.cu takes it.
// Without --size, a folder's images are scaled to folderSize, or to package dataset's default if that is 0.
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
