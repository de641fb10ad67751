package dataset

import (
	"bytes"
	_ "embed"
	"image/jpeg"

	"github.com/disintegration/imaging"

	"kiln/ops"
)

//go:embed embedded/cat.jpg
var catJPEG []byte

// Cat returns a photo of a tabby cat to try image models on, (3, 300, 451) in [-1, 1].
// It is built into kiln. Stefan van der Walt took it, and gave it to the public domain (CC0).
func Cat() *ops.Tensor {
	photo := imaging.Clone(must(jpeg.Decode(bytes.NewReader(catJPEG))))
	values := make([]float32, len(photo.Pix))
	for i, level := range photo.Pix {
		values[i] = float32(level)/127.5 - 1
	}
	return ops.New(values, photo.Rect.Dy(), photo.Rect.Dx(), 4).Slice(2, 0, 3).Permute(2, 0, 1).Contiguous()
}
