package models

import (
	"cmp"
	"fmt"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
	"kiln/ops/nn"
)

// UNetConfig is the shape of a UNet. The zero value is the model of unet.cu,
// with 20,494,211 parameters.
type UNetConfig struct {
	// Channels is the number of the image's channels (3), and OutChannels of the output's (the same).
	Channels, OutChannels int
	// Width is the number of channels at the first level (64).
	Width int
	// Levels is the number of resolutions, each half the last (4).
	Levels int
	// Multipliers gives each level's channels as a multiple of Width (1, 2, 3, ...).
	Multipliers []int
	// Blocks is the number of ResBlocks at each level on the way down (2).
	Blocks int
	// Attention lists the levels, from 0, that have attention. Nil means level 2
	// and deeper, and an empty list none. The middle always has it.
	Attention []int
	// Groups is the number of groups in each norm (32, or the largest divisor of it that divides Width).
	Groups int
	// Classes is the number of classes that the model is conditioned on (none).
	Classes int
	// MaxPeriod is the longest period of the timestep embedding (1000).
	MaxPeriod int
}

func (c UNetConfig) withDefaults() (UNetConfig, error) {
	c.Channels, c.Width, c.Blocks = cmp.Or(c.Channels, 3), cmp.Or(c.Width, 64), cmp.Or(c.Blocks, 2)
	c.OutChannels, c.MaxPeriod = cmp.Or(c.OutChannels, c.Channels), cmp.Or(c.MaxPeriod, 1000)
	c.Levels, c.Groups = cmp.Or(c.Levels, len(c.Multipliers), 4), cmp.Or(c.Groups, min(32, c.Width&-c.Width))
	if !sizesValid(c.Channels, c.OutChannels, c.Width, c.Levels, c.Blocks, c.Groups, c.Classes+1, c.MaxPeriod) ||
		!sizesValid(c.Multipliers...) || c.Levels > maxLevels || c.Blocks > maxLevelLayers {
		return c, fmt.Errorf("needs sizes from 1 to %d, and at most %d levels of %d blocks, got %+v", maxSize, maxLevels, maxLevelLayers, c)
	}
	if c.Width%c.Groups != 0 || c.Width%2 != 0 {
		return c, fmt.Errorf("needs an even Width that %d groups divide, got %d", c.Groups, c.Width)
	}
	c.Multipliers = slices.Clone(c.Multipliers)
	if len(c.Multipliers) == 0 {
		c.Multipliers = count(1, c.Levels+1)
	}
	if len(c.Multipliers) != c.Levels {
		return c, fmt.Errorf("needs a multiplier for each of %d levels, got %v", c.Levels, c.Multipliers)
	}
	if c.Attention = slices.Clone(c.Attention); c.Attention == nil {
		c.Attention = count(2, c.Levels)
	}
	if slices.ContainsFunc(c.Attention, func(level int) bool { return level < 0 || level >= c.Levels }) {
		return c, fmt.Errorf("needs Attention at levels from 0 to %d, got %v", c.Levels-1, c.Attention)
	}
	return c, nil
}

