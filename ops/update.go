package ops

import (
	"math"
	"slices"
	"sync/atomic"

	"kiln/kernels"
)

// AdamWOptions are the settings of [AdamWStep]. None has a default.
type AdamWOptions struct {
	Rate, Beta1, Beta2, Eps, WeightDecay float64
}

// AdamWStep moves each parameter that has a gradient by one step of PyTorch's AdamW,
// in one launch. Each has two moments, which begin as ZerosLike(p), and an integer
// count of steps, which begins as 0; all change in place. Package optim keeps them for you.
func AdamWStep(params, m, v, steps []*Tensor, o AdamWOptions) {
	c := begin("AdamWStep", slices.Concat(params, m, v, steps)...)
	defer c.end()
	if len(m) != len(params) || len(v) != len(params) || len(steps) != len(params) {
		c.failf("needs two moments and a count for each of %d parameters, got %d, %d and %d", len(params), len(m), len(v), len(steps))
	}
	if !(min(o.Beta1, o.Beta2, o.Eps) >= 0 && max(o.Beta1, o.Beta2) < 1) {
		c.failf("needs betas in [0, 1) and an eps that is not negative, got %+v", o)
	}
	u := newUpdate(len(params))
	for i, p := range params {
		g := c.storedGrad(p)
		if g == nil {
			continue
		}
		if steps[i].dtype != Int64 || steps[i].count() != 1 {
			c.failf("a count of steps must be one integer, got %v of shape %v", steps[i].dtype, steps[i].shape)
		}
		if slot := u.add(c, p, g); slot != nil {
			slot.M, slot.V, slot.Step = u.state(c, m[i], p), u.state(c, v[i], p), u.claim(steps[i])
			u.written = append(u.written, steps[i])
		}
	}
	u.apply(c, kernels.Update{Rule: kernels.AdamW, Rate: o.Rate, Beta1: o.Beta1, Beta2: o.Beta2, Eps: o.Eps, WeightDecay: o.WeightDecay})
}

// SGDOptions are the settings of [SGDStep].
type SGDOptions struct {
	Rate, Momentum, WeightDecay float64
	Nesterov                    bool
}

// SGDStep moves each parameter that has a gradient by one step of PyTorch's SGD, in
// one launch. With momentum each has a buffer, which begins as ZerosLike(p) and
// changes in place; otherwise momenta is nil.
func SGDStep(params, momenta []*Tensor, o SGDOptions) {
	c := begin("SGDStep", slices.Concat(params, momenta)...)
	defer c.end()
	if o.Momentum != 0 && len(momenta) != len(params) {
		c.failf("momentum needs a buffer for each of %d parameters, got %d", len(params), len(momenta))
	}
	u := newUpdate(len(params))
	for i, p := range params {
		if g := c.storedGrad(p); g != nil {
			if slot := u.add(c, p, g); slot != nil && o.Momentum != 0 {
				slot.M = u.state(c, momenta[i], p)
			}
		}
	}
	u.apply(c, kernels.Update{Rule: kernels.SGD, Rate: o.Rate, Beta1: o.Momentum, WeightDecay: o.WeightDecay, Nesterov: o.Nesterov})
}

// LerpAll moves each of dst, in place, the share weight of the way to its match in
// src, in one launch. It keeps a moving average, and with a weight of 1 it copies.
func LerpAll(dst, src []*Tensor, weight float64) {
	c := begin("LerpAll", slices.Concat(dst, src)...)
	defer c.end()
	if len(dst) != len(src) {
		c.failf("needs two lists of one length, got %d and %d", len(dst), len(src))
	}
	u := newUpdate(len(dst))
	for i, t := range dst {
		c.needFloat("each source", src[i])
		c.needShape("each source", src[i], t.shape...)
		u.add(c, t, c.unaliased(src[i], t))
	}
	u.apply(c, kernels.Update{Rule: kernels.Lerp, Rate: weight})
}

