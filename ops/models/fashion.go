package models

import (
	_ "embed"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/internal/binfile"
)

// docs/models.md has the command that made it.
//
//go:embed fashion.safetensors
var fashionWeights []byte

// FashionUNet returns a small UNet that kiln trained on Fashion-MNIST, and the
// schedule to sample it with. Its images are (B, 1, 32, 32), and its 10 classes
// are those of dataset.FashionMNIST.
//
//	net, schedule := models.FashionUNet()
//	boots := diffusion.Guided(net, ops.NewInts([]int{9}, 1), 2)
//	plot.Images(diffusion.DDIM(boots, schedule, ops.Randn(8, 1, 32, 32), 20))
func FashionUNet() (*UNet, *diffusion.Schedule) {
	var net *UNet
	f, err := binfile.FromBytes("fashion.safetensors", fashionWeights)
	if err == nil {
		net, err = unetLoader.read(f, nil)
	}
	if err != nil {
		panic(ops.Errorf("models.FashionUNet", "%v", err))
	}
	return net, diffusion.Cosine(1000).Predicting(diffusion.V)
}
