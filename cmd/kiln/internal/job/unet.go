package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/models"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
	"kiln/ops/train"
)

// UNet trains a diffusion model, by default as unet.cu does.
type UNet struct {
	Images
	Shape      models.UNetConfig `json:"-"`
	Classes    bool              `json:"classes"`
	Schedule   string            `json:"schedule"`
	Timesteps  int               `json:"timesteps"`
	Prediction string            `json:"predict"`
	ZeroSNR    bool              `json:"zero_snr"`
	MinSNR     float64           `json:"min_snr"`
	Samples    int               `json:"samples"`
}

func (u *UNet) prepare() (*plan, error) {
	const unlabeledShare = 0.1
	schedule, err := u.schedule()
	if err != nil {
		return nil, err
	}
	file, err := u.load()
	if err != nil {
		return nil, err
	}
	u.Batch = cmp.Or(u.Batch, file.Batch, 32)
	data, err := u.open(file.Height)
	if err != nil {
		return nil, err
	}
	shape := data.Set().Shape()
	if err := u.fit(file, shape, len(data.Set().Classes())); err != nil {
		return nil, err
	}
	net := file.Model
	loss := func(images, labels *ops.Tensor) *ops.Tensor {
		var model diffusion.Model = net
		if net.Class != nil {
			model = diffusion.Guided(net, diffusion.DropLabels(net, labels, unlabeledShare), 1)
		}
		if u.MinSNR != 0 {
			return schedule.MinSNRLoss(model, images, u.MinSNR)
		}
		return schedule.Loss(model, images)
	}
	return &plan{
		name: "a UNet", stem: "model", config: train.Config{Model: net, Data: data, Loss: loss},
		start: func(t *train.Trainer) { u.adoptMoments(t, file) },
		save: func(r *runner, path string, interrupted bool) error {
			err := u.writeUNetFile(r, path+".bin", net, shape)
			if u.Samples > 0 && !interrupted {
				r.averaged(func() { err = errors.Join(err, tensorio.WriteImage(path+".png", u.sample(net, schedule, shape))) })
			}
			return err
		},
	}, nil
}

func (u *UNet) schedule() (*diffusion.Schedule, error) {
	build := map[string]func(int) *diffusion.Schedule{
		"linear": diffusion.Linear, "scaled-linear": diffusion.ScaledLinear, "cosine": diffusion.Cosine, "sigmoid": diffusion.Sigmoid,
	}[u.Schedule]
	if build == nil {
		return nil, fmt.Errorf("--schedule must be linear, scaled-linear, cosine or sigmoid, not %q", u.Schedule)
	}
	prediction, ok := map[string]diffusion.Prediction{"noise": diffusion.Noise, "v": diffusion.V, "clean": diffusion.Clean}[u.Prediction]
	if !ok {
		return nil, fmt.Errorf("--predict must be noise, v or clean, not %q", u.Prediction)
	}
	schedule := build(u.Timesteps).Predicting(prediction)
	if !u.ZeroSNR {
		return schedule, nil
	}
	if prediction == diffusion.Noise {
		return nil, errors.New("--zero_snr cannot predict noise: add --predict v")
	}
	return schedule.ZeroTerminalSNR(), nil
}

// load returns the model to start from, if any, with what unet.cu's format holds beside it.
func (u *UNet) load() (*models.UNetFile, error) {
	if u.source() == "" {
		return &models.UNetFile{}, nil
	}
	if file, err := models.ReadUNetFile(u.source()); err == nil {
		return file, nil
	}
	net, err := models.LoadUNet(u.source())
	return &models.UNetFile{Model: net}, err
}

// fit makes a model for images of the given shape, or checks the one that was loaded.
func (u *UNet) fit(file *models.UNetFile, shape []int, classes int) error {
	u.Shape.Channels, u.Shape.OutChannels = shape[0], shape[0]
	if slices.Equal(u.Shape.Attention, []int{-1}) {
		u.Shape.Attention = []int{}
	}
	if u.Classes || file.Model != nil && file.Model.Class != nil {
		if u.Shape.Classes = classes; classes == 0 {
			return fmt.Errorf("%s has no classes to condition the model on", u.Data)
		}
	}
	if file.Model == nil {
		file.Model = models.NewUNet(u.Shape)
		return nil
	}
	return agree(u.source(), u.Shape, file.Model.Config)
}

// adoptMoments carries on AdamW from a checkpoint of unet.cu, which holds no step
// count. That is in its name, or else is taken as long past the bias correction.
func (u *UNet) adoptMoments(t *train.Trainer, file *models.UNetFile) {
	if file.M == nil || ops.Norms(file.V).Sum().Item() == 0 {
		return
	}
	var steps int
	if _, err := fmt.Sscanf(filepath.Base(u.Weights), "model_%d.bin", &steps); err != nil || steps < 1 {
		steps = 100_000
	}
	for i, p := range nn.Params(file.Model) {
		state := t.Optimizer().State(p)
		state["exp_avg"].CopyFrom(file.M[i])
		state["exp_avg_sq"].CopyFrom(file.V[i])
		state["step"].Fill(float64(steps))
	}
	file.M, file.V = nil, nil
}

func (u *UNet) writeUNetFile(r *runner, path string, net *models.UNet, shape []int) error {
	if !net.Config.FitsUNetFile() {
		return nil
	}
	file := &models.UNetFile{Model: net, Batch: u.Batch, Height: shape[1], Width: shape[2]}
	for _, p := range nn.Params(net) {
		state := r.trainer.Optimizer().State(p)
		file.M, file.V = append(file.M, state["exp_avg"]), append(file.V, state["exp_avg_sq"])
	}
	return file.Write(path)
}

// sample starts from the same noise at every checkpoint, so that they can be compared.
func (u *UNet) sample(net *models.UNet, schedule *diffusion.Schedule, shape []int) *ops.Tensor {
	const steps, guidance = 50, 2
	ops.Seed(u.Seed)
	var model diffusion.Model = net
	if net.Class != nil {
		labels := make([]int, u.Samples)
		for i := range labels {
			labels[i] = i % net.Config.Classes
		}
		model = diffusion.Guided(net, ops.NewInts(labels, len(labels)), guidance)
	}
	return diffusion.DDIM(model, schedule, ops.Randn(u.Samples, shape[0], shape[1], shape[2]), min(steps, schedule.Steps()))
}
