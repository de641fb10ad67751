package ops_test

import (
	"math"
	"slices"
	"testing"

	"kiln/ops"
)

func TestTheStreamIsPhiloxOnEveryDevice(t *testing.T) {
	// The first block of Philox4x32-10 with a zero key and counter, from the Random123 paper's test vectors.
	ops.Seed(0)
	if got, want := ops.RandInt(0, 1<<32, 4).Ints(), []int{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	ops.Seed(0)
	radius, angle := math.Sqrt(-2*math.Log(1-float64(0x6627e8)/(1<<24))), 2*math.Pi*float64(0xe169c5)/(1<<24)
	checkValues(t, ops.Randn(2), float32(radius*math.Cos(angle)), float32(radius*math.Sin(angle)))
}

func TestModesRestoreTheStream(t *testing.T) {
	ops.Seed(3)
	ops.Rand(5)
	saved := ops.CurrentModes()
	first, second := ops.Randn(3).Floats(), ops.Randn(3).Floats()
	ops.SetModes(saved)
	checkValues(t, ops.Randn(3), first...)
	if slices.Equal(first, second) {
		t.Error("two draws were equal")
	}
}

func TestDistributions(t *testing.T) {
	ops.Seed(1)
	const n = 100_001
	weights := ops.New([]float32{1, 0, 3, 0}, 1, 4)
	for name, c := range map[string]struct {
		draws     tensor
		mean, std float64
	}{
		"Rand":                 {ops.Rand(n), 0.5, math.Sqrt(1.0 / 12)},
		"Randn":                {ops.Randn(n), 0, 1},
		"RandLike":             {ops.RandLike(ops.Arange(n)), 0.5, math.Sqrt(1.0 / 12)},
		"RandnLike":            {ops.RandnLike(ops.Arange(n)), 0, 1},
		"RandInt":              {ops.RandInt(-2, 4, n), 0.5, math.Sqrt(35.0 / 12)},
		"Dropout":              {ops.Dropout(ops.Ones(n), 0.2), 1, 0.5},
		"Multinomial":          {ops.Multinomial(weights, n, true), 1.5, math.Sqrt(0.75)},
		"Multinomial/distinct": {ops.Multinomial(weights.Expand(n/10, 4), 2, false).Select(1, 1), 0.5, math.Sqrt(0.75)},
	} {
		s, bound := c.draws.Stats(), 4*c.std/math.Sqrt(float64(c.draws.Len()))
		if !within(s.Mean, c.mean, bound) || !within(s.Std, c.std, bound) {
			t.Errorf("%s has mean %g and deviation %g, want %g and %g", name, s.Mean, s.Std, c.mean, c.std)
		}
	}
}

func TestDropoutUsesOneMaskBothWays(t *testing.T) {
	x := ops.Ones(50).RequireGrad()
	y := ops.Dropout(x, 0.5)
	y.Sum().Backward()
	checkValues(t, x.Grad(), y.Floats()...)
	ops.Eval(func() { checkValues(t, ops.Dropout(x, 0.5).Sum(), 50) })
}
