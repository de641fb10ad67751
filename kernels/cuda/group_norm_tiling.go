package cuda

import (
	"math/bits"

	"kiln/kernels/internal/intmath"
)

// A normShape is what a GroupNorm's tiling depends on.
type normShape struct {
	samples, positions, channels, groupSize int
	// Threads move pack elements, each of elementBytes, at once.
	pack, elementBytes int
	// inputs counts the arrays that both passes read: x, and for the gradient dy.
	inputs int
}

// A normTiling gives each block of so many threads a slab of channels over a stretch of positions.
type normTiling struct {
	normShape
	slab, stretch, threads int
	// capacity is how many positions each thread keeps in shared memory.
	capacity int
	// oneLaunch is set if a launch does both passes. The stretches of a slab are then a cluster.
	oneLaunch bool
}

func (t *normTiling) slabs() int     { return intmath.CeilDiv(t.channels, t.slab) }
func (t *normTiling) stretches() int { return intmath.CeilDiv(t.positions, t.stretch) }
func (t *normTiling) blocks() int    { return t.samples * t.slabs() * t.stretches() }

// rows is how many rows of threads a block has, and steps how many positions a thread takes at most.
func (t *normTiling) rows() int  { return t.threads / (t.slab / t.pack) }
func (t *normTiling) steps() int { return intmath.CeilDiv(t.stretch, t.rows()) }

// matrixColumns returns the number of columns in the matrix of sums, and the floats in each. See Shared::total.
func (t *normTiling) matrixColumns() (columns, floats int) {
	floats = min(t.pack, 4)
	return (1 + t.inputs) * t.slab / floats, floats
}

// addersLog2 is the logarithm of the number of threads that share the sum of one column of that matrix.
func (t *normTiling) addersLog2() int {
	columns, _ := t.matrixColumns()
	return bits.Len(uint(max(min(t.threads/columns, t.rows()/2, warpSize), 1))) - 1
}

// sharedBytes counts the stash and what follows it, as Shared lays them out.
func (t *normTiling) sharedBytes() int {
	columns, floats := t.matrixColumns()
	return t.capacity*t.inputs*t.threads*wideBytes + 4*((2*recordFloats+coefficientFloats)*t.slab+t.rows()*(columns|1)*floats)
}

// sizeStash sets capacity to as many of a thread's positions as keep the block's shared memory within limit. It
// exceeds the limit if it must, since a ring that cannot hold them all needs one slot more than Reader::kAhead.
func (t *normTiling) sizeStash(limit int) {
	if t.capacity = 0; t.pack > 1 {
		least := 8/t.inputs + 1
		t.capacity = min(max((limit-t.sharedBytes())/(t.inputs*t.threads*wideBytes), least), t.steps())
	}
}

// sectorBytes is the smallest read from device memory.
const sectorBytes = 32

// tileNorm prefers one launch, with fewer threads in a block if its shared memory would not fit. Otherwise each pass is a launch.
func (b *Backend) tileNorm(s normShape) normTiling {
	t, ok := s.oneLaunchTiling(b.gpu.Multiprocessors, b.mostInCluster())
	for ; ok && t.threads >= t.slab; t.threads /= 2 {
		t.sizeStash(sharedBytesPerBlock(b.gpu.Properties, min(intmath.CeilDiv(t.blocks(), b.gpu.Multiprocessors), 2)))
		if t.sharedBytes() <= b.gpu.SharedBytes && t.steps() <= mostSteps {
			return t
		}
		ok = t.threads > warpSize
	}
	t = s.splitTiling(b.gpu.Multiprocessors)
	t.sizeStash(0)
	return t
}

// oneLaunchTiling takes the widest slabs of whole groups that still give nearly every multiprocessor a block. If
// there are still too few blocks, it cuts the positions among a cluster. It reports whether that is quicker
// than two launches, which it is unless a large norm would leave the GPU part idle or read memory in
// narrow pieces. The limits are from timings on an H200.
func (s normShape) oneLaunchTiling(multiprocessors, mostInCluster int) (t normTiling, quicker bool) {
	const widestSlab, lineBytes, longColumn, shortestStretch, heavyPacks = 256, 128, 1024, 64, 16384
	t = normTiling{normShape: s, slab: s.groupSize, stretch: s.positions, oneLaunch: true}
	for t.slab%s.pack != 0 || t.slab < s.channels && t.slab*s.elementBytes < sectorBytes {
		t.slab += s.groupSize
	}
	for 2*t.slab <= min(s.channels, widestSlab) {
		wanted, bytes := multiprocessors*7/8, t.slab*s.elementBytes
		if s.positions >= longColumn && mostInCluster > 1 && (bytes < lineBytes || bytes%sectorBytes != 0) {
			wanted /= 2 // A cluster of two restores the number of blocks, and wider slabs read whole cache lines.
		}
		if s.samples*intmath.CeilDiv(s.channels, 2*t.slab) < wanted {
			break
		}
		t.slab *= 2
	}
	packs := func() int { return t.stretch * t.slab / s.pack }
	for cluster := 2; cluster <= mostInCluster && s.positions >= cluster*shortestStretch; cluster *= 2 {
		// A cluster's blocks must be neighbours on the chip, so large ones fit only with room to spare.
		room := multiprocessors
		if cluster > 2 && packs()*s.inputs >= heavyPacks/4 {
			room /= 2
		}
		if 2*t.blocks() > room {
			break
		}
		t.stretch = intmath.CeilDiv(s.positions, cluster)
	}
	t.threads = min(intmath.PowerOfTwo(max(packs(), t.slab, 2*warpSize)), groupNormThreads)
	if t.stretches() > 2 && 2*t.blocks() > multiprocessors && t.slab <= groupNormThreads/2 {
		t.threads = min(t.threads, groupNormThreads/2)
	}
	wasteful := t.blocks() < multiprocessors*3/4 || t.slab*s.elementBytes < 2*sectorBytes && t.slab < s.channels
	return t, !wasteful || packs()*s.inputs <= heavyPacks
}

// splitTiling is for two launches. It takes slabs as wide as a block, which may cut groups, and enough stretches to fill the GPU.
func (s normShape) splitTiling(multiprocessors int) normTiling {
	const threads = 256
	slabs := intmath.CeilDiv(s.channels, threads)
	t := normTiling{normShape: s, slab: intmath.RoundUp(intmath.CeilDiv(s.channels, slabs), s.pack), threads: threads}
	stretch := intmath.CeilDiv(s.positions, max(2*multiprocessors/(s.samples*slabs), 1))
	t.stretch = min(max(stretch, fewestSteps*t.rows()), mostSteps*t.rows())
	return t
}
