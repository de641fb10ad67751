package ops

import "math"

// TimestepEmbedding turns timesteps t, of shape (B), integers or fractions, into
// features of shape (B, dim): cosines and then sines, at frequencies that fall from
// 1 towards 1/maxPeriod. An odd dim ends with a zero.
func TimestepEmbedding(t *Tensor, dim int, maxPeriod float64) *Tensor {
	c := begin("TimestepEmbedding", t)
	defer c.end()
	if t.rank() != 1 || dim < 2 || maxPeriod <= 0 || math.IsNaN(maxPeriod) {
		c.failf("needs timesteps of shape (B), at least 2 features and a positive period, got %v, %d and %g", t.shape, dim, maxPeriod)
	}
	half := dim / 2
	frequencies := generate(c, Float32, half, func(i int) float32 {
		return float32(math.Pow(maxPeriod, -float64(i)/float64(half)))
	})
	angles := c.inner(t).Unsqueeze(1).Mul(frequencies)
	features := Concat(1, angles.Cos(), angles.Sin())
	if dim%2 == 1 {
		features = Pad(features, 0, 0, 1)
	}
	return c.result(features)
}
