package models

import (
	"path/filepath"
	"testing"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

func TestDiTMatchesPyTorch(t *testing.T) {
	expect.Precision(t, ops.FP32)
	const path = "testdata/dit.safetensors"
	want, net := readWanted(t, path), NewDiT(DiTConfig{Width: 8, Heads: 2, Layers: 2, OutChannels: 5, Classes: 4})
	mismatch, err := nn.LoadPartial(path, net)
	expect.OK(t, err)
	expect.Equal(t, "what the model does not take", mismatch, "the tensors do not match the model: 4 extra (labels, t, x, y)")
	y := net.ForwardLabeled(want.tensors["x"], want.tensors["t"], want.tensors["labels"])
	expect.Close(t, "the output", y, want.tensors["y"], 1e-4)
	want.expectGradients(t, net, y)
	expect.Close(t, "the output with no class", net.Forward(want.tensors["x"], want.tensors["t"]).Select(0, 1), y.Select(0, 1), 1e-6)

	saved := filepath.Join(t.TempDir(), "dit.safetensors")
	expect.OK(t, nn.Save(saved, net))
	loaded, err := LoadDiT(saved)
	expect.OK(t, err)
	expect.Close(t, "the output after loading", loaded.ForwardLabeled(want.tensors["x"], want.tensors["t"], want.tensors["labels"]), y, 0)
	expect.Panic(t, "multiples of its Patch, 2", func() { net.Forward(ops.Zeros(1, 3, 4, 5), ops.Zeros(1)) })
	expect.Panic(t, "heads divide", func() { NewDiT(DiTConfig{Width: 8, Heads: 3}) })
}

// Each class is one image, so a trained model must draw it from any noise.
func TestDiTLearnsByFlowMatchingAndEDM(t *testing.T) {
	expect.Precision(t, ops.FP32)
	images := ops.Randn(2, 1, 4, 4).Sign().Scale(0.5)
	labels := ops.NewInts([]int{0, 1}).Expand(16, 2).Reshape(-1)
	for _, schedule := range []*diffusion.Schedule{diffusion.RectifiedFlow().LogitNormal(0, 1), diffusion.EDM(0.5)} {
		net := NewDiT(DiTConfig{Channels: 1, Width: 32, Layers: 1, Classes: 2})
		expect.Equal(t, "the first output", net.Forward(images, ops.Zeros(1)).Abs().Max().Item(), "0")
		model, optimizer := diffusion.Guided(net, labels, 1), optim.NewAdamW(nn.Params(net), 1e-2)
		x0 := ops.IndexSelect(images, 0, labels)
		for range 300 {
			schedule.Loss(model, x0).Backward()
			optimizer.Step()
			optimizer.ZeroGrad()
		}
		if miss := ops.MSE(diffusion.Heun(model, schedule, ops.RandnLike(x0), 10), x0).Item(); !(miss < 0.02) {
			t.Errorf("on the %v, samples miss their image by a mean square of %.3f, where 0.25 is chance", schedule, miss)
		}
	}
}
