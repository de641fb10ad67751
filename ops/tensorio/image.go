package tensorio

import (
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
	"math"

	"github.com/disintegration/imaging"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/imagefile"
)

// ReadImage reads a PNG, JPEG, WebP, GIF, BMP or TIFF image as (3, H, W) in [-1, 1].
// It is turned upright as its EXIF data says, and what is transparent lies over white.
func ReadImage(path string) (*ops.Tensor, error) {
	pixels, err := imagefile.Read(path, 0)
	if err != nil {
		return nil, err
	}
	return ops.New(pixels.Values, 3, pixels.Height, pixels.Width), nil
}

// WriteImage saves an image (H, W) or (C, H, W), or a batch (N, C, H, W) as a grid. C is 1, 3, or 4 with
// opacity last. Values are clipped to [-1, 1], and bools are black and white. The path ends in .png, .jpg, .gif, .bmp or .tif.
func WriteImage(path string, t *ops.Tensor) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		format, err := imaging.FormatFromFilename(path)
		if err != nil {
			return errors.New("the name must end in .png, .jpg, .gif, .bmp or .tif")
		}
		grid, err := imageGrid(t)
		if err != nil {
			return err
		}
		if format == imaging.JPEG { // it has no transparency
			grid = imaging.Overlay(imaging.New(grid.Rect.Dx(), grid.Rect.Dy(), color.White), grid, image.Point{}, 1)
		}
		return imaging.Encode(w, grid, format)
	})
}

// gridGap is the number of white pixels between the images of a batch.
const gridGap = 2

func imageGrid(t *ops.Tensor) (*image.NRGBA, error) {
	n, c, h, w, err := imageSizes(t)
	if err != nil {
		return nil, err
	}
	columns := int(math.Ceil(math.Sqrt(float64(n))))
	rows := (n + columns - 1) / columns
	grid := imaging.New(columns*(w+gridGap)-gridGap, rows*(h+gridGap)-gridGap, color.White)
	for i, value := range t.Floats() {
		if math.IsNaN(float64(value)) {
			return nil, errors.New("the image holds NaN")
		}
		if t.DType() == ops.Bool {
			value = 2*value - 1
		}
		index, channel := i/(c*h*w), i/(h*w)%c
		pixel := grid.Pix[grid.PixOffset(index%columns*(w+gridGap)+i%w, index/columns*(h+gridGap)+i/w%h):]
		pixel[channel] = uint8((min(max(value, -1), 1)+1)*127.5 + 0.5)
		if c == 1 {
			pixel[1], pixel[2] = pixel[0], pixel[0]
		}
	}
	return grid, nil
}

func imageSizes(t *ops.Tensor) (n, c, h, w int, err error) {
	if t == nil {
		return 0, 0, 0, 0, errNilTensor
	}
	shape := [4]int{1, 1, 1, 1}
	copy(shape[max(4-t.Rank(), 0):], t.Shape())
	n, c, h, w = shape[0], shape[1], shape[2], shape[3]
	switch {
	case t.Rank() < 2 || t.Rank() > 4 || t.Len() == 0 || c == 2 || c > 4:
		err = fmt.Errorf("an image is (H, W), (C, H, W) or (N, C, H, W) with 1, 3 or 4 channels, not %v", t.Shape())
	case t.DType() == ops.Int64:
		err = errors.New("an image holds floats in [-1, 1], not integers")
	}
	return n, c, h, w, err
}
