//go:build pretrained

package models

import (
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
)

func TestRealDDPMMatchesDiffusers(t *testing.T) {
	expect.Precision(t, ops.FP32)
	pipeline, want := loadPipeline(t, "hf://google/ddpm-cifar10-32"), expect.Arrays(t, "testdata/diffusers/cifar.safetensors")
	expect.Close(t, "the output", pipeline.UNet.Forward(want["noise"], ops.Full(500, 1)), want["output"], 1e-4)
	expect.Close(t, "the image", pipeline.WithScheduler("ddim").WithSteps(10).WithNoise(want["noise"]).Generate(), want["image"], 1e-4)
}
