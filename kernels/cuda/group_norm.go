package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// src/group_norm.cuh describes the passes, slabs and stretches.

var (
	groupNormKernels         = packed("group_norm", "group_norm")
	groupNormBackwardKernels = packed("group_norm", "group_norm_backward")
)

type groupNormArgs struct {
	x, dy, add, out, shift, weight, bias, stats, records, totals, dShift kernels.Addr
	positions                                                            int
	probes                                                               [3]int
	perPosition, perChannel, eps                                         float32
	stretches, slabs, groupSize, lanes, rows                             radix
	channels, groups, slab, stretch, parts                               int32
	passes, silu, wholeGroups, capacity, addersLog2                      int32
}

// The values of Passes.
const summing, applying, bothPasses = 1, 2, 3

const (
	groupNormThreads = 512
	// mostParts is the most stretches whose records a block adds up for itself.
	mostParts = 32
	// recordFloats is the size of a channel's record, and coefficientFloats is kCoefficients.
	recordFloats, coefficientFloats = 4, 5
)

// GroupNorm normalizes groups of channels.
func (b *Backend) GroupNorm(y kernels.View, n kernels.GroupNorm) {
	defer b.enter().writes(y, n.Stats).reads(n.X, n.Shift, n.Weight, n.Bias).leave()
	b.groupNorm(&groupNormKernels, n, &groupNormArgs{out: y.Addr})
}

// GroupNormBackward is the gradient of GroupNorm.
func (b *Backend) GroupNormBackward(g kernels.NormGrads, n kernels.GroupNorm) {
	defer b.enter().writes(g.DX, g.DShift).reads(g.DY, g.Add, n.X, n.Shift, n.Weight, n.Bias, n.Stats).leave()
	args := groupNormArgs{out: g.DX.Addr, dy: g.DY.Addr, add: g.Add.Addr, dShift: g.DShift.Addr}
	if !g.DWeight.Present() && !g.DBias.Present() {
		b.groupNorm(&groupNormBackwardKernels, n, &args)
		return
	}
	samples, channels := n.X.Shape[0], n.X.Shape[2]
	args.totals = b.scratch(8 * samples * channels)
	b.groupNorm(&groupNormBackwardKernels, n, &args)

	// With a footprint of its own, the last launch does not hold up what reads DX.
	b.footprint = b.footprint[:0]
	b.writes(g.DWeight, g.DBias).borrow(args.totals, 8*samples*channels)
	launch(b, kernel{"group_norm", "group_norm_parameters"},
		grid{x: intmath.CeilDiv(channels, warpSize), threads: threadsFor(warpSize*samples, 8, groupNormThreads)},
		&struct {
			totals, dWeight, dBias kernels.Addr
			samples, channels      int
		}{args.totals, g.DWeight.Addr, g.DBias.Addr, samples, channels})
}

// groupNorm completes args, and launches the passes.
func (b *Backend) groupNorm(choices *packedKernels, n kernels.GroupNorm, args *groupNormArgs) {
	samples, positions, channels := n.X.Shape[0], n.X.Shape[1], n.X.Shape[2]
	k, pack := choices.choose(n.X.DType, channels, n.X.Addr, args.out, args.dy, args.add)
	t := b.tileNorm(normShape{samples, positions, channels, channels / n.Groups, pack, n.X.DType.Size(), 1 + int(flag(args.dy != 0))})
	stretches := t.stretches()

	args.x, args.shift, args.weight, args.bias, args.stats = n.X.Addr, n.Shift.Addr, n.Weight.Addr, n.Bias.Addr, n.Stats.Addr
	args.positions, args.channels, args.groups, args.groupSize = positions, int32(channels), int32(n.Groups), newRadix(t.groupSize)
	for i, part := range [...]int{53, 135, 210} { // In 256ths, spaced unevenly so that they fall in different columns of an image.
		args.probes[i] = positions * part / 256 * channels
	}
	args.perPosition, args.perChannel, args.eps, args.silu = 1/float32(positions), 1/float32(t.groupSize), float32(n.Eps), flag(n.SiLU)
	args.stretches, args.slabs, args.lanes, args.rows = newRadix(stretches), newRadix(t.slabs()), newRadix(t.slab/pack), newRadix(t.rows())
	args.slab, args.stretch, args.capacity = int32(t.slab), int32(t.stretch), int32(t.capacity)
	args.wholeGroups, args.addersLog2 = flag(t.slab%t.groupSize == 0), int32(t.addersLog2())
	g := grid{x: t.blocks(), threads: t.threads, shared: t.sharedBytes()}

	if t.oneLaunch {
		args.passes, g.cluster = bothPasses, stretches
		launch(b, k, g, args)
		return
	}
	width := recordFloats * channels
	args.passes, args.parts, args.records = summing, int32(stretches), b.scratch(4*samples*stretches*width)
	launch(b, k, g, args)
	if stretches > mostParts || stretches > 1 && args.wholeGroups == 0 {
		summed := b.scratch(4 * samples * width)
		b.sumRows(summed, args.records, samples, stretches, width, width)
		args.records, args.parts = summed, 1
	}
	args.passes = applying
	launch(b, k, g, args)
}
