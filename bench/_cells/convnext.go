// %% ConvNeXt-T, as a user writes it: depthwise convolutions, and a norm and an MLP over channels.
%load timing.go
ops.SetPrecision(ops.BF16)
batch := 64

// %%
type ChannelNorm struct{ norm *nn.LayerNorm }

func (n *ChannelNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return n.norm.Forward(x.Permute(0, 2, 3, 1)).Permute(0, 3, 1, 2)
}

type Block struct {
	conv     *nn.Conv2D
	norm     *nn.LayerNorm
	up, down *nn.Linear
	gain     *ops.Tensor
}

func (b *Block) Forward(x *ops.Tensor) *ops.Tensor {
	h := b.norm.Forward(b.conv.Forward(x).Permute(0, 2, 3, 1))
	return x.Add(b.down.Forward(ops.GELU(b.up.Forward(h))).Mul(b.gain).Permute(0, 3, 1, 2))
}

layers := []nn.Layer{nn.NewConv2D(3, 96, 4, nn.Stride(4), nn.Padding(0)), &ChannelNorm{nn.NewLayerNorm(96)}}
for stage, depth := range []int{3, 3, 9, 3} {
	c := 96 << stage
	if stage > 0 {
		layers = append(layers, &ChannelNorm{nn.NewLayerNorm(c / 2)}, nn.NewConv2D(c/2, c, 2, nn.Stride(2), nn.Padding(0)))
	}
	for range depth {
		layers = append(layers, &Block{nn.NewConv2D(c, c, 7, nn.Groups(c)), nn.NewLayerNorm(c),
			nn.NewLinear(c, 4*c), nn.NewLinear(4*c, c), ops.Full(0.1, c).RequireGrad()})
	}
}
pool := nn.NewFunc("pool", func(x *ops.Tensor) *ops.Tensor { return x.Mean(2, 3) })
net := nn.NewSequential(append(layers, pool, nn.NewLinear(768, 1000))...)

x, y := ops.Randn(batch, 3, 224, 224), ops.RandInt(0, 1000, batch)
timeSteps("convnext", net, func() *ops.Tensor { return ops.CrossEntropy(net.Forward(x), y) })
