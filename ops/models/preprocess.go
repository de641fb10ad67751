package models

import (
	"cmp"
	"math"
	"slices"

	"kiln/ops"
)

// Preprocessing is how an image is prepared for a model: it is resized, cropped at its centre, and normalized.
type Preprocessing struct {
	// Shorter is the size that the shorter side is scaled to, which keeps the proportions.
	Shorter int
	// Resize is the height and width that the image is stretched to otherwise. With neither, it keeps its size.
	Resize [2]int
	// Bicubic chooses that filter over the bilinear one. Both are those of Pillow, which average when they shrink.
	Bicubic bool
	// Crop is the height and width that are kept, or 0 for all.
	Crop [2]int
	// CropToEven rounds a margin of half a pixel to the even number, as torchvision does, and not down.
	CropToEven bool
	// Mean and Std normalize each channel, on a scale from 0 to 1.
	Mean, Std []float64
}

// Apply maps an image (C, H, W) or a batch (B, C, H, W) in [-1, 1], as tensorio.ReadImage
// and datasets give them, to a model's pixels (B, C, H', W'). One channel is taken for grey.
// Gradients do not pass through it.
func (p Preprocessing) Apply(images *ops.Tensor) (pixels *ops.Tensor) {
	p.check(images)
	modes := ops.CurrentModes()
	modes.NoGrad, modes.Precision = true, ops.FP32
	ops.WithModes(modes, func() {
		if pixels = images.To(ops.Float32).AddScalar(1).Scale(127.5); pixels.Rank() == 3 {
			pixels = pixels.Unsqueeze(0)
		}
		// As in Pillow, each of the two passes gives whole levels.
		toLevels := func(t *ops.Tensor) *ops.Tensor { return t.AddScalar(0.5).Floor().Clamp(0, 255) }
		height, width := p.resized(pixels.Dim(2), pixels.Dim(3))
		pixels = toLevels(ops.MatMul(pixels, p.filter(pixels.Dim(3), width, p.Crop[1]).T()))
		pixels = toLevels(ops.MatMul(p.filter(pixels.Dim(2), height, p.Crop[0]), pixels))
		pixels = pixels.Scale(1.0 / 255).Sub(perChannel(p.Mean)).Div(perChannel(p.Std))
	})
	return pixels
}

func (p Preprocessing) check(images *ops.Tensor) {
	const op = "models.Preprocess"
	switch channels := len(p.Mean); {
	case channels == 0:
		panic(ops.Errorf(op, "no preprocessing came with the model; set its field Preprocessing, or give Forward normalized pixels"))
	case len(p.Std) != channels || slices.Contains(p.Std, 0) || min(p.Shorter, p.Resize[0], p.Resize[1], p.Crop[0], p.Crop[1]) < 0:
		panic(ops.Errorf(op, "needs sizes of at least 0, and a Std other than 0 for each Mean, got %+v", p))
	case images.Rank() < 3 || images.Rank() > 4 || images.Len() == 0 || images.Dim(-3) != 1 && images.Dim(-3) != channels:
		panic(ops.Errorf(op, "needs an image (%[1]d, H, W) or a batch (B, %[1]d, H, W), got %v", channels, images.Shape()))
	}
	// A little overshoot is usual after filtering. Much more means levels to 255, or pixels that are already normalized.
	if s := images.Stats(); s.NaNs+s.Infs > 0 || max(-s.Min, s.Max) > 1.5 {
		panic(ops.Errorf(op, "needs finite values in [-1, 1], got some from %.3g to %.3g", s.Min, s.Max))
	}
}

func (p Preprocessing) resized(height, width int) (int, int) {
	if p.Shorter > 0 {
		shorter := min(height, width)
		return p.Shorter * height / shorter, p.Shorter * width / shorter
	}
	return cmp.Or(p.Resize[0], height), cmp.Or(p.Resize[1], width)
}

// maxFilter bounds the elements of the matrix that resizes one side.
const maxFilter = 1 << 28

// filter returns the matrix (kept, from) that resizes a line of from pixels to one of to,
// and keeps its middle. Where more are kept than there are, the rest are black.
func (p Preprocessing) filter(from, to, kept int) *ops.Tensor {
	kernel, radius := func(x float64) float64 { return max(1-x, 0) }, 1.0
	if p.Bicubic {
		kernel, radius = cubic, 2
	}
	kept = cmp.Or(kept, to)
	if kept > maxFilter/from {
		panic(ops.Errorf("models.Preprocess", "cannot resize %d pixels to %d; the product of the two may be %d", from, kept, maxFilter))
	}
	margin := (to - kept) / 2
	if p.CropToEven && to > kept {
		margin = int(math.RoundToEven(float64(to-kept) / 2))
	}
	scale := float64(from) / float64(to)
	spread := max(scale, 1)
	matrix := make([]float32, kept*from)
	for i := max(-margin, 0); i < min(kept, to-margin); i++ {
		row, centre, total := matrix[i*from:][:from], (float64(i+margin)+0.5)*scale, float32(0)
		first, end := max(int(centre-radius*spread+0.5), 0), min(int(centre+radius*spread+0.5), from)
		for j := first; j < end; j++ {
			row[j] = float32(kernel(math.Abs(float64(j)+0.5-centre) / spread))
			total += row[j]
		}
		for j := first; j < end; j++ {
			row[j] /= total
		}
	}
	return ops.New(matrix, kept, from)
}

// cubic is Keys' kernel with a = -1/2, for x of at least 0.
func cubic(x float64) float64 {
	switch {
	case x < 1:
		return (1.5*x-2.5)*x*x + 1
	case x < 2:
		return ((-0.5*x+2.5)*x-4)*x + 2
	}
	return 0
}

func perChannel(values []float64) *ops.Tensor {
	floats := make([]float32, len(values))
	for i, value := range values {
		floats[i] = float32(value)
	}
	return ops.New(floats, len(values), 1, 1)
}
