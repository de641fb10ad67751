package diffusion

import "kiln/ops"

// Prediction is what a model's output stands for.
type Prediction int

// What a model can predict. V is the velocity: α·noise - σ·x0 (Salimans and Ho,
// 2022), or in a rectified flow, noise - x0. Clean is x0 itself. Preconditioned
// is the output F of EDM's network.
const (
	Noise Prediction = iota
	V
	Clean
	Preconditioned
)

// String names the prediction.
func (p Prediction) String() string {
	return map[Prediction]string{Noise: "noise", V: "v", Clean: "the clean image", Preconditioned: "the preconditioned image"}[p]
}

// A target is what the model should output at some level: ofImage·x0 + ofNoise·noise.
type target struct {
	level
	ofImage, ofNoise float64
}

func (s *Schedule) targetAt(at level) target {
	switch {
	case s.prediction == Noise:
		return target{at, 0, 1}
	case s.prediction == Clean:
		return target{at, 1, 0}
	case s.family == flow:
		return target{at, -1, 1}
	}
	ofImage, ofNoise := s.velocityFactors()
	return target{at, ofImage * at.sigma, ofNoise * at.alpha}
}

// velocityFactors returns what multiplies σ·x0 and α·noise in the target of a
// diffusion's V, or of Preconditioned, which is its negative.
func (s *Schedule) velocityFactors() (ofImage, ofNoise float64) {
	ofImage, ofNoise = -1/s.dataDeviation(), s.dataDeviation()
	if s.prediction == Preconditioned {
		return -ofImage, -ofNoise
	}
	return ofImage, ofNoise
}

// The model's input and its output are two linear equations in x0 and the noise.
// image and noise solve them by Cramer's rule, with this determinant.
func (t target) determinant() float64 { return t.alpha*t.ofNoise - t.sigma*t.ofImage }

// image returns the clean images that the model sees in x.
func (t target) image(x, output *ops.Tensor) *ops.Tensor {
	if t.ofNoise == 0 {
		return output.Scale(1 / t.ofImage)
	}
	return combine(t.ofNoise, x, -t.sigma, output).Scale(1 / t.determinant())
}

// noise returns the noise that the model sees in x, which is none if a model
// that predicts the clean image is given a clean one.
func (t target) noise(x, output *ops.Tensor) *ops.Tensor {
	if t.determinant() == 0 {
		return ops.ZerosLike(x)
	}
	return combine(t.alpha, output, -t.ofImage, x).Scale(1 / t.determinant())
}

// requireInformative refuses to predict noise from pure noise, which says nothing of the image.
func (s *Schedule) requireInformative(op string) {
	if s.prediction == Noise && s.alphaBar[s.Steps()-1] == 0 {
		panic(ops.Errorf(op, "a schedule with zero terminal SNR cannot predict noise, since its last timestep "+
			"is the noise itself; predict v, with schedule.Predicting(diffusion.V)"))
	}
}
