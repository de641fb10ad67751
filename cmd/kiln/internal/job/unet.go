package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"kiln/ops"
	"kiln/ops/models"
	"kiln/ops/nn"
	"kiln/ops/train"
)

// UNet trains a diffusion model, by default as unet.cu does.
type UNet struct {
	Diffusion
	Shape models.UNetConfig `json:"-"`
}

func (u *UNet) prepare() (*plan, error) {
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
	return &plan{
		name: "a UNet", stem: "model", config: train.Config{Model: net, Data: data, Loss: u.loss(net, schedule)},
		start: func(t *train.Trainer) { u.adoptMoments(t, file) },
		save: func(r *runner, path string, interrupted bool) error {
			err := u.writeUNetFile(r, path+".bin", net, shape)
			if !interrupted {
				err = errors.Join(err, u.writeSamples(r, path+".png", net, schedule, shape))
			}
			return err
		},
	}, nil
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
	var err error
	if u.Shape.Classes, err = u.classCount(classes, file.Model != nil && file.Model.Class != nil); err != nil {
		return err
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
