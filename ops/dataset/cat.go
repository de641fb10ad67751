package dataset

import (
	_ "embed"

	"kiln/ops"
	"kiln/ops/internal/imagefile"
)

//go:embed embedded/cat.jpg
var catJPEG []byte

// Cat returns a photo of a tabby cat to try image models on, (3, 300, 451) in [-1, 1].
// It is built into kiln. Stefan van der Walt took it, and gave it to the public domain (CC0).
func Cat() *ops.Tensor {
	photo := must(imagefile.Decode("cat.jpg", catJPEG, 0))
	return ops.New(photo.Values, 3, photo.Height, photo.Width)
}