// An update gathers the slots of one launch. Nothing changes until all are checked.
type update struct {
	slots   []kernels.Slot
	params  []*Tensor
	written []*Tensor
	// standIns pairs a tensor that the kernel cannot write with a copy that it can.
	standIns [][2]*Tensor
	claimed  []kernels.Addr
}

// add returns a new slot for p, or nil if p is empty.
func (u *update) add(c *call, p, g *Tensor) *kernels.Slot {
	c.needFloat("each parameter", p)
	if p.count() == 0 {
		return nil
	}
	target := u.writable(c, p, p.packed())
	if !g.liesLike(target.geometry) {
		g = c.copyAs(g, g.dtype, target.geometry)
	}
	u.params = append(u.params, target)
	u.slots = append(u.slots, kernels.Slot{Param: target.span(), Grad: g.span(), Shadow: target.shadowAddr()})
	return &u.slots[len(u.slots)-1]
}

// state returns where the kernel finds t, which belongs to p, the latest parameter.
func (u *update) state(c *call, t, p *Tensor) kernels.Addr {
	c.needFloat("a parameter's state", t)
	c.needShape("a parameter's state", t, p.shape...)
	t = u.writable(c, t, u.params[len(u.params)-1].geometry)
	u.written = append(u.written, t)
	return t.view().Addr
}

// claim notes that the launch writes t, and returns its address.
func (u *update) claim(t *Tensor) kernels.Addr {
	u.claimed = append(u.claimed, t.view().Addr)
	return t.view().Addr
}

// refuseDuplicates refuses a tensor that the launch would write twice.
func (u *update) refuseDuplicates(c *call) {
	if last := lastDistinct.Load(); last != nil && slices.Equal(*last, u.claimed) {
		return
	}
	claimed := u.claimed
	sorted := slices.Sorted(slices.Values(claimed))
	for i := 1; i < len(sorted); i++ {
		if addr := sorted[i]; addr == sorted[i-1] {
			duplicate := slices.IndexFunc(c.inputs, func(t *Tensor) bool { return t.view().Addr == addr })
			c.failf("a tensor of shape %v is listed twice", c.inputs[duplicate].shape)
		}
	}
	lastDistinct.Store(&claimed)
}

// lastDistinct spares an optimizer from checking the same list at every step.
var lastDistinct atomic.Pointer[[]kernels.Addr]

// newUpdate has room for n slots.
func newUpdate(n int) *update {
	return &update{
		slots: make([]kernels.Slot, 0, n), params: make([]*Tensor, 0, n),
		written: make([]*Tensor, 0, 3*n), claimed: make([]kernels.Addr, 0, 4*n),
	}
}

// writable returns t, or a stand-in if t is not float32 with the given layout.
func (u *update) writable(c *call, t *Tensor, layout geometry) *Tensor {
	u.claim(t)
	if t.dtype == Float32 && t.liesLike(layout) {
		return t
	}
	c.needWritable(t)
	standIn := c.copyAs(t, Float32, layout)
	u.standIns = append(u.standIns, [2]*Tensor{t, standIn})
	return standIn
}

func (u *update) apply(c *call, rule kernels.Update) {
	if all := rule.Rate + rule.Beta1 + rule.Eps + rule.WeightDecay; math.IsNaN(all) || math.IsInf(all, 0) {
		c.failf("the settings must be finite, got a rate of %g, momentum %g, eps %g and weight decay %g", rule.Rate, rule.Beta1, rule.Eps, rule.WeightDecay)
	}
	if len(u.slots) == 0 {
		return
	}
	u.refuseDuplicates(c)
	c.working()
	watchingIndices(func() { backend.Update(rule, u.slots) })
	for _, p := range u.params {
		p.store.wrote(true)
	}
	for _, t := range u.written {
		t.store.wrote(false)
	}
	for _, pair := range u.standIns {
		copyInto(pair[0], pair[1]).store.wrote(false)
	}
	c.reportEdit(u.params...)
}

// span returns t, which has no gaps.
func (t *Tensor) span() kernels.Span {
	return kernels.Span{Addr: t.view().Addr, DType: t.dtype, Len: t.count()}
}
