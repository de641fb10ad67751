package ops

import (
	"slices"

	"kiln/kernels"
)

// A pendingGrad is what a variable has been given so far in a pass. Its tensors belong to
// no call, and have histories only if the pass is recorded.
type pendingGrad struct {
	// sum is nil, or the total of the gradients that cover the whole variable.
	sum *Tensor
	// parts are the gradients of slices, which are put together once all are known.
	parts []slicePart
}

// A slicePart is the gradient of some positions of an axis.
type slicePart struct {
	axis, start, step int
	grad              *Tensor
}

func (s slicePart) of(g geometry) geometry {
	return g.sliced(s.axis, s.start, s.grad.shape[s.axis], s.step)
}

func (s slicePart) end() int { return s.start + (s.grad.shape[s.axis]-1)*s.step + 1 }

func (g pendingGrad) discard() {
	Discard(g.sum)
	for _, part := range g.parts {
		Discard(part.grad)
	}
}

// keep returns a handle to g, a temporary, that outlasts its call.
func (c *call) keep(g *Tensor) *Tensor {
	kept := g.alias()
	if !c.modes.NoGrad {
		kept.variable = g.history()
	}
	return kept
}

// give adds g to the gradient of to, summing over the axes that to was stretched
// along. It does nothing when to is nil.
func (f *flow) give(to *variable, g *Tensor) {
	if to == nil {
		return
	}
	pending := f.given[to]
	pending.sum = f.keep(f.addGrads(pending.sum, f.sumTo(g, to.layout.shape, to.dtype), to.dtype))
	f.given[to] = pending
}

// addGrads returns sum + g. It takes over sum, which may be nil.
func (c *call) addGrads(sum, g *Tensor, dtype DType) *Tensor {
	if sum == nil {
		return g
	}
	add := begin(c.op, c.own(sum), g)
	defer add.end()
	add.grad(sum, identity)
	add.grad(g, identity)
	return add.result(add.apply(dtype, formula{kernels.Axpby, 1, 1}, sum, g))
}

// givePart adds to the gradient of a slice of to.
func (f *flow) givePart(to *variable, part slicePart) {
	pending, elements := f.given[to], 0
	part.grad = f.keep(part.grad)
	pending.parts = append(pending.parts, part)
	const many = 8 // Windows that overlap could hold far more than the whole.
	if len(pending.parts)%many == 0 {
		for _, part := range pending.parts {
			elements += part.grad.count()
		}
	}
	if elements > 2*to.layout.count() {
		pending = pendingGrad{sum: f.keep(f.total(pending, to))}
	}
	f.given[to] = pending
}

// total takes over a pending gradient, and returns it as one temporary.
func (c *call) total(pending pendingGrad, of *variable) *Tensor {
	if pending.parts == nil {
		return c.own(pending.sum)
	}
	grads := make([]*Tensor, len(pending.parts))
	for i, part := range pending.parts {
		grads[i] = c.own(part.grad)
	}
	join := begin(c.op, grads...)
	defer join.end()
	for _, part := range pending.parts {
		end := min(part.end(), of.layout.shape[part.axis])
		axis, start, step := part.axis, part.start, part.step
		join.grad(part.grad, func(g *Tensor) *Tensor { return g.SliceStep(axis, start, max(start, end), step) })
	}
	return c.addGrads(pending.sum, join.result(join.joinParts(pending.parts, of)), of.dtype)
}

// joinParts returns the sum of the parts, in their places among zeros. Where they lie side by
// side, each element is written once, and the planner can have their kernels write it there.
func (c *call) joinParts(parts []slicePart, of *variable) *Tensor {
	slices.SortStableFunc(parts, func(a, b slicePart) int { return a.start - b.start })
	axis, dtype, end, disjoint := parts[0].axis, parts[0].grad.dtype, 0, true
	for _, part := range parts {
		disjoint = disjoint && part.axis == axis && part.step == 1 && part.start >= end
		dtype, end = kernels.Promote(dtype, part.grad.dtype), part.end()
	}
	if !disjoint {
		all := c.full(of.dtype, of.layout.packed(), 0)
		for _, part := range parts {
			place := c.at(all, part.of(all.geometry))
			run(place, formula{kernels.Axpby, 1, 1}, place, part.grad)
		}
		return all
	}
	all := c.empty(dtype, of.layout.packed())
	end = 0
	zerosUntil := func(start int) { run(c.at(all, all.sliced(axis, end, start-end, 1)), fillWith(dtype, 0)) }
	for _, part := range parts {
		zerosUntil(part.start)
		copyInto(c.at(all, part.of(all.geometry)), part.grad)
		end = part.end()
	}
	zerosUntil(all.shape[axis])
	return all
}

// takePending hands over the sum that to has been given so far, if that has the type and
// layout of like, for a kernel that can add it in passing. Otherwise it returns nil.
func (f *flow) takePending(to *variable, like *Tensor) *Tensor {
	pending := f.given[to]
	g := pending.sum
	if g == nil || g.dtype != like.dtype || !g.liesLike(like.geometry) {
		return nil
	}
	f.given[to] = pendingGrad{parts: pending.parts}
	g.geometry = geometry{g.offset, like.shape, like.strides}
	return f.own(g)
}
