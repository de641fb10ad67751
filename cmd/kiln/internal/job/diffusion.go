package job

import (
	"cmp"
	"errors"
	"fmt"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/tensorio"
)

// Diffusion are the options of the models that denoise images.
type Diffusion struct {
	Images
	Classes     bool    `json:"classes"`
	Schedule    string  `json:"schedule"`
	Timesteps   int     `json:"timesteps"`
	Prediction  string  `json:"predict"`
	ZeroSNR     bool    `json:"zero_snr"`
	MinSNR      float64 `json:"min_snr"`
	LogitNormal bool    `json:"logit_normal"`
	Shift       float64 `json:"shift"`
	Samples     int     `json:"samples"`
}

// A denoiser is a network that runs with or without labels. Its NullLabel is its number of classes.
type denoiser interface {
	diffusion.Model
	diffusion.Conditional
}

func (d *Diffusion) schedule() (*diffusion.Schedule, error) {
	const imageDeviation = 0.5
	var schedule *diffusion.Schedule
	discrete := map[string]func(int) *diffusion.Schedule{
		"linear": diffusion.Linear, "scaled-linear": diffusion.ScaledLinear, "cosine": diffusion.Cosine, "sigmoid": diffusion.Sigmoid,
	}[d.Schedule]
	switch {
	case d.Schedule != "flow" && (d.LogitNormal || d.Shift != 0):
		return nil, errors.New("--logit_normal and --shift need --schedule flow")
	case discrete != nil:
		schedule = discrete(d.Timesteps)
	case d.Schedule != "flow" && d.Schedule != "edm":
		return nil, fmt.Errorf("--schedule must be linear, scaled-linear, cosine, sigmoid, flow or edm, not %q", d.Schedule)
	case d.given("timesteps") || d.ZeroSNR:
		return nil, fmt.Errorf("--timesteps and --zero_snr are not for --schedule %s, whose time is continuous", d.Schedule)
	case d.Schedule == "edm":
		schedule = diffusion.EDM(imageDeviation)
	default:
		if schedule = diffusion.RectifiedFlow().Shifted(cmp.Or(d.Shift, 1)); d.LogitNormal {
			schedule = schedule.LogitNormal(0, 1)
		}
	}
	if d.Prediction != "" {
		prediction, ok := map[string]diffusion.Prediction{"noise": diffusion.Noise, "v": diffusion.V, "clean": diffusion.Clean}[d.Prediction]
		if !ok {
			return nil, fmt.Errorf("--predict must be noise, v or clean, not %q", d.Prediction)
		}
		schedule = schedule.Predicting(prediction)
	}
	switch predictsNoise := schedule.Prediction() == diffusion.Noise; {
	case predictsNoise && d.ZeroSNR:
		return nil, errors.New("--zero_snr cannot predict noise: add --predict v")
	case predictsNoise && d.Schedule == "flow":
		return nil, errors.New("--schedule flow cannot predict noise: add --predict v")
	case d.ZeroSNR:
		return schedule.ZeroTerminalSNR(), nil
	}
	return schedule, nil
}

// classCount returns the number of classes to condition on, given how many the data has
// and whether the model that the run starts from is conditioned.
func (d *Diffusion) classCount(inData int, conditioned bool) (int, error) {
	switch {
	case !d.Classes && !conditioned:
		return 0, nil
	case inData == 0:
		return 0, fmt.Errorf("%s has no classes to condition the model on", d.Data)
	}
	return inData, nil
}

func (d *Diffusion) loss(net denoiser, schedule *diffusion.Schedule) func(images, labels *ops.Tensor) *ops.Tensor {
	const unlabeledShare = 0.1
	return func(images, labels *ops.Tensor) *ops.Tensor {
		var model diffusion.Model = net
		if net.NullLabel() > 0 {
			model = diffusion.Guided(net, diffusion.DropLabels(net, labels, unlabeledShare), 1)
		}
		if d.MinSNR != 0 {
			return schedule.MinSNRLoss(model, images, d.MinSNR)
		}
		return schedule.Loss(model, images)
	}
}

// writeSamples draws images of the given shape, if --samples asks for any. They start
// from the same noise at every checkpoint, so that they can be compared.
func (d *Diffusion) writeSamples(r *runner, path string, net denoiser, schedule *diffusion.Schedule, shape []int) (err error) {
	const steps, guidance = 50, 2
	if d.Samples <= 0 {
		return nil
	}
	var model diffusion.Model = net
	if classes := net.NullLabel(); classes > 0 {
		labels := make([]int, d.Samples)
		for i := range labels {
			labels[i] = i % classes
		}
		model = diffusion.Guided(net, ops.NewInts(labels, len(labels)), guidance)
	}
	r.averaged(func() {
		ops.Seed(d.Seed)
		noise := ops.Randn(d.Samples, shape[0], shape[1], shape[2])
		err = tensorio.WriteImage(path, diffusion.DDIM(model, schedule, noise, min(steps, schedule.Steps())))
	})
	return err
}
