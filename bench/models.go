package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/models"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

// A workload is a model with its data. forward returns a loss, or where there
// is no model to train an output.
type workload struct {
	trained any
	forward func() *ops.Tensor
}

var workloads = map[string]func() workload{
	"unet":        func() workload { return diffusionLoss(32, 3, 64, 64) },
	"unet-small":  func() workload { return diffusionLoss(8, 1, 32, 32) },
	"sample":      denoise,
	"gpt2":        func() workload { return languageLoss(16, 1024) },
	"gpt2-small":  func() workload { return languageLoss(4, 64) },
	"autoencoder": reconstructionLoss,
}

func diffusionLoss(batch, channels, size, width int) workload {
	net, schedule := models.NewUNet(models.UNetConfig{Channels: channels, Width: width}), diffusion.Linear(1000)
	x0 := ops.Randn(batch, channels, size, size).ChannelsLast()
	return workload{net, func() *ops.Tensor { return schedule.Loss(net, x0) }}
}

func denoise() workload {
	net := models.NewUNet(models.UNetConfig{})
	nn.Freeze(net)
	x, t := ops.Randn(16, 3, 64, 64).ChannelsLast(), ops.Full(500, 16)
	return workload{nil, func() *ops.Tensor { return net.Forward(x, t) }}
}

func languageLoss(batch, length int) workload {
	net := models.NewGPT2(models.GPT2Config{})
	x, y := ops.RandInt(0, net.Config.Vocab, batch, length), ops.RandInt(0, net.Config.Vocab, batch, length)
	return workload{net, func() *ops.Tensor { return net.Loss(x, y) }}
}

func reconstructionLoss() workload {
	net, x := models.NewAutoencoder(models.AutoencoderConfig{}), ops.Rand(64, 3, 32, 32).ChannelsLast()
	return workload{net, func() *ops.Tensor { return ops.MSE(net.Forward(x), x) }}
}

type modelCase struct {
	name      string
	build     func() workload
	precision ops.Precision
	graph     bool
}

type modelResult struct {
	Case      string  `json:"case"`
	FirstStep float64 `json:"first_step_s"`
	MS        float64 `json:"ms"`
	PeakGiB   float64 `json:"peak_gib,omitempty"`
}

// start builds the workload from a fixed seed. Each call of step leaves its result in last.
func (c modelCase) start(precision ops.Precision, last **ops.Tensor) (step func()) {
	ops.Seed(1)
	ops.SetPrecision(precision)
	w := c.build()
	var optimizer *optim.AdamW
	if w.trained != nil {
		optimizer = optim.NewAdamW(nn.Params(w.trained), 1e-4, optim.WeightDecay(0))
	}
	return func() {
		ops.Discard(*last)
		if *last = w.forward(); optimizer != nil {
			(*last).Backward()
			optimizer.Step()
			optimizer.ZeroGrad()
		}
	}
}

func (c modelCase) run(lines *json.Encoder) error {
	ops.EmptyCache()
	var last *ops.Tensor
	step := c.start(c.precision, &last)
	if c.graph {
		step = captured(step)
	}
	ops.Synchronize()
	begun := time.Now()
	step()
	ops.Synchronize()
	result := modelResult{Case: c.name, FirstStep: rounded(time.Since(begun).Seconds(), 2)}

	for range warmUpRuns - 1 {
		step()
	}
	if err := c.check(last); err != nil {
		return err
	}
	ops.ResetPeakMemory()
	if onGPU() {
		result.MS = rounded(medianMS(step, 10), 3)
		result.PeakGiB = rounded(float64(ops.Memory().Peak)/(1<<30), 2)
	} else {
		result.MS = rounded(medianMS(step, 1), 3)
	}
	if size := last.Norm().Item(); math.IsNaN(size) || math.IsInf(size, 0) {
		return fmt.Errorf("the last result is %v", size)
	}
	return lines.Encode(result)
}

// check compares got, the result of the last warm-up step, with that of unfused
// float32 steps. Two updates lie behind it, so it checks the gradients too.
func (c modelCase) check(got *ops.Tensor) error {
	defer ops.SetModes(ops.CurrentModes())
	defer unfused()()
	var want *ops.Tensor
	step := c.start(ops.FP32, &want)
	for range warmUpRuns {
		step()
	}
	tolerance := map[ops.Precision]float64{ops.FP32: 1e-4, ops.TF32: 1e-2, ops.BF16: 5e-2}[c.precision]
	return agree("the result", got, want, tolerance)
}
