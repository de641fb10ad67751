package plan

import (
	"slices"

	"kiln/kernels"
)

// These passes give a GroupNorm's kernels the work of its neighbours.

// Operands of a GroupNormBackward. The norm's own, from x to shift, end both kinds of record.
const dShiftOperand, dyOperand, dxAddOperand, statsOperand = 3, 4, 5, 9

// normInput returns the x and the shift of a GroupNorm or of its gradient, and otherwise nil.
func normInput(r *Record) (x, shift *Operand) {
	if r.Kind != GroupNorm && r.Kind != GroupNormBackward {
		return nil, nil
	}
	return &r.Operands[len(r.Operands)-5], &r.Operands[len(r.Operands)-1]
}

// shiftNorms has a norm add a value for each sample and channel as it reads, where only that norm needs the sum.
func (p *planner) shiftNorms() {
	for at, r := range p.records {
		if !r.isAdd() || p.soleWriter(r.Operands[0]) != at || p.buffers[r.Operands[0].Buffer].Survives {
			continue
		}
		if !p.shiftNorm(at, r.Operands[1], r.Operands[2]) {
			p.shiftNorm(at, r.Operands[2], r.Operands[1])
		}
	}
}

func (p *planner) shiftNorm(at int, whole, term Operand) bool {
	sum := p.records[at].Operands[0]
	readers := p.usesOf(sum).readers
	if len(readers) == 0 || !p.mirrors(at, whole, sum) || p.writtenIn(whole, at, readers[len(readers)-1]) {
		return false
	}
	var shape []int
	for _, i := range readers {
		x, shift := normInput(p.records[i])
		if x == nil || shift.present() || x.count() != sum.count() || shape != nil && !slices.Equal(shape, x.Shape) ||
			slices.IndexFunc(p.records[i].Operands, func(o Operand) bool { return o.Buffer == sum.Buffer }) != len(p.records[i].Operands)-5 {
			return false
		}
		shape = x.Shape
	}
	samples, positions, channels := shape[0], shape[1], shape[2]
	loop := kernels.Coalesce(sum.view(), term.view())
	sizes, strides := loop.Shape[:loop.Rank], loop.Strides[1][:loop.Rank]
	if !slices.Equal(sizes, []int{samples, positions, channels}) || strides[1] != 0 {
		return false
	}
	term.Shape, term.Strides = []int{samples, channels}, []int{strides[0], strides[2]}
	e := &expansion{planner: p, sources: p.records[at].Sources}
	offsets := e.apply(kernels.Copy, term).as(Read)
	p.records[at] = e.made[0]
	for _, i := range readers {
		x, shift := normInput(p.records[i])
		x.Buffer, x.Offset, *shift = whole.Buffer, whole.Offset, offsets
	}
	return true
}

// sumFromShifts takes the sums over positions of a shifted norm's dx, which are the gradients
// of the shift and of a bias before it, from the norm's own kernel.
func (p *planner) sumFromShifts() {
	for at, backward := range p.records {
		_, shift := normInput(backward)
		if backward.Kind != GroupNormBackward || !shift.present() || backward.Operands[dxAddOperand].present() ||
			backward.Operands[dShiftOperand].present() || p.soleWriter(backward.Operands[0]) != at {
			continue
		}
		dx, dShift := backward.Operands[0], &backward.Operands[dShiftOperand]
		for _, i := range p.usesOf(dx).readers {
			r := p.records[i]
			if r.Kind != Reduce || kernels.ReduceOp(r.Flags[0]) != kernels.Sum {
				continue
			}
			dst := r.Operands[0]
			rest, ok := withoutPositions(r.Operands[1], dst, dx)
			if !ok {
				continue
			}
			if !dShift.present() {
				*dShift = p.temporary(kernels.Float32, shift.Shape)
			}
			rest.Buffer, rest.DType = dShift.Buffer, kernels.Float32
			if r.Operands[1] = rest; rest.count() == dst.count() {
				e := &expansion{planner: p, sources: r.Sources}
				e.write(dst, kernels.Affine, r.Scalars[0], constant(0), rest)
				p.records[i] = e.made[0]
			}
		}
	}
}

