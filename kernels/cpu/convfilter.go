package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// ConvBackwardFilter multiplies the transposed windows by dy. A unit of the sum
// is some input channels at every tap, as rows, by some output channels.
func (b *backend) ConvBackwardFilter(dw, dy, x kernels.View, c kernels.Conv) {
	b.begin()
	defer b.end()
	v, above := windowsOf(x, dy, dw, c), imageOf(dy)
	if c.Groups > 1 && c.Groups == v.channels && c.Groups == above.channels {
		b.depthwiseFilter(dw, above, v)
		return
	}
	inputs := evenCut(v.channels/c.Groups, max(16, 288/v.taps()), 16)
	outputs := evenCut(above.channels/c.Groups, 128, 64)
	units, patches := c.Groups*inputs.count()*outputs.count(), v.patches(productDepth)
	parts := partsFor(units, min(patches.count(), dy.Len()/above.channels/(2*productDepth)))
	locate := func(unit int) (group, input, ins, output, outs int) {
		input, ins = inputs.piece(unit % inputs.count())
		unit /= inputs.count()
		output, outs = outputs.piece(unit % outputs.count())
		group = unit / outputs.count()
		return group, input, ins, group*outputs.total + output, outs
	}
	b.accumulate(units, parts, v.taps()*inputs.size, outputs.size, func(w *worker, unit, part int, sum simd.Mat) {
		group, input, ins, output, outs := locate(unit)
		start := w.position
		for i, end := share(patches.count(), parts, part); i < end; i++ {
			p := patches.patch(i)
			band := w.band(windows{v.slice(group*inputs.total+input, ins), v.down, v.across}, p)
			a := factor{ptr: band.Ptr, starts: w.spaced(band.taps, ins, 1), taps: band.lines, depth: p.cols, step: band.step}
			for j, cols := range (cut{outs, w.Width}).pieces {
				panel := w.copyOf(p.stops(), cols, above.pixel(p.sample, p.row, p.col).at(0, output+j))
				w.multiply(len(a.starts), cols, sum.At(0, j), a, panel, none, sum.At(0, j))
			}
			w.position = start
		}
	}, func(w *worker, unit int, sum simd.Mat) {
		_, input, ins, output, outs := locate(unit)
		for tap := range v.taps() {
			filters := rowsOf(dw, v.taps()*inputs.total).at(output, tap*inputs.total+input)
			w.store(ins, outs, filters.transposed(), sum.At(tap*ins, 0))
		}
	})
}

func (b *backend) depthwiseFilter(dw kernels.View, dy image, v windows) {
	patches := v.patches(max(blockSize/v.channels, 64))
	parts := partsFor(1, patches.count())
	b.accumulate(1, parts, v.taps(), v.channels, func(w *worker, _, part int, total simd.Mat) {
		start := w.position
		for i, end := share(patches.count(), parts, part); i < end; i++ {
			p := patches.patch(i)
			band, above := w.band(v, p), w.read(p.stops(), v.channels, dy.pixel(p.sample, p.row, p.col))
			for tap := range band.taps {
				sum := w.filled(v.channels, 0)
				for line := range band.lines {
					w.Map(kernels.MulAdd)(p.cols, v.channels, sum, band.seen(line, tap), above.At(line*p.cols, 0), sum, 0, 0)
				}
				w.addTo(1, v.channels, total.At(tap, 0), sum)
			}
			w.position = start
		}
	}, func(w *worker, _ int, total simd.Mat) {
		w.store(v.taps(), v.channels, rowsOf(dw, v.taps()).transposed(), total)
	})
}
