package diffusion

import (
	"fmt"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// AddNoise returns the images x0 (B, ...) as the model sees them at the timesteps
// t, which are (B) or one for all: αₜ·x0 + σₜ·noise. Timesteps may be fractions.
func (s *Schedule) AddNoise(x0, t, noise *ops.Tensor) *ops.Tensor {
	alpha, sigma := s.scalesAt("Schedule.AddNoise", x0, t, noise)
	return x0.Mul(alpha).Add(noise.Mul(sigma))
}

// Target returns what the model should predict from AddNoise(x0, t, noise).
func (s *Schedule) Target(x0, t, noise *ops.Tensor) *ops.Tensor {
	const op = "Schedule.Target"
	s.requireInformative(op)
	switch {
	case s.prediction == Noise:
		return noise.To(noise.DType())
	case s.prediction == Clean:
		return x0.To(x0.DType())
	case s.family == flow:
		return noise.Sub(x0)
	}
	alpha, sigma := s.scalesAt(op, x0, t, noise)
	ofImage, ofNoise := s.velocityFactors()
	return noise.Mul(alpha.Scale(ofNoise)).Add(x0.Mul(sigma.Scale(ofImage)))
}

// Loss returns the model's mean squared error on the clean images x0, each at a
// random timestep with random noise. For a flow that is the flow-matching loss,
// and for EDM the weighted loss of its paper.
func (s *Schedule) Loss(model Model, x0 *ops.Tensor) *ops.Tensor {
	return ops.MSE(s.outputAndTarget(model, x0, s.RandomSteps(batchSize("Schedule.Loss", x0)), ops.RandnLike(x0)))
}

// MinSNRLoss is Loss with each image weighted by MinSNRWeights, which usually
// trains faster. A gamma of 5 is customary.
func (s *Schedule) MinSNRLoss(model Model, x0 *ops.Tensor, gamma float64) *ops.Tensor {
	n := batchSize("Schedule.MinSNRLoss", x0)
	t := s.RandomSteps(n)
	output, target := s.outputAndTarget(model, x0, t, ops.RandnLike(x0))
	return output.Sub(target).Square().Reshape(n, -1).Mean(1).Mul(s.MinSNRWeights(t, gamma)).Mean()
}

// MinSNRWeights returns the loss weight of each timestep in t (Hang et al., 2023),
// under which an error in the clean image counts min(SNR, gamma) times. On DDPM's
// schedules that is min(SNR, gamma) over SNR for noise, and over SNR+1 for v.
func (s *Schedule) MinSNRWeights(t *ops.Tensor, gamma float64) *ops.Tensor {
	const op = "Schedule.MinSNRWeights"
	s.requireInformative(op)
	if !(gamma > 0) {
		panic(ops.Errorf(op, "needs a positive gamma, got %v", gamma))
	}
	squares := s.lookUp(t).Square()
	snr := squares.Select(0, 0).Div(squares.Select(0, 1))
	weights := snr.Clamp(0, gamma)
	switch s.prediction {
	case Noise:
		return weights.Div(snr)
	case Clean:
		return weights
	}
	return weights.Mul(squares.Select(0, 1)).Scale(s.dataDeviation() * s.dataDeviation())
}

// TimestepLosses is a model's loss at several timesteps.
type TimestepLosses struct {
	Timesteps []int
	Losses    []float64
}

// LossByTimestep returns the model's loss on x0 at n evenly spaced timesteps,
// with the same noise at each. It shows where along the schedule a model is weak.
func (s *Schedule) LossByTimestep(model Model, x0 *ops.Tensor, n int) TimestepLosses {
	const op = "Schedule.LossByTimestep"
	s.requireStepCount(op, n)
	images, noise := batchSize(op, x0), ops.RandnLike(x0)
	var result TimestepLosses
	layer.Infer(func() {
		for _, step := range slices.Backward(linspace(s.Steps(), n)) {
			interrupt.Poll()
			t := ops.Full(step, images)
			if s.family == discrete {
				t = t.To(ops.Int64)
			}
			result.Timesteps = append(result.Timesteps, int(step))
			result.Losses = append(result.Losses, ops.MSE(s.outputAndTarget(model, x0, t, noise)).Item())
		}
	})
	return result
}

// String lists the losses.
func (l TimestepLosses) String() string {
	rows := [][]string{{"timestep", "loss"}}
	for i, t := range l.Timesteps {
		rows = append(rows, []string{fmt.Sprint(t), fmt.Sprintf("%.5f", l.Losses[i])})
	}
	return table.Format(0, rows)
}

// outputAndTarget returns the model's output on x0 noised to t, and what it should have been.
func (s *Schedule) outputAndTarget(model Model, x0, t, noise *ops.Tensor) (output, target *ops.Tensor) {
	target = s.Target(x0, t, noise) // first, since the model may change t in place
	return forward(model, s.AddNoise(x0, t, noise), t), target
}

// lookUp returns (2, len(t)): α and σ. A timestep out of range is a bad index.
func (s *Schedule) lookUp(t *ops.Tensor) *ops.Tensor {
	if t = t.Reshape(-1); t.DType() == ops.Int64 {
		return ops.IndexSelect(s.scales, 1, t)
	}
	t = t.To(ops.Float32)
	floor := t.Floor()
	below, above := ops.IndexSelect(s.scales, 1, floor.To(ops.Int64)), ops.IndexSelect(s.scales, 1, t.Ceil().To(ops.Int64))
	share := t.Sub(floor)
	between := func(a, b *ops.Tensor) *ops.Tensor { return a.Add(b.Sub(a).Mul(share)) }
	if s.family != discrete { // a flow's scales are linear, and EDM's timesteps are close enough to treat them so
		return between(below, above)
	}
	// As levelAt does: the logarithms where they are finite, and otherwise ᾱ.
	squares := between(below.Log(), above.Log()).Scale(2).Exp()
	finite := ops.Minimum(below, above).Min(0).Gt(ops.Scalar(0))
	return ops.Where(finite, squares.Div(squares.Sum(0)), between(below.Square(), above.Square())).Sqrt()
}

// scalesAt returns αₜ and σₜ, shaped to broadcast over x0.
func (s *Schedule) scalesAt(op string, x0, t, noise *ops.Tensor) (alpha, sigma *ops.Tensor) {
	n := batchSize(op, x0)
	if t == nil || noise == nil {
		panic(ops.Errorf(op, "needs timesteps and noise, got nil"))
	}
	if t.Len() != n && t.Len() != 1 && n != 1 {
		panic(ops.Errorf(op, "needs 1 timestep or %d, one for each of the images %v, got %v", n, x0.Shape(), t.Shape()))
	}
	if noise.Rank() != x0.Rank() || !slices.Equal(noise.Shape()[1:], x0.Shape()[1:]) {
		panic(ops.Errorf(op, "needs noise of the images' shape %v, got %v", x0.Shape(), noise.Shape()))
	}
	both := s.lookUp(t).Reshape(append([]int{2, t.Len()}, slices.Repeat([]int{1}, x0.Rank()-1)...)...)
	return both.Select(0, 0), both.Select(0, 1)
}

func batchSize(op string, x *ops.Tensor) int {
	if x == nil || x.Rank() == 0 {
		panic(ops.Errorf(op, "needs a batch (B, ...), got %v", x))
	}
	return x.Dim(0)
}
