package dataset

import (
	"slices"

	"kiln/ops"
)

// A Transform changes a batch for training, on the device. The labels are nil if the set has none.
// It draws its random numbers from ops, whose stream the loader sets from its position.
type Transform interface {
	Apply(inputs, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor)
}

// TransformFunc makes a Transform of a function, such as one that mixes examples and their labels.
type TransformFunc func(inputs, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor)

// Apply calls f.
func (f TransformFunc) Apply(inputs, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	return f(inputs, labels)
}

// Augment has Next and NextLabeled apply transforms to each batch, in order. All, which validation uses,
// applies none, but takes the centre where a crop changes the size.
//
//	dataset.NewLoader(set, 64, dataset.Augment(dataset.Flip(), dataset.Crop(32, 4)))
func Augment(transforms ...Transform) Option {
	if slices.ContainsFunc(transforms, func(t Transform) bool { return t == nil }) {
		panic(ops.Errorf("dataset.Augment", "needs transforms, got nil"))
	}
	return func(l *Loader) {
		l.transforms = slices.Concat(l.transforms, transforms)
		l.augmented = len(l.transforms) > 0
	}
}

// A resizer is a Transform that changes the size of images, which validation must then do too.
type resizer interface {
	centred(inputs, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor)
}

// imageSizes returns the sizes of a batch of images.
func imageSizes(op string, images *ops.Tensor) (n, height, width int) {
	if images.Rank() != 4 || !images.DType().IsFloat() {
		panic(ops.Errorf(op, "needs images of floats (N, C, H, W), got %v of shape %v", images.DType(), images.Shape()))
	}
	return images.Dim(0), images.Dim(2), images.Dim(3)
}

// moveBoth applies move to images, and to labels that have a value for each of their pixels, such as masks.
func moveBoth(images, labels *ops.Tensor, move func(*ops.Tensor) *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	switch {
	case labels == nil || labels.Rank() < 3 || labels.Rank() > 4 || !slices.Equal(labels.Shape()[labels.Rank()-2:], images.Shape()[2:]):
	case labels.Rank() == 3:
		labels = move(labels.Unsqueeze(1)).Squeeze(1)
	default:
		labels = move(labels)
	}
	return move(images), labels
}

// uniform draws a value in [lo, hi) for each of n images, as (n, 1, 1, 1).
func uniform(n int, lo, hi float64) *ops.Tensor {
	return ops.Rand(n, 1, 1, 1).Scale(hi - lo).AddScalar(lo)
}

type flip struct{ axis int }

// Flip mirrors half of the images from left to right. Like the crops, it also moves labels that have the
// images' height and width, such as masks.
func Flip() Transform { return flip{3} }

// FlipVertical turns half of the images upside down.
func FlipVertical() Transform { return flip{2} }

func (f flip) Apply(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	n, _, _ := imageSizes("dataset.Flip", images)
	chosen := uniform(n, 0, 1).Lt(ops.Scalar(0.5))
	return moveBoth(images, labels, func(x *ops.Tensor) *ops.Tensor { return ops.Where(chosen, x.Flip(f.axis), x) })
}

type jitter struct{ brightness, contrast, saturation float64 }

// Jitter multiplies each image's brightness, contrast and saturation by a random factor that is within
// the given distance of 1, such as 0.2.
func Jitter(brightness, contrast, saturation float64) Transform {
	if !(min(brightness, contrast, saturation) >= 0 && max(brightness, contrast, saturation) <= 1) {
		panic(ops.Errorf("dataset.Jitter", "needs amounts from 0 to 1, got %v, %v and %v", brightness, contrast, saturation))
	}
	return jitter{brightness, contrast, saturation}
}

func (j jitter) Apply(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	n, _, _ := imageSizes("dataset.Jitter", images)
	stretch := func(x, from *ops.Tensor, amount float64) *ops.Tensor {
		return x.Sub(from).Mul(uniform(n, 1-amount, 1+amount)).Add(from).Clamp(-1, 1)
	}
	x := stretch(images, ops.Scalar(-1), j.brightness)
	x = stretch(x, grey(x).Mean(1, 2, 3).Reshape(n, 1, 1, 1), j.contrast)
	return stretch(x, grey(x), j.saturation).To(images.DType()), labels
}

func grey(images *ops.Tensor) *ops.Tensor {
	if images.Dim(1) == 3 {
		return images.Mul(ops.New([]float32{0.299, 0.587, 0.114}, 3, 1, 1)).Sum(1).Unsqueeze(1)
	}
	return images.Mean(1).Unsqueeze(1)
}

type erase struct{ size int }

// Erase paints a grey square of size by size on each image, at a random place (Cutout).
func Erase(size int) Transform {
	if size < 1 {
		panic(ops.Errorf("dataset.Erase", "needs a size of at least 1, got %d", size))
	}
	return erase{size}
}

func (e erase) Apply(images, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	n, height, width := imageSizes("dataset.Erase", images)
	covered := func(length int) *ops.Tensor {
		offset := ops.Arange(length).Sub(ops.RandInt(0, max(length-e.size, 0)+1, n, 1, 1, 1))
		return within(offset, e.size)
	}
	return ops.Where(covered(height).Transpose(2, 3).And(covered(width)), ops.Scalar(0).To(images.DType()), images), labels
}

// within reports which of places are in [0, length).
func within(places *ops.Tensor, length int) *ops.Tensor {
	return places.Ge(ops.Scalar(0)).And(places.Lt(ops.Scalar(float64(length))))
}
