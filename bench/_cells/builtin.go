// %% The built-in UNet's step as the tour writes it.
%load timing.go
ops.SetPrecision(ops.BF16)
net, schedule, x0 := models.NewUNet(models.UNetConfig{}), diffusion.Linear(1000), ops.Randn(32, 3, 64, 64)
timeSteps("unet-builtin", net, func() *ops.Tensor {
	t, noise := schedule.RandomSteps(32), ops.RandnLike(x0)
	return ops.MSE(net.Forward(schedule.AddNoise(x0, t, noise), t), noise)
})
