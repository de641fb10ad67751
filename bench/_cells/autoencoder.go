// %% The built-in autoencoder, as a user writes it. Its step is shorter than a run of Go's collector.
%load timing.go
ops.SetPrecision(ops.BF16)
convs := []*nn.Conv2D{nn.NewConv2D(3, 256, 3), nn.NewConv2D(256, 128, 3), nn.NewConv2D(128, 128, 3), nn.NewConv2D(128, 256, 3), nn.NewConv2D(256, 3, 3)}
x := ops.Rand(64, 3, 32, 32).ChannelsLast()
timeSteps("autoencoder-cell", convs, func() *ops.Tensor {
	h := x
	for _, conv := range convs[:2] {
		h = ops.MaxPool2D(ops.ReLU(conv.Forward(h)), 2)
	}
	for _, conv := range convs[2:4] {
		h = ops.Upsample(ops.ReLU(conv.Forward(h)), 2)
	}
	return ops.MSE(convs[4].Forward(h), x)
})
