package diffusion

import (
	"fmt"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// RandomSteps returns n integer timesteps, drawn uniformly.
func (s *Schedule) RandomSteps(n int) *ops.Tensor { return ops.RandInt(0, s.Steps(), n) }

// AddNoise returns the images x0 (B, ...) at the timesteps t, which are (B) or
// one for all: √ᾱₜ·x0 + √(1-ᾱₜ)·noise. Fractional timesteps interpolate ᾱ.
func (s *Schedule) AddNoise(x0, t, noise *ops.Tensor) *ops.Tensor {
	var tmp layer.Temps
	defer tmp.Discard()
	signal, spread := s.scalesAt("Schedule.AddNoise", x0, t, noise, &tmp)
	return tmp.Keep(x0.Mul(signal)).Add(tmp.Keep(noise.Mul(spread)))
}

// Target returns what the model should predict from AddNoise(x0, t, noise).
func (s *Schedule) Target(x0, t, noise *ops.Tensor) *ops.Tensor {
	const op = "Schedule.Target"
	s.requireInformative(op)
	switch s.prediction {
	case Noise:
		return noise.To(noise.DType())
	case Clean:
		return x0.To(x0.DType())
	}
	var tmp layer.Temps
	defer tmp.Discard()
	signal, spread := s.scalesAt(op, x0, t, noise, &tmp)
	return tmp.Keep(noise.Mul(signal)).Sub(tmp.Keep(x0.Mul(spread)))
}

// Loss returns the model's mean squared error on the clean images x0, each at a
// random timestep with random noise.
func (s *Schedule) Loss(model Model, x0 *ops.Tensor) *ops.Tensor {
	var tmp layer.Temps
	defer tmp.Discard()
	return ops.MSE(s.attempt(model, x0, s.RandomSteps(batchSize("Schedule.Loss", x0)), tmp.Keep(ops.RandnLike(x0)), &tmp))
}

// MinSNRLoss is Loss with each image weighted by MinSNRWeights, which usually
// trains faster. A gamma of 5 is customary.
func (s *Schedule) MinSNRLoss(model Model, x0 *ops.Tensor, gamma float64) *ops.Tensor {
	var tmp layer.Temps
	defer tmp.Discard()
	n := batchSize("Schedule.MinSNRLoss", x0)
	t := s.RandomSteps(n)
	output, target := s.attempt(model, x0, t, tmp.Keep(ops.RandnLike(x0)), &tmp)
	squares := tmp.Keep(tmp.Keep(tmp.Keep(output.Sub(target)).Square()).Reshape(n, -1))
	return tmp.Keep(tmp.Keep(squares.Mean(1)).Mul(tmp.Keep(s.MinSNRWeights(t, gamma)))).Mean()
}

// MinSNRWeights returns the loss weight of each timestep in t (Hang et al.,
// 2023): min(SNR, gamma), over SNR for noise and over SNR+1 for v.
func (s *Schedule) MinSNRWeights(t *ops.Tensor, gamma float64) *ops.Tensor {
	const op = "Schedule.MinSNRWeights"
	s.requireInformative(op)
	if !(gamma > 0) {
		panic(ops.Errorf(op, "needs a positive gamma, got %v", gamma))
	}
	var tmp layer.Temps
	defer tmp.Discard()
	squares := tmp.Keep(s.lookUp(t, &tmp).Square())
	snr := tmp.Keep(tmp.Keep(squares.Select(0, 0)).Div(tmp.Keep(squares.Select(0, 1))))
	weights := snr.Clamp(0, gamma)
	switch s.prediction {
	case Noise:
		return tmp.Keep(weights).Div(snr)
	case V:
		return tmp.Keep(weights).Div(tmp.Keep(snr.AddScalar(1)))
	}
	return weights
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
			var tmp layer.Temps
			t := ops.NewInts(slices.Repeat([]int{int(step)}, images), images)
			result.Timesteps = append(result.Timesteps, int(step))
			result.Losses = append(result.Losses, tmp.Keep(ops.MSE(s.attempt(model, x0, t, noise, &tmp))).Item())
			tmp.Discard()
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

// attempt returns the model's output on x0 noised to t, and its target. What
// the model takes or returns is not discarded, since it may keep it.
func (s *Schedule) attempt(model Model, x0, t, noise *ops.Tensor, tmp *layer.Temps) (output, target *ops.Tensor) {
	target = tmp.Keep(s.Target(x0, t, noise))
	return forward(model, s.AddNoise(x0, t, noise), t), target
}

func forward(model Model, x, t *ops.Tensor) *ops.Tensor {
	if model == nil {
		panic(ops.Errorf("diffusion", "needs a model, got nil"))
	}
	output := model.Forward(x, t)
	if output == nil {
		panic(ops.Errorf("diffusion", "the model returned nil"))
	}
	if !slices.Equal(output.Shape(), x.Shape()) {
		panic(ops.Errorf("diffusion", "the model must return the shape it is given, %v, got %v", x.Shape(), output.Shape()))
	}
	return output
}

// lookUp returns (2, len(t)): √ᾱ and √(1-ᾱ). A timestep out of range is a bad index.
func (s *Schedule) lookUp(t *ops.Tensor, tmp *layer.Temps) *ops.Tensor {
	t = tmp.Keep(t.Reshape(-1))
	if t.DType() == ops.Int64 {
		return tmp.Keep(ops.IndexSelect(s.scales, 1, t))
	}
	t = t.To(ops.Float32)
	variances := func(whole *ops.Tensor) *ops.Tensor { return ops.IndexSelect(s.scales, 1, whole.To(ops.Int64)).Square() }
	floor := t.Floor()
	below, above := variances(floor), variances(t.Ceil())
	return below.Add(above.Sub(below).Mul(t.Sub(floor))).Sqrt()
}

// scalesAt returns √ᾱₜ and √(1-ᾱₜ), shaped to broadcast over x0.
func (s *Schedule) scalesAt(op string, x0, t, noise *ops.Tensor, tmp *layer.Temps) (signal, spread *ops.Tensor) {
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
	shape := append([]int{2, t.Len()}, slices.Repeat([]int{1}, x0.Rank()-1)...)
	both := tmp.Keep(s.lookUp(t, tmp).Reshape(shape...))
	return tmp.Keep(both.Select(0, 0)), tmp.Keep(both.Select(0, 1))
}

func batchSize(op string, x *ops.Tensor) int {
	if x == nil || x.Rank() == 0 {
		panic(ops.Errorf(op, "needs a batch (B, ...), got %v", x))
	}
	return x.Dim(0)
}

// requireInformative refuses to predict noise from pure noise, which says nothing of the image.
func (s *Schedule) requireInformative(op string) {
	if s.prediction == Noise && s.alphaBar[s.Steps()-1] == 0 {
		panic(ops.Errorf(op, "a schedule with zero terminal SNR cannot predict noise, since its last timestep "+
			"is the noise itself; predict v, with schedule.Predicting(diffusion.V)"))
	}
}
