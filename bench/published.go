package bench

import (
	"kiln/ops"
	"kiln/ops/models"
	"kiln/ops/nn"
)

// These are published models at full size, with random weights. peer/published.py has diffusers' own.
func init() {
	workloads["sd15"] = stableDiffusionStep
	workloads["vae"] = decodeLatents
	workloads["ddpm"] = cifarLoss
}

// stableDiffusionStep is Stable Diffusion 1.5's UNet in one guided step of one 512×512 image.
func stableDiffusionStep() workload {
	net := models.NewUNet2D(models.UNet2DConfig{
		Channels: 4, Widths: []int{320, 640, 1280, 1280}, Heads: []int{8}, TextWidth: 768,
		DownAttention: []int{0, 1, 2}, UpAttention: []int{0, 1, 2},
	})
	nn.Freeze(net)
	x, t, text := ops.Randn(2, 4, 64, 64), ops.Full(500, 2), ops.Randn(2, 77, 768)
	return workload{nil, func() *ops.Tensor { return net.ForwardText(x, t, text) }}
}

// decodeLatents is Stable Diffusion's VAE decoding one 512×512 image.
func decodeLatents() workload {
	vae, z := models.NewVAE(models.VAEConfig{}), ops.Randn(1, 4, 64, 64)
	nn.Freeze(vae)
	return workload{nil, func() *ops.Tensor { return vae.Decode(z) }}
}

// cifarLoss is a training step of the CIFAR-10 DDPM on 128 images.
func cifarLoss() workload {
	net := models.NewUNet2D(models.UNet2DConfig{
		DownAttention: []int{1}, UpAttention: []int{1}, Eps: 1e-6, PadAfter: true, SinesFirst: true, FrequencyShift: 1,
	})
	x, t := ops.Randn(128, 3, 32, 32), ops.RandInt(0, 1000, 128)
	return workload{net, func() *ops.Tensor { return ops.MSE(net.Forward(x, t), x) }}
}
