// %% unet.cu's UNet, as a user writes it from plain layers.
%load timing.go
ops.SetPrecision(ops.BF16)
batch := 32

// %%
type Stage struct {
	norm1, norm2       *nn.GroupNorm
	conv1, conv2, skip *nn.Conv2D
	emb                *nn.Linear
	attention          *nn.AttentionBlock
}

func newStage(in, out int, attends bool) *Stage {
	s := &Stage{norm1: nn.NewGroupNorm(32, in), conv1: nn.NewConv2D(in, out, 3), emb: nn.NewLinear(256, out),
		norm2: nn.NewGroupNorm(32, out), conv2: nn.NewConv2D(out, out, 3)}
	if in != out {
		s.skip = nn.NewConv2D(in, out, 1)
	}
	if attends {
		s.attention = nn.NewAttentionBlock(out)
	}
	return s
}

func (s *Stage) Forward(x, emb *ops.Tensor) *ops.Tensor {
	h := s.conv1.Forward(ops.SiLU(s.norm1.Forward(x))).Add(s.emb.Forward(emb).Unsqueeze(2).Unsqueeze(3))
	if s.skip != nil {
		x = s.skip.Forward(x)
	}
	if h = s.conv2.Forward(ops.SiLU(s.norm2.Forward(h))).Add(x); s.attention != nil {
		return s.attention.Forward(h)
	}
	return h
}

type UNet struct {
	time          nn.Sequential
	in, out       *nn.Conv2D
	down, mid, up []*Stage
	norm          *nn.GroupNorm
}

func newUNet() *UNet {
	u := &UNet{time: nn.NewSequential(nn.NewLinear(64, 256), nn.NewSiLU(), nn.NewLinear(256, 256), nn.NewSiLU()),
		in: nn.NewConv2D(3, 64, 3), norm: nn.NewGroupNorm(32, 64), out: nn.NewConv2D(64, 3, 3)}
	c, skips := 64, []int{64}
	for i := range 8 {
		u.down, c = append(u.down, newStage(c, 64*(i/2+1), i >= 4)), 64*(i/2+1)
		if skips = append(skips, c); i%2 == 1 && i < 7 {
			skips = append(skips, c)
		}
	}
	u.mid = []*Stage{newStage(c, c, true), newStage(c, c, false)}
	for i := range 12 {
		u.up, c = append(u.up, newStage(c+skips[11-i], 64*(4-i/3), i < 6)), 64*(4-i/3)
	}
	return u
}

func (u *UNet) Forward(x, t *ops.Tensor) *ops.Tensor {
	emb, h := u.time.Forward(ops.TimestepEmbedding(t, 64, 1000)), u.in.Forward(x)
	skips := []*ops.Tensor{h}
	for i, stage := range u.down {
		h = stage.Forward(h, emb)
		if skips = append(skips, h); i%2 == 1 && i < 7 {
			h = ops.AvgPool2D(h, 2)
			skips = append(skips, h)
		}
	}
	for _, stage := range u.mid {
		h = stage.Forward(h, emb)
	}
	for i, stage := range u.up {
		if h = stage.Forward(ops.Concat(1, h, skips[11-i]), emb); i%3 == 2 && i < 11 {
			h = ops.Upsample(h, 2)
		}
	}
	return u.out.Forward(ops.SiLU(u.norm.Forward(h)))
}

net, schedule, x0 := newUNet(), diffusion.Linear(1000), ops.Randn(batch, 3, 64, 64)
timeSteps("unet-cell", net, func() *ops.Tensor { return schedule.Loss(net, x0) })
