package nn

import (
	"cmp"

	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
)

// defaultGroups is the number of groups in the norms of a diffusion UNet.
const defaultGroups = 32

type resampling int

const (
	same resampling = iota
	up
	down
)

// apply returns x itself when the size stays.
func (r resampling) apply(x *ops.Tensor, tmp *temps.List) *ops.Tensor {
	switch r {
	case up:
		return tmp.Keep(ops.Upsample(x, 2))
	case down:
		return tmp.Keep(ops.AvgPool2D(x, 2))
	}
	return x
}

// ResBlock is the residual block of a diffusion UNet:
//
//	h = Conv1(SiLU(Norm1(x))) + Emb(SiLU(emb))
//	y = Conv2(SiLU(Norm2(h))) + Skip(x)
type ResBlock struct {
	Norm1 *GroupNorm
	Conv1 *Conv2D
	Emb   *Linear // nil in a block without an embedding
	Norm2 *GroupNorm
	Conv2 *Conv2D
	Skip  *Conv2D // nil when the channels stay the same

	resample resampling
}

// NewResBlock returns a block from in to out channels, conditioned on an
// embedding of embWidth features, or on none if that is 0. The option Up or Down
// resamples both branches after the first SiLU, and Groups changes the norms' 32.
func NewResBlock(in, embWidth, out int, options ...Option) *ResBlock {
	const op = "nn.NewResBlock"
	s := configure(op, "Up Down Groups", options)
	groups := cmp.Or(s.groups, defaultGroups)
	requirePositive(op, "channels", in, out)
	requireDivisible(op, "groups (see nn.Groups)", in, groups)
	requireDivisible(op, "groups (see nn.Groups)", out, groups)
	b := &ResBlock{Norm1: NewGroupNorm(groups, in), Conv1: NewConv2D(in, out, 3), resample: s.resample}
	if embWidth != 0 {
		b.Emb = NewLinear(embWidth, out)
	}
	b.Norm2, b.Conv2 = NewGroupNorm(groups, out), NewConv2D(out, out, 3)
	if in != out {
		b.Skip = NewConv2D(in, out, 1)
	}
	return b
}

// Forward maps x (N, in, H, W) and emb (N, embWidth) to (N, out, H, W), or to
// twice or half the height and width. A block without an embedding takes nil.
func (b *ResBlock) Forward(x, emb *ops.Tensor) *ops.Tensor {
	if emb != nil {
		emb = ops.SiLU(emb)
		defer ops.Discard(emb)
	}
	return b.ForwardActivated(x, emb)
}

// ForwardActivated is Forward given SiLU(emb), which a model's blocks can share.
func (b *ResBlock) ForwardActivated(x, activated *ops.Tensor) *ops.Tensor {
	if (b.Emb == nil) != (activated == nil) {
		panic(ops.Errorf("nn.ResBlock", "needs an embedding if it was made with one, and nil otherwise"))
	}
	return layer.Call(b, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		h := b.resample.apply(tmp.Keep(b.Norm1.ForwardSiLU(x, nil)), &tmp)
		var shift *ops.Tensor
		if b.Emb != nil {
			shift = tmp.Keep(b.Emb.Forward(activated))
		}
		h = tmp.Keep(b.Conv1.ForwardNormSiLU(h, shift, b.Norm2))
		skip := b.resample.apply(x, &tmp)
		if b.Skip != nil {
			skip = tmp.Keep(b.Skip.Forward(skip))
		}
		return b.Conv2.ForwardAdd(h, skip)
	}, &x, &activated)
}
