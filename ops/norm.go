package ops

import (
	"math"
	"slices"

	"kiln/kernels"
)

// GroupNorm normalizes each of groups sets of channels of each sample of x, of shape
// (N, C, ...), then scales by w and adds b, both of shape (C).
func GroupNorm(x, w, b *Tensor, groups int, eps float64) *Tensor {
	c := beginWith("GroupNorm", []*Tensor{x}, w, b)
	defer c.end()
	y, _ := c.groupNorm(x, nil, w, b, grouping{groups: groups, eps: eps})
	return c.result(y)
}

// GroupNormSiLU is SiLU(GroupNorm(x + shift)) in one kernel. shift is nil, or has
// shape (N, C) or (C) and is added at every position: a convolution's bias and a
// time embedding cost nothing there.
func GroupNormSiLU(x, shift, w, b *Tensor, groups int, eps float64) *Tensor {
	c := beginWith("GroupNormSiLU", []*Tensor{x}, shift, w, b)
	defer c.end()
	y, _ := c.groupNorm(x, shift, w, b, grouping{groups: groups, eps: eps, silu: true})
	return c.result(y)
}

// InstanceNorm normalizes each channel of each sample of x, of shape (N, C, ...) with
// 3 to 5 axes and any layout, then scales by w and adds b, both of shape (C).
func InstanceNorm(x, w, b *Tensor, eps float64) *Tensor {
	c := beginWith("InstanceNorm", []*Tensor{x}, w, b)
	defer c.end()
	if x.rank() < 3 || x.rank() > 5 {
		c.failf("needs shape (N, C, ...) with 3 to 5 axes, got %v", x.shape)
	}
	y, _ := c.groupNorm(x, nil, w, b, grouping{groups: max(x.shape[1], 1), eps: eps})
	return c.result(y)
}

// BatchNorm normalizes each channel of x, of shape (N, C, ...), over the whole batch,
// then scales by w and adds b. It moves runningMean and runningVar, in place, by
// momentum towards the batch's; in Eval mode it uses them instead. They may be nil.
func BatchNorm(x, w, b, runningMean, runningVar *Tensor, momentum, eps float64) *Tensor {
	c := beginWith("BatchNorm", []*Tensor{x}, w, b, runningMean, runningVar)
	defer c.end()
	c.checkChannelNorm(x, eps, w, b, runningMean, runningVar)
	if (runningMean == nil) != (runningVar == nil) {
		c.failf("needs both running statistics or neither")
	}
	if !(momentum >= 0 && momentum <= 1) {
		c.failf("the momentum must be in [0, 1], got %g", momentum)
	}
	if c.modes.Eval && runningMean != nil {
		return c.result(c.fixedNorm(x, w, b, runningMean, runningVar, eps))
	}
	channels := x.shape[1]
	count := float64(x.shape[0] * product(x.shape[2:]))
	if count == 1 {
		c.failf("needs more than one value for each channel, got shape %v", x.shape)
	}
	y, stats := c.groupNorm(x, nil, w, b, grouping{groups: max(channels, 1), eps: eps, wholeBatch: true})
	if runningMean != nil && movesStatistics(runningMean, runningVar) && x.count() > 0 {
		c.needWritable(runningMean)
		c.needWritable(runningVar)
		stats = stats.Select(0, 0)
		run(runningMean, formula{kernels.Axpby, 1 - momentum, momentum}, runningMean, stats.Select(1, 0)).store.wrote(false)
		unbiased := momentum * count / (count - 1)
		run(runningVar, formula{kernels.Axpby, 1 - momentum, unbiased}, runningVar, stats.Select(1, 3)).store.wrote(false)
	}
	return c.result(y)
}

// fixedNorm normalizes x's channels by a given mean and variance.
func (c *call) fixedNorm(x, w, b, mean, variance *Tensor, eps float64) *Tensor {
	column := alongAxis(x.rank()-1, 0, x.shape[1])
	gain := c.plain(variance).AddScalar(eps).Rsqrt()
	if w != nil {
		gain = gain.Mul(w)
	}
	y := c.inner(x).Sub(c.plain(mean).Reshape(column...)).Mul(gain.Reshape(column...))
	if b != nil {
		y = y.Add(c.inner(b).Reshape(column...))
	}
	return y.To(x.dtype)
}

func (c *call) checkChannelNorm(x *Tensor, eps float64, perChannel ...*Tensor) {
	if x.rank() < 2 {
		c.failf("needs shape (N, C, ...), got %v", x.shape)
	}
	c.checkNorm(x, eps, x.shape[1:2], perChannel)
}

