package optim

import (
	"math"

	"kiln/ops"
)

// A Schedule gives the factor on the learning rate at each step, counted from 0.
// A trainer applies it; a loop calls opt.SetRate(rate * schedule(step)).
type Schedule func(step int) float64

// Warmup rises linearly, to reach 1 at the last of steps, and stays there.
func Warmup(steps int) Schedule {
	if steps < 0 {
		panic(ops.Errorf("optim.Warmup", "needs at least 0 steps, got %d", steps))
	}
	return func(step int) float64 { return min(1, float64(step+1)/float64(steps)) }
}

// Cosine warms up for warmup steps, and then falls along half a cosine from 1
// to floor, which it reaches at step total and keeps.
func Cosine(warmup, total int, floor float64) Schedule {
	if warmup < 0 || total <= warmup || !(floor >= 0 && floor <= 1) {
		panic(ops.Errorf("optim.Cosine", "needs 0 <= warmup < total and a floor from 0 to 1, got %d, %d and %v", warmup, total, floor))
	}
	rise := Warmup(warmup)
	return func(step int) float64 {
		if step < warmup {
			return rise(step)
		}
		done := min(1, float64(step-warmup)/float64(total-warmup))
		return floor + (1-floor)*(1+math.Cos(math.Pi*done))/2
	}
}
