package cuda

import "kiln/kernels"

// src/group_norm.cu describes the passes, slabs and stretches.

var (
	groupNormKernels         = packed("group_norm", "group_norm")
	groupNormBackwardKernels = packed("group_norm", "group_norm_backward")
)

type groupNormArgs struct {
	x, dy, add, out, shift, weight, bias, stats, records kernels.Addr
	dWeight, dBias, dShift, counters                     kernels.Addr
	samples, positions, stretch                          int
	share, eps                                           float64
	channels, groupSize, slab, slabs, stretches          int32
	passes, silu, _                                      int32
}

// The values of Passes.
const summing, applying, bothPasses = 1, 2, 3

const (
	groupNormThreads = 512
	// recordFloats is the size of a channel's record, and coefficientFloats is kCoefficients.
	recordFloats, coefficientFloats = 4, 5
)

// GroupNorm normalizes groups of channels.
func (b *Backend) GroupNorm(y kernels.View, n kernels.GroupNorm) {
	defer b.enter().leave()
	b.groupNorm(&groupNormKernels, n, &groupNormArgs{out: y.Addr})
}

// GroupNormBackward is the gradient of GroupNorm.
func (b *Backend) GroupNormBackward(g kernels.NormGrads, n kernels.GroupNorm) {
	defer b.enter().leave()
	b.groupNorm(&groupNormBackwardKernels, n, &groupNormArgs{
		out: g.DX.Addr, dy: g.DY.Addr, add: g.Add.Addr,
		dWeight: g.DWeight.Addr, dBias: g.DBias.Addr, dShift: g.DShift.Addr, counters: b.counters,
	})
}

// groupNorm completes args, and launches the passes.
func (b *Backend) groupNorm(choices *packedKernels, n kernels.GroupNorm, args *groupNormArgs) {
	samples, positions, channels := n.X.Shape[0], n.X.Shape[1], n.X.Shape[2]
	k, pack := choices.choose(n.X.DType, channels, n.X.Addr, args.out, args.dy, args.add)
	shape := normShape{samples, positions, channels, channels / n.Groups, pack, n.X.DType.Size(), args.dy != 0}
	t := shape.tiling(b.gpu.Multiprocessors)
	if tilingOverride != nil {
		t = tilingOverride(shape)
	}
	slabs, stretches := ceilDiv(channels, t.slab), ceilDiv(positions, t.stretch)

	args.x, args.shift, args.weight, args.bias, args.stats = n.X.Addr, n.Shift.Addr, n.Weight.Addr, n.Bias.Addr, n.Stats.Addr
	args.samples, args.positions, args.stretch = samples, positions, t.stretch
	args.share, args.eps, args.silu = 1/float64(positions*shape.groupSize), n.Eps, flag(n.SiLU)
	args.channels, args.groupSize = int32(channels), int32(shape.groupSize)
	args.slab, args.slabs, args.stretches = int32(t.slab), int32(slabs), int32(stretches)
	g := grid{x: samples * stretches * slabs, threads: t.threads}
	g.shared = 4 * ((recordFloats+coefficientFloats)*t.slab + (2+int(flag(shape.backward)))*t.threads*pack)

	width := recordFloats * channels
	if shape.backward || !t.fused {
		args.records = b.scratch(4 * samples * stretches * width)
	}
	if t.fused {
		args.passes = bothPasses
		launch(b, k, g, args)
		return
	}
	args.passes = summing
	launch(b, k, g, args)
	if stretches > 1 {
		totals := b.scratch(4 * samples * width)
		b.sumRows(totals, args.records, samples, stretches, width, width)
		args.records = totals
	}
	args.passes = applying
	launch(b, k, g, args)
}

var tilingOverride func(normShape) normTiling

// A normShape is what a GroupNorm's tiling depends on. Threads move pack
// elements, each of elementBytes, at once.
type normShape struct {
	samples, positions, channels, groupSize int
	pack, elementBytes                      int
	backward                                bool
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

// fusedTiling finds slabs of whole groups, if those keep the GPU busy.
func (s normShape) fusedTiling(multiprocessors int) (normTiling, bool) {
	unit := s.groupSize
	for unit%s.pack != 0 {
		unit += s.groupSize
	}
	slab := unit
	for slab < s.channels && slab*s.elementBytes < sectorBytes {
		slab += unit
	}
	for 2*slab <= min(s.channels, 128) && s.samples*ceilDiv(s.channels, 2*slab) >= multiprocessors*7/8 {
		slab *= 2
	}
	packs := s.positions * slab / s.pack
	t := normTiling{slab, s.positions, max(team(packs, 4, groupNormThreads), roundUp(slab, warpSize)), true}
	slabs, steps := ceilDiv(s.channels, slab), packs/t.threads
	busy := s.samples*slabs >= multiprocessors*3/8 && steps <= 32
	return t, t.threads <= groupNormThreads && slabs <= counterCount && (steps <= 8 || busy)
}

// splitTiling takes slabs as wide as it can, and enough stretches to fill the GPU.
func (s normShape) splitTiling(multiprocessors int) normTiling {
	const threads = 256
	slabs := ceilDiv(s.channels, threads)
	slab := roundUp(ceilDiv(s.channels, slabs), s.pack)
	rows := threads / (slab / s.pack)
	resident := 4 * multiprocessors
	if s.backward {
		resident /= 2
	}
	stretch := ceilDiv(s.positions, max(resident/(s.samples*slabs), 1))
	return normTiling{slab, min(max(stretch, fewestSteps*rows), mostSteps*rows), threads, false}
}