// withoutPositions turns src, a view of all of x (N, S, C), into the same view of a dense
// (N, C). It fails unless the reduction to dst sums over all S positions.
func withoutPositions(src, dst, x Operand) (rest Operand, ok bool) {
	channels, sample := x.Shape[2], x.Shape[1]*x.Shape[2]
	rest = src
	rest.Shape, rest.Strides = slices.Clone(src.Shape), slices.Clone(src.Strides)
	for axis, size := range src.Shape {
		switch stride := src.Strides[axis]; {
		case size == 1 || stride*size <= channels:
		case stride%sample == 0:
			rest.Strides[axis] = stride / x.Shape[1]
		case stride%channels != 0 || dst.Shape[axis] != 1 || stride*size > sample && stride*size%sample != 0:
			return rest, false
		default:
			rest.Shape[axis], rest.Strides[axis] = max(stride*size/sample, 1), channels
		}
	}
	return rest, src.distinct() == x.count() && src.count() == x.count() && rest.count() == x.Shape[0]*channels
}

// joinNormsWithSiLU uses the GroupNorm kernels that include a SiLU, in both passes.
func (p *planner) joinNormsWithSiLU() {
	for at, norm := range p.records {
		if norm == nil || norm.Kind != GroupNorm || norm.Flags[0] != 0 || p.soleWriter(norm.Operands[0]) != at {
			continue
		}
		y, joined, others := norm.Operands[0], -1, p.buffers[norm.Operands[0].Buffer].Survives
		for _, i := range p.usesOf(y).readers {
			r := p.records[i]
			switch {
			case r == nil: // It went into another norm's gradient, which reads y in its place.
				others = true
			case r.isMap(kernels.SiLUGrad) && p.joinGradient(norm, i):
			case r.isMap(kernels.SiLU) && joined < 0 && p.mirrors(i, r.Operands[1], y):
				joined = i
			default:
				others = true
			}
		}
		if joined >= 0 && !others {
			silu := p.records[joined]
			norm.Operands[0].Buffer, norm.Flags, p.records[joined] = silu.Operands[0].Buffer, []int{1, norm.Flags[1]}, nil
			norm.Sources = append(slices.Clip(norm.Sources), silu.Sources...)
		}
	}
}

// mirrors reports whether the map at place fills a buffer that is like the whole of
// another, element for element with its operand in.
func (p *planner) mirrors(place int, in, like Operand) bool {
	dst := p.records[place].Operands[0]
	return p.soleWriter(dst) == place && dst.DType == like.DType && in.DType == like.DType && dst.count() == like.count() && inStep(dst, in)
}

// joinGradient has the gradient of norm take in the SiLUGrad at place, which reads norm's result.
func (p *planner) joinGradient(norm *Record, place int) bool {
	r, y := p.records[place], norm.Operands[0]
	dst, g := r.Operands[0], r.Operands[1]
	readers := p.usesOf(dst).readers
	if g.Buffer == y.Buffer || !p.mirrors(place, g, y) || !p.mirrors(place, r.Operands[2], y) || len(readers) != 1 || !p.onlyFeeds(dst, readers[0]) {
		return false
	}
	backward := p.records[readers[0]]
	if backward == nil || backward.Kind != GroupNormBackward || backward.Flags[0] != 0 || backward.Operands[dyOperand].Buffer != dst.Buffer ||
		backward.Operands[dxAddOperand].Buffer == dst.Buffer || backward.Operands[statsOperand].Buffer != norm.Operands[4].Buffer ||
		!p.canMove(place, readers[0]) {
		return false
	}
	dy := &backward.Operands[dyOperand]
	dy.Buffer, dy.Offset, backward.Flags, p.records[place] = g.Buffer, g.Offset, []int{1, backward.Flags[1]}, nil
	backward.Sources = append(slices.Clip(backward.Sources), r.Sources...)
	return true
}
