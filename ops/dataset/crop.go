package dataset

import (
	"math"

	"kiln/ops"
)

type crop struct{ size, padding int }

// Crop pads each image with black on all sides, and cuts size by size from a random place.
// Masks are padded with 0. Labels of floats count as masks unless their batch has a negative value.
func Crop(size, padding int) Transform {
	if size < 1 || padding < 0 || max(size, padding) > maxImageSize {
		panic(ops.Errorf("dataset.Crop", "needs a size of at least 1 and a padding of at least 0, up to %d, got %d and %d", maxImageSize, size, padding))
	}
	return crop{size, padding}
}

func (c crop) Apply(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	return c.cut(images, labels, func(n, spare int) *ops.Tensor { return ops.RandInt(0, spare+1, n, 1, 1, 1) })
}

func (c crop) centred(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	return c.cut(images, labels, func(_, spare int) *ops.Tensor { return ops.NewInts([]int{spare / 2}, 1, 1, 1, 1) })
}

// cut pads the images and crops them. start chooses where a crop begins, given by how many pixels the padded image exceeds it.
func (c crop) cut(images, labels *ops.Tensor, start func(n, spare int) *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	n, height, width := imageSizes("dataset.Crop", images)
	if c.size > min(height, width)+2*c.padding {
		panic(ops.Errorf("dataset.Crop", "cannot cut %d by %d from images of %d by %d with a padding of %d", c.size, c.size, height, width, c.padding))
	}
	places := func(length int) *ops.Tensor { return ops.Arange(c.size).Add(start(n, length+2*c.padding-c.size)) }
	rows, columns, p := places(height), places(width), c.padding
	return moveBoth(images, labels, func(x *ops.Tensor) *ops.Tensor {
		if !x.DType().IsFloat() {
			return pickPixels(ops.Pad(x, 0, p, p, p, p), rows, columns)
		}
		const black = -1
		cropped := pickPixels(ops.Pad(x, black, p, p, p, p), rows, columns)
		if x == images {
			return cropped
		}
		// Labels of floats may be images in [-1, 1] too, or masks, in which -1 would be an impossible target.
		return ops.Where(x.Min().Lt(ops.Scalar(0)), cropped, ops.ReLU(cropped))
	})
}

// pickPixels takes from each image the given rows and columns, which are (N, 1, 1, size).
func pickPixels(x, rows, columns *ops.Tensor) *ops.Tensor {
	n, channels, size := x.Dim(0), x.Dim(1), rows.Dim(3)
	x = ops.Gather(x, 2, rows.Transpose(2, 3).Expand(n, channels, size, x.Dim(3)))
	return ops.Gather(x, 3, columns.Expand(n, channels, size, size))
}

type resizedCrop struct {
	size      int
	leastArea float64
}

// ResizedCrop cuts from each image a random rectangle with at least the share leastArea of its area, stretched
// by up to 4:3 either way, and scales it to size by size. ImageNet's recipe has a leastArea of 0.08.
func ResizedCrop(size int, leastArea float64) Transform {
	if size < 1 || size > maxImageSize || !(leastArea > 0 && leastArea <= 1) {
		panic(ops.Errorf("dataset.ResizedCrop", "needs a size from 1 to %d and an area above 0 and up to 1, got %d and %v", maxImageSize, size, leastArea))
	}
	return resizedCrop{size, leastArea}
}

func (c resizedCrop) Apply(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	n, _, _ := imageSizes("dataset.ResizedCrop", images)
	area, stretch := uniform(n, c.leastArea, 1), uniform(n, math.Log(3.0/4), math.Log(4.0/3)).Exp()
	place := func(share *ops.Tensor) span {
		share = share.Sqrt().Clamp(0, 1)
		return span{share.Neg().AddScalar(1).Mul(uniform(n, 0, 1)), share}
	}
	return c.scale(images, labels, place(area.Div(stretch)), place(area.Mul(stretch)))
}

func (c resizedCrop) centred(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	imageSizes("dataset.ResizedCrop", images)
	whole := span{ops.Zeros(1, 1, 1, 1), ops.Ones(1, 1, 1, 1)}
	return c.scale(images, labels, whole, whole)
}

// A span is a part of each image's height or width, in shares of it. Both are (N, 1, 1, 1).
type span struct{ start, length *ops.Tensor }

// centres returns where the middles of size even pieces of the span lie among so many pixels, as (N, 1, 1, size).
func (s span) centres(size, pixels int) *ops.Tensor {
	return ops.Linspace(0.5, float64(size)-0.5, size).Scale(1 / float64(size)).Mul(s.length).Add(s.start).Scale(float64(pixels))
}

// weights are those of bilinear scaling with antialiasing, (N, 1, size, pixels).
func (s span) weights(size, pixels int) *ops.Tensor {
	reach := s.length.Scale(float64(pixels)/float64(size)).Clamp(1, math.Inf(1))
	distance := ops.Linspace(0.5, float64(pixels)-0.5, pixels).Sub(s.centres(size, pixels).Transpose(2, 3)).Abs()
	weights := ops.ReLU(distance.Div(reach).Neg().AddScalar(1))
	return weights.Div(weights.Sum(3).Unsqueeze(3))
}

func (c resizedCrop) scale(images, labels *ops.Tensor, down, across span) (*ops.Tensor, *ops.Tensor) {
	height, width := images.Dim(2), images.Dim(3)
	return moveBoth(images, labels, func(x *ops.Tensor) *ops.Tensor {
		if x.DType().IsFloat() {
			return ops.MatMul(ops.MatMul(down.weights(c.size, height), x), across.weights(c.size, width).Transpose(2, 3)).To(x.DType())
		}
		nearest := func(s span, pixels int) *ops.Tensor {
			return s.centres(c.size, pixels).Clamp(0, float64(pixels-1)).To(ops.Int64)
		}
		return pickPixels(x, nearest(down, height), nearest(across, width))
	})
}
