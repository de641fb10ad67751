package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// src/group_norm.cu describes the passes, slabs and stretches.

var (
	groupNormKernels         = packed("group_norm", "group_norm")
	groupNormBackwardKernels = packed("group_norm", "group_norm_backward")
)

type groupNormArgs struct {
	x, dy, add, out, shift, weight, bias, stats, records kernels.Addr
	totals, dWeight, dBias, dShift, counters             kernels.Addr
	samples, positions, stretch                          int
	share, eps                                           float64
	channels, groupSize, slab, slabs, stretches          int32
	passes, silu, parts                                  int32
	wholeGroups                                          int64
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
	defer b.enter().writes(g.DX, g.DWeight, g.DBias, g.DShift).reads(g.DY, g.Add, n.X, n.Shift, n.Weight, n.Bias, n.Stats).leave()
	args := groupNormArgs{
		out: g.DX.Addr, dy: g.DY.Addr, add: g.Add.Addr,
		dWeight: g.DWeight.Addr, dBias: g.DBias.Addr, dShift: g.DShift.Addr,
	}
	if g.DWeight.Present() || g.DBias.Present() {
		args.totals = b.scratch(8 * n.X.Shape[0] * n.X.Shape[2])
	}
	b.groupNorm(&groupNormBackwardKernels, n, &args)
}

// groupNorm completes args, and launches the passes.
func (b *Backend) groupNorm(choices *packedKernels, n kernels.GroupNorm, args *groupNormArgs) {
	samples, positions, channels := n.X.Shape[0], n.X.Shape[1], n.X.Shape[2]
	k, pack := choices.choose(n.X.DType, channels, n.X.Addr, args.out, args.dy, args.add)
	shape := normShape{samples, positions, channels, channels / n.Groups, pack, n.X.DType.Size()}
	t := shape.tiling(b.gpu.Multiprocessors)
	slabs, stretches := intmath.CeilDiv(channels, t.slab), intmath.CeilDiv(positions, t.stretch)

	args.x, args.shift, args.weight, args.bias, args.stats = n.X.Addr, n.Shift.Addr, n.Weight.Addr, n.Bias.Addr, n.Stats.Addr
	args.samples, args.positions, args.stretch = samples, positions, t.stretch
	args.share, args.eps, args.silu = 1/float64(positions*shape.groupSize), n.Eps, flag(n.SiLU)
	args.channels, args.groupSize = int32(channels), int32(shape.groupSize)
	args.slab, args.slabs, args.stretches = int32(t.slab), int32(slabs), int32(stretches)
	g := grid{x: samples * stretches * slabs, threads: t.threads}
	g.shared = 4 * ((recordFloats+coefficientFloats)*t.slab + (2+int(flag(args.dy != 0)))*t.threads*pack)

	if args.totals != 0 {
		args.counters = b.counters(slabs)
	}
	args.wholeGroups = int64(flag(t.slab%shape.groupSize == 0))
	if t.fused {
		args.passes = bothPasses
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

// A normShape is what a GroupNorm's tiling depends on. Threads move pack
// elements, each of elementBytes, at once.
type normShape struct {
	samples, positions, channels, groupSize int
	pack, elementBytes                      int
}

// A normTiling gives each block of so many threads a slab of channels over a stretch
// of positions. If it is fused, both passes are one launch.
type normTiling struct {
	slab, stretch, threads int
	fused                  bool
}

// sectorBytes is the least that memory delivers.
const sectorBytes = 32

func (s normShape) tiling(multiprocessors int) normTiling {
	if t, ok := s.fusedTiling(multiprocessors); ok {
		return t
	}
	return s.splitTiling(multiprocessors)
}

// fusedTiling finds slabs of whole groups, if one launch is the quicker way. The limits
// are from timings on an H100.
func (s normShape) fusedTiling(multiprocessors int) (normTiling, bool) {
	unit := s.groupSize
	for unit%s.pack != 0 {
		unit += s.groupSize
	}
	slab := unit
	for slab < s.channels && slab*s.elementBytes < sectorBytes {
		slab += unit
	}
	for 2*slab <= min(s.channels, 128) && s.samples*intmath.CeilDiv(s.channels, 2*slab) >= multiprocessors*7/8 {
		slab *= 2
	}
	packs := s.positions * slab / s.pack
	t := normTiling{slab, s.positions, max(team(packs, 4, groupNormThreads), intmath.RoundUp(slab, warpSize)), true}
	small := packs < 4*groupNormThreads
	// Narrow slabs waste cache lines, and long ones leave the cache before the second pass.
	wide := slab*s.elementBytes >= 2*sectorBytes && slab*s.elementBytes%sectorBytes == 0
	busy := s.samples*intmath.CeilDiv(s.channels, slab) >= multiprocessors*7/8
	return t, t.threads <= groupNormThreads && (small || busy && wide && s.positions <= 2048 && packs <= 20*groupNormThreads)
}

// splitTiling takes slabs as wide as it can, and enough stretches to fill the GPU.
func (s normShape) splitTiling(multiprocessors int) normTiling {
	const threads = 256
	slabs := intmath.CeilDiv(s.channels, threads)
	slab := intmath.RoundUp(intmath.CeilDiv(s.channels, slabs), s.pack)
	rows := threads / (slab / s.pack)
	stretch := intmath.CeilDiv(s.positions, max(2*multiprocessors/(s.samples*slabs), 1))
	return normTiling{slab, min(max(stretch, fewestSteps*rows), mostSteps*rows), threads, false}
}
