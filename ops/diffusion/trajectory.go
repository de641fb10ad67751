package diffusion

import (
	"fmt"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// A Trajectory is the way from noise to images. Entry i is step i: the model saw
// Noisy[i] at Timesteps[i], and took the clean images to be Predicted[i]. The
// last of Predicted is the result.
type Trajectory struct {
	Timesteps        []float64
	Noisy, Predicted []*ops.Tensor
	// Codec is that of the option Latent, or nil. With one, the entries are latents.
	Codec Codec
}

// Decode returns the images that an entry of Noisy or Predicted stands for.
func (t Trajectory) Decode(entry *ops.Tensor) *ops.Tensor { return decode(t.Codec, entry) }

func decode(codec Codec, x *ops.Tensor) (images *ops.Tensor) {
	if codec == nil {
		return x.Detach()
	}
	layer.Infer(func() { images = codec.ToImages(x) })
	return images
}

// String describes the trajectory.
func (t Trajectory) String() string {
	if len(t.Timesteps) == 0 {
		return "empty trajectory"
	}
	return fmt.Sprintf("trajectory of %v: %d steps, from timestep %.4g to %.4g",
		t.Noisy[0].Shape(), len(t.Timesteps), t.Timesteps[0], slices.Min(t.Timesteps))
}