// count returns from, from+1, ... up to but not including to. It is never nil.
func count(from, to int) []int {
	numbers := []int{}
	for i := from; i < to; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

// A stagePlan is the channels in and out of a ResBlock, and whether attention follows it.
type stagePlan struct {
	in, out   int
	attention bool
}

// plan returns the stages down, the two of the middle, and the stages up.
func (c UNetConfig) plan() (down, mid, up []stagePlan) {
	channels, skips := c.Width, []int{c.Width}
	for level, multiplier := range c.Multipliers {
		for range c.Blocks {
			down = append(down, stagePlan{channels, c.Width * multiplier, slices.Contains(c.Attention, level)})
			channels = c.Width * multiplier
			skips = append(skips, channels)
		}
		if level < c.Levels-1 {
			skips = append(skips, channels)
		}
	}
	mid = []stagePlan{{channels, channels, true}, {channels, channels, false}}
	for level, multiplier := range slices.Backward(c.Multipliers) {
		for range c.Blocks + 1 {
			up = append(up, stagePlan{channels + pop(&skips), c.Width * multiplier, slices.Contains(c.Attention, level)})
			channels = c.Width * multiplier
		}
	}
	return down, mid, up
}

func pop[T any](stack *[]T) T {
	top := (*stack)[len(*stack)-1]
	*stack = (*stack)[:len(*stack)-1]
	return top
}

// values counts the parameters without making them, so that a file can be checked first.
func (c UNetConfig) values() float64 {
	width, emb := float64(c.Width), 4*float64(c.Width)
	total := dense(width, emb) + dense(emb, emb) + dense(9*float64(c.Channels), width)
	if c.Classes > 0 {
		total += float64(c.Classes+1) * emb
	}
	down, mid, up := c.plan()
	for _, stage := range slices.Concat(down, mid, up) {
		in, out := float64(stage.in), float64(stage.out)
		total += 2*in + dense(9*in, out) + dense(emb, out) + 2*out + dense(9*out, out)
		if in != out {
			total += dense(in, out)
		}
		if stage.attention {
			total += 2*out + dense(out, 3*out) + dense(out, out)
		}
	}
	last := width * float64(c.Multipliers[0])
	return total + 2*last + dense(9*last, float64(c.OutChannels))
}

// UNet is the denoising network of unet.cu. Its parameters have the names of
// the PyTorch model in bench/peer.
type UNet struct {
	Config  UNetConfig
	Time    nn.Sequential
	Class   *nn.Embedding // nil without Classes; the last row is for no class
	ConvIn  *nn.Conv2D
	Down    []*UNetStage
	Mid     *UNetStage
	Up      []*UNetStage
	NormOut *nn.GroupNorm
	ConvOut *nn.Conv2D
}

// A UNetStage is a ResBlock, then attention at some levels, and in the middle
// of the UNet a second ResBlock. The three are named 0, 1 and 2.
type UNetStage struct {
	Res       *nn.ResBlock       `nn:"0"`
	Attention *nn.AttentionBlock `nn:"1"`
	Res2      *nn.ResBlock       `nn:"2"`
}

// NewUNet returns an untrained UNet.
func NewUNet(config UNetConfig) *UNet {
	c := complete("models.NewUNet", config)
	emb, groups := 4*c.Width, nn.Groups(c.Groups)
	stages := func(plans []stagePlan) (made []*UNetStage) {
		for _, p := range plans {
			stage := &UNetStage{Res: nn.NewResBlock(p.in, emb, p.out, groups)}
			if p.attention {
				stage.Attention = nn.NewAttentionBlock(p.out, groups)
			}
			made = append(made, stage)
		}
		return made
	}
	u := &UNet{Config: c, Time: nn.NewSequential(nn.NewLinear(c.Width, emb), nn.NewSiLU(), nn.NewLinear(emb, emb))}
	if c.Classes > 0 {
		u.Class = nn.NewEmbedding(c.Classes+1, emb)
	}
	down, mid, up := c.plan()
	u.ConvIn, u.Down = nn.NewConv2D(c.Channels, c.Width, 3), stages(down)
	middle := stages(mid)
	u.Mid, middle[0].Res2, u.Up = middle[0], middle[1].Res, stages(up)
	last := c.Width * c.Multipliers[0]
	u.NormOut, u.ConvOut = nn.NewGroupNorm(c.Groups, last), nn.NewConv2D(last, c.OutChannels, 3)
	return u
}

// Forward maps images x (B, Channels, H, W) at timesteps t (B), whole or
// fractional, to (B, OutChannels, H, W). A model with Classes runs with no class.
func (u *UNet) Forward(x, t *ops.Tensor) *ops.Tensor { return u.ForwardLabeled(x, t, nil) }

// NullLabel returns the label that stands for no class.
func (u *UNet) NullLabel() int { return u.Config.Classes }

// ForwardLabeled is Forward for integer labels (B), each a class or NullLabel.
func (u *UNet) ForwardLabeled(x, t, labels *ops.Tensor) *ops.Tensor {
	u.check(x, t, labels)
	return layer.Call(u, func() *ops.Tensor {
		emb := u.embed(t, labels, x.Dim(0))
		defer ops.Discard(emb)
		h, skips := u.descend(x, emb)
		h = u.Mid.Forward(h, emb)
		for i, stage := range u.Up {
			skip := pop(&skips)
			temps.Replace(&h, ops.Concat(1, h, skip))
			ops.Discard(skip)
			temps.Replace(&h, stage.Forward(h, emb))
			if (i+1)%(u.Config.Blocks+1) == 0 && i+1 < len(u.Up) {
				temps.Replace(&h, ops.Upsample(h, 2))
			}
		}
		temps.Replace(&h, u.NormOut.ForwardSiLU(h, nil))
		temps.Replace(&h, u.ConvOut.Forward(h))
		return h
	}, &x, &t, &labels)
}

// embed returns the SiLU of the embedding, (n, 4·Width), which all blocks share.
func (u *UNet) embed(t, labels *ops.Tensor, n int) *ops.Tensor {
	var tmp temps.List
	defer tmp.Discard()
	t = tmp.Keep(tmp.Keep(t.Reshape(-1)).Expand(n))
	emb := tmp.Keep(u.Time.Forward(tmp.Keep(ops.TimestepEmbedding(t, u.Config.Width, float64(u.Config.MaxPeriod)))))
	if u.Class != nil {
		if labels == nil {
			labels = tmp.Keep(ops.NewInts([]int{u.NullLabel()}, 1))
		}
		emb = tmp.Keep(emb.Add(tmp.Keep(u.Class.Forward(labels))))
	}
	return ops.SiLU(emb)
}

// descend returns the output of every stage and pooling; h is the last of them.
func (u *UNet) descend(x, emb *ops.Tensor) (h *ops.Tensor, skips []*ops.Tensor) {
	h = u.ConvIn.Forward(x)
	skips = append(skips, h)
	for i, stage := range u.Down {
		h = stage.Forward(h, emb)
		skips = append(skips, h)
		if (i+1)%u.Config.Blocks == 0 && i+1 < len(u.Down) {
			h = ops.AvgPool2D(h, 2)
			skips = append(skips, h)
		}
	}
	return h, skips
}

func (u *UNet) check(x, t, labels *ops.Tensor) {
	const op = "models.UNet"
	checkDenoiserInputs(op, x, t, labels, u.Config.Channels, u.Config.Classes)
	if unit := 1 << (u.Config.Levels - 1); x.Dim(2)%unit != 0 || x.Dim(3)%unit != 0 {
		panic(ops.Errorf(op, "with %d levels needs a height and width that are multiples of %d, got %v", u.Config.Levels, unit, x.Shape()))
	}
}

// String draws the model as a tree.
func (u *UNet) String() string { return nn.Describe(u).String() }

// Forward runs the stage on x, given the SiLU of the UNet's embedding.
func (s *UNetStage) Forward(x, activated *ops.Tensor) *ops.Tensor {
	interrupt.Poll()
	return layer.Call(s, func() *ops.Tensor {
		h := s.Res.ForwardActivated(x, activated)
		if s.Attention != nil {
			temps.Replace(&h, s.Attention.Forward(h))
		}
		if s.Res2 != nil {
			temps.Replace(&h, s.Res2.ForwardActivated(h, activated))
		}
		return h
	}, &x, &activated)
}
