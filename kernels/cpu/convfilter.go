package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// A filterGradient multiplies the transposed windows by above, the gradient of the output, which has a pixel for each stop.
type filterGradient struct {
	windows
	above  image
	groups int
	// dw is the first tap of the first group, with a row for each channel of the
	// windows and a column for each of above.
	dw                 matrix
	nextGroup, nextTap int
	// inputs and outputs cut a group's rows and columns into units.
	inputs, outputs cut
}

// A filterUnit is some rows and columns of dw, at every tap.
type filterUnit struct {
	channel, inputs, output, outputs int
	dw                               matrix
}

func (g *filterGradient) units() int { return g.groups * g.inputs.count() * g.outputs.count() }

// refine makes units smaller, within reason, until there are so many. Unlike the number of parts, that changes no result.
func (g *filterGradient) refine(wanted int) {
	for g.units() < wanted && (g.inputs.size > 16 || g.outputs.size > 32) {
		halved := &g.inputs
		if g.outputs.size > max(g.inputs.size, 32) {
			halved = &g.outputs
		}
		*halved = evenCut(halved.total, max(halved.size/32, 1)*16, 16)
	}
}

func (g *filterGradient) unit(i int) filterUnit {
	input, inputs := g.inputs.piece(i % g.inputs.count())
	i /= g.inputs.count()
	output, outputs := g.outputs.piece(i % g.outputs.count())
	group := i / g.outputs.count()
	return filterUnit{group*g.inputs.total + input, inputs, group*g.outputs.total + output, outputs, g.dw.skip(group*g.nextGroup).at(input, output)}
}

func (b *backend) ConvBackwardFilter(dw, dy, x kernels.View, c kernels.Conv) {
	b.begin()
	defer b.end()
	g := &filterGradient{
		windows: windowsOf(x, dy, dw, c), above: imageOf(dy), groups: c.Groups,
		dw: rowsOf(dw, dw.Len()/dw.Shape[0]).transposed(), nextGroup: dw.Len() / c.Groups, nextTap: dw.Shape[1],
	}
	switch {
	case g.isDepthwise(c.Groups, g.above.channels):
		b.depthwiseFilter(g)
	case g.suitsWinograd(c.Groups, g.above.channels) && b.safeToTransform(x, dy):
		b.winogradFilter(g)
	case g.narrows(c.Groups, g.above.channels):
		g.swap()
		fallthrough
	default:
		b.directFilter(g)
	}
}

// swap slides the windows over the other image instead, with the taps in reverse, so that
// vectors run along the channels of this one. The stride must be 1.
func (g *filterGradient) swap() {
	reverse := func(s sweep, size int) sweep {
		s.stops, s.origin = size, 1-s.reach(1)-s.origin
		return s
	}
	g.windows, g.above = windows{g.above, reverse(g.down, g.height), reverse(g.across, g.width)}, g.image
	g.dw, g.nextTap = g.dw.skip((g.taps()-1)*g.nextTap).transposed(), -g.nextTap
}

func (b *backend) directFilter(g *filterGradient) {
	g.inputs = evenCut(g.channels/g.groups, max(16, 288/g.taps()), 16)
	g.outputs = evenCut(g.above.channels/g.groups, min(max(2*blockSize/(g.taps()*g.inputs.size), 128), 256), 64)
	patches := g.patches(productDepth)
	parts := partsFor(g.units(), min(patches.count(), g.stops()/(2*productDepth)))
	g.refine(intmath.CeilDiv(len(b.workers), parts))
	b.accumulate(g.units(), parts, g.taps()*g.inputs.size, g.outputs.size, func(w *worker, unit, part int, sum simd.Mat) {
		u, start := g.unit(unit), w.position
		for i, end := share(patches.count(), parts, part); i < end; i++ {
			p := patches.patch(i)
			band := w.band(g.slice(u.channel, u.inputs), p)
			a := simd.Factor{Ptr: band.Ptr, Starts: w.spaced(band.taps, u.inputs, 1), RowStride: 1, Taps: band.lines, Depth: p.cols, Step: band.step}
			above := w.paddedCopy(p.stops(), u.outputs, g.above.pixel(p.sample, p.row, p.col).at(0, u.output))
			w.multiply(len(a.Starts), u.outputs, sum, a, above, none, sum)
			w.position = start
		}
	}, func(w *worker, unit int, sum simd.Mat) {
		u := g.unit(unit)
		for tap := range g.taps() {
			w.store(u.inputs, u.outputs, u.dw.skip(tap*g.nextTap), sum.At(tap*u.inputs, 0))
		}
	})
}

func (b *backend) depthwiseFilter(g *filterGradient) {
	patches := g.patches(max(blockSize/g.channels, 64))
	parts := partsFor(1, patches.count())
	b.accumulate(1, parts, g.taps(), g.channels, func(w *worker, _, part int, total simd.Mat) {
		start := w.position
		for i, end := share(patches.count(), parts, part); i < end; i++ {
			p := patches.patch(i)
			band, above := w.band(g.windows, p), w.read(p.stops(), g.channels, g.above.pixel(p.sample, p.row, p.col))
			for tap := range band.taps {
				sum := w.filled(g.channels, 0)
				for line := range band.lines {
					w.Map(kernels.MulAdd)(p.cols, g.channels, sum, band.seen(line, tap), above.At(line*p.cols, 0), sum, 0, 0)
				}
				w.addTo(1, g.channels, total.At(tap, 0), sum)
			}
			w.position = start
		}
	}, func(w *worker, _ int, total simd.Mat) { w.store(g.taps(), g.channels, g.dw, total) })
}