func (c *call) checkNorm(x *Tensor, eps float64, shape []int, parameters []*Tensor) {
	c.needFloat("the input", x)
	if eps < 0 || math.IsNaN(eps) {
		c.failf("eps cannot be negative, got %g", eps)
	}
	for _, p := range parameters {
		c.needFloat("each parameter", p)
		if p != nil && !slices.Equal(p.shape, shape) {
			c.failf("an input of shape %v needs parameters of shape %v, got %v", x.shape, shape, p.shape)
		}
	}
}

// A grouping says which sets of values a channel norm works over.
type grouping struct {
	groups           int
	eps              float64
	silu, wholeBatch bool
}

// groupNorm returns the result, and statistics of shape (N, groups, StatsWidth).
func (c *call) groupNorm(x, shift, w, b *Tensor, g grouping) (y, stats *Tensor) {
	c.checkChannelNorm(x, g.eps, w, b)
	samples, positions, channels := x.shape[0], product(x.shape[2:]), x.shape[1]
	if g.groups < 1 || channels%g.groups != 0 {
		c.failf("the %d channels of shape %v do not divide into %d groups", channels, x.shape, g.groups)
	}
	if g.wholeBatch {
		samples, positions = 1, samples*positions
	}
	var offsets *Tensor
	if shift != nil {
		if !broadcastsTo(shift.shape, x.shape[:2]) {
			c.failf("the shift must have shape %v or %v, got %v", x.shape[:2], x.shape[1:2], shift.shape)
		}
		offsets = c.contiguous(c.at(shift, shift.broadcastTo(x.shape[:2])), Float32)
	}
	flat := []int{samples, positions, channels}
	problem := func(n normOperands) kernels.GroupNorm {
		return kernels.GroupNorm{
			X: n.x.dense(flat...), Shift: n.shift.view(), Weight: n.w.view(), Bias: n.b.view(), Stats: n.stats.view(),
			Groups: g.groups, Eps: g.eps, SiLU: g.silu,
		}
	}
	n := normOperands{x: c.images(x, x.dtype), shift: offsets, w: c.contiguous(w, Float32), b: c.contiguous(b, Float32)}
	y, n.stats = c.empty(x.dtype, n.x.geometry), c.empty(Float32, rowMajor([]int{samples, g.groups, kernels.StatsWidth}))
	if y.count() > 0 {
		backend.GroupNorm(y.dense(flat...), problem(n))
	}
	if c.needs(x, shift, w, b) {
		saved, to := n.saved(c, normOperands{x: x, shift: shift, w: w, b: b}), normTargets{x: c.target(x), shift: c.target(shift), w: c.target(w), b: c.target(b)}
		c.tangent(func(d *tangent) []*Tensor { return only(g.tangent(d, saved, to)) })
		c.backward(func(f *flow) {
			f.normBackward(saved, to, flat, f.grad(), nil, func(g kernels.NormGrads) { backend.GroupNormBackward(g, problem(saved)) })
		})
	}
	return y, n.stats
}

// normOperands lie as the kernels need them. All but x and stats may be nil.
type normOperands struct{ x, shift, w, b, stats *Tensor }

type normTargets struct{ x, residual, shift, w, b *variable }

// saved takes the tensors that the operands were made of.
func (n normOperands) saved(c *call, of normOperands) normOperands {
	return normOperands{c.saveOperand(n.x, of.x), c.saveOperand(n.shift, of.shift), c.saveOperand(n.w, of.w), c.saveOperand(n.b, of.b), c.save(n.stats)}
}

// normBackward runs a norm's backward kernel, which sees activations in shape flat.
// add, if not nil, is more gradient for the normalized tensor.
func (f *flow) normBackward(n normOperands, to normTargets, flat []int, dy, add *Tensor, launch func(kernels.NormGrads)) {
	dx := f.empty(n.x.dtype, n.x.geometry)
	if add != nil {
		add = f.arranged(add, dx.dtype, dx.geometry)
	} else if to.residual == nil {
		add = f.takePending(to.x, dx)
	}
	small := func(to *variable, like *Tensor) *Tensor {
		switch {
		case to == nil:
			return nil
		case dx.count() == 0:
			return f.full(Float32, like.geometry, 0)
		}
		return f.empty(Float32, like.geometry)
	}
	dw, db, dShift := small(to.w, n.w), small(to.b, n.b), small(to.shift, n.shift)
	if width := flat[len(flat)-1]; dx.count() > 0 {
		launch(kernels.NormGrads{
			DY: f.arranged(dy, dx.dtype, dx.geometry).dense(flat...), DX: dx.dense(flat...), Add: add.dense(flat...),
			DWeight: dw.dense(width), DBias: db.dense(width), DShift: dShift.view(),
		})
	}
	f.give(to.x, dx)
	f.give(to.residual, dx)
	f.give(to.w, dw)
	f.give(to.b, db)
	f.give(to.shift, dShift)
}
