package ops

import (
	"cmp"
	"math"
	"slices"
)

// RotaryOptions are the optional settings of [Rotary].
type RotaryOptions struct {
	// Base sets the frequencies, which fall from 1 towards 1/Base. 0 means 10,000.
	Base float64
	// Width is how many leading features are rotated. 0 means all.
	Width int
	// Frequencies, one for each pair of features, take the place of Base and Width.
	Frequencies *Tensor
	// Interleaved pairs feature 2i with 2i+1, as GPT-J does. Otherwise feature i
	// is paired with i + Width/2, as in Llama.
	Interleaved bool
}

// Rotary gives queries or keys x, of shape (..., T, D), rotary positions: it turns each
// pair of features by its position times the pair's frequency. positions has shape
// (T), or any other that broadcasts to (..., T). Nil means 0 to T-1.
func Rotary(x, positions *Tensor, options ...RotaryOptions) *Tensor {
	var o RotaryOptions
	if len(options) > 0 {
		o = options[0]
	}
	c := beginWith("Rotary", []*Tensor{x}, positions, o.Frequencies)
	defer c.end()
	option(c, options)
	c.needFloat("the input", x)
	if x.rank() < 2 {
		c.failf("needs shape (..., T, D), got %v", x.shape)
	}
	lead, features := x.shape[:x.rank()-1], x.Dim(-1)
	if positions == nil {
		positions = c.arange(x.Dim(-2))
	}
	if !broadcastsTo(positions.shape, lead) {
		c.failf("the positions' shape %v does not broadcast to %v, which is the input's without its last axis", positions.shape, lead)
	}
	angles := c.inner(positions).To(Float32).Unsqueeze(-1).Mul(c.rotaryFrequencies(o, features))
	cos, sin, pairs := angles.Cos(), angles.Sin(), angles.Dim(-1)

	// The two members of each pair lie along an axis of their own.
	shape, axis := slices.Concat(lead, []int{2, pairs}), -2
	if o.Interleaved {
		shape, axis = slices.Concat(lead, []int{pairs, 2}), -1
	}
	all := c.inner(x)
	paired := all.Slice(-1, 0, 2*pairs).Reshape(shape...)
	a, b := paired.Select(axis, 0), paired.Select(axis, 1)
	turned := Stack(axis, a.Mul(cos).Sub(b.Mul(sin)), b.Mul(cos).Add(a.Mul(sin)))
	y := turned.To(x.dtype).Reshape(with(x.shape, x.rank()-1, 2*pairs)...)
	if 2*pairs < features {
		y = Concat(-1, y, all.Slice(-1, 2*pairs, features))
	}
	return c.result(y)
}

func (c *call) rotaryFrequencies(o RotaryOptions, features int) *Tensor {
	if f := o.Frequencies; f != nil {
		if f.rank() != 1 || 2*f.count() > features {
			c.failf("needs a vector of at most %d frequencies for %d features, got shape %v", features/2, features, f.shape)
		}
		return c.inner(f).To(Float32)
	}
	width, base := cmp.Or(o.Width, features), cmp.Or(o.Base, 10_000)
	if width < 0 || width > features || width%2 != 0 || !(base > 0) {
		c.failf("needs an even Width of at most the %d features and a positive Base, got %d and %g", features, width, base)
	}
	return generate(c, Float32, width/2, func(i int) float32 { return float32(math.Pow(base, -2*float64(i)/float64(width))) })
}
