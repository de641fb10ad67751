package diffusion

import (
	"fmt"
	"math"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
)

func TestAFlowIsAStraightLine(t *testing.T) {
	x0, noise, s := start(), start().Cos(), RectifiedFlow()
	for _, time := range []float64{0, 0.0003, 0.3337, 1} {
		steps := ops.Full(1000*time, 2)
		expect.Close(t, "the noised images", s.AddNoise(x0, steps, noise), combine(1-time, x0, time, noise), 1e-6)
		expect.Close(t, "the velocity", s.Target(x0, steps, noise), noise.Sub(x0), 0)
	}
}

func TestAShiftMovesEveryEvenSpacing(t *testing.T) {
	for want, options := range map[string][]Option{"[1000.0 750.0]": nil, "[1000.0 0.0]": {Linspace()}, "[750.0 0.0]": {Leading(0)}} {
		expect.Equal(t, "the timesteps", fmt.Sprintf("%.1f", NewSampler("euler", toy, RectifiedFlow().Shifted(3), start(), 2, options...).Timesteps()), want)
	}
}

// Table 1 of Karras et al. (2022), written out.
func TestEDMsLossIsThePapers(t *testing.T) {
	expect.Precision(t, ops.FP32)
	const data = 0.7
	x0, noise, s := start(), start().Cos(), EDM(data)
	for _, sigma := range []float64{0.01, 0.3, 5, 80} {
		steps := ops.Full(1000*math.Log(sigma/0.002)/math.Log(80/0.002), 2)
		y, total := combine(1, x0, sigma, noise), sigma*sigma+data*data
		denoised := combine(data*data/total, y, sigma*data/math.Sqrt(total), toy(y.Scale(1/math.Sqrt(total)), steps))
		squares := ops.MSE(denoised, x0).Item()
		loss := ops.MSE(s.outputAndTarget(toy, x0, steps, noise)).Item()
		expect.Near(t, fmt.Sprint("the loss at ", sigma), loss, squares*total/(sigma*data*sigma*data), 1e-4)
		expect.Near(t, "its min-SNR weight", loss*s.MinSNRWeights(steps, 5).At(0), squares*min(5, 1/(sigma*sigma)), 1e-3)
	}
}

func TestTrainingTimes(t *testing.T) {
	expect.Precision(t, ops.FP32)
	const n = 40000
	for s, medianRatio := range map[*Schedule]float64{
		RectifiedFlow():                              1,
		RectifiedFlow().Shifted(3):                   3,
		RectifiedFlow().LogitNormal(-1, 2):           math.Exp(-1),
		RectifiedFlow().LogitNormal(0, 1).Shifted(3): 3,
		EDM(0.5):                        math.Exp(-1.2),
		Cosine(200):                     Cosine(200).Sigmas()[99],
		Linear(200).LogitNormal(0.5, 1): math.Exp(0.5),
	} {
		scales := s.lookUp(s.RandomSteps(n))
		logSNR := scales.Select(0, 0).Div(scales.Select(0, 1)).Log().Scale(2)
		expect.Near(t, "the share below the median on the "+s.name, s.TrainingShare(-2*math.Log(medianRatio)), 0.5, 0.01)
		for at := -12.0; at < 12; at += 1.5 {
			if drawn := logSNR.Ge(ops.Scalar(at)).To(ops.Float32).Mean().Item(); math.Abs(drawn-s.TrainingShare(at)) > 0.02 {
				t.Errorf("the %v draws %.3f of its times at a log-SNR of %v or more, and says %.3f", s, drawn, at, s.TrainingShare(at))
			}
		}
	}
	logits := RectifiedFlow().LogitNormal(0, 1).RandomSteps(n)
	expect.Near(t, "the deviation of the logits", logits.Div(logits.Neg().AddScalar(1000)).Log().Stats().Std, 1, 0.02)
}
