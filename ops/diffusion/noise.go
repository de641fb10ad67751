package diffusion

import (
	"slices"

	"kiln/ops"
)

// SeededNoise returns standard normal noise (len(seeds), shape...), in which each
// image depends on its own seed alone. The random stream is left as it was. A
// sampler that adds fresh noise also needs the option Seeds.
func SeededNoise(seeds []int, shape ...int) *ops.Tensor {
	if len(seeds) == 0 {
		panic(ops.Errorf("diffusion.SeededNoise", "needs at least one seed"))
	}
	return seededNoise(seeds, 0, shape)
}

// Seeds draws the fresh noise of each image from a seed of its own. With
// SeededNoise to start from, a picture then does not depend on its batch.
func Seeds(seeds ...int) Option {
	if seeds = slices.Clone(seeds); len(seeds) == 0 {
		panic(ops.Errorf("diffusion.Seeds", "needs a seed for each image, got none"))
	}
	return func(s *settings) { s.seeds = seeds }
}

// seededNoise returns the draw-th noise of each seed.
func seededNoise(seeds []int, draw int, shape []int) *ops.Tensor {
	const drawLength = 1 << 36 // in blocks of the random stream, more than any image takes
	images := make([]*ops.Tensor, len(seeds))
	for i, seed := range seeds {
		ops.WithModes(ops.Modes{Seed: uint64(seed), Counter: uint64(draw) * drawLength}, func() { images[i] = ops.Randn(shape...) })
	}
	return ops.Stack(0, images...)
}

// randn is a variable so that tests can give the noise that diffusers was given.
var randn = ops.Randn

// freshNoise returns the noise that the current step adds.
func (s *Sampler) freshNoise() *ops.Tensor {
	if s.seeds == nil {
		return randn(s.x.Shape()...)
	}
	return seededNoise(s.seeds, s.done+1, s.x.Shape()[1:])
}
