package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// A correlation multiplies each window by the filters. It is a convolution, or
// a phase of its gradient. windows.go defines stops, taps, patches and bands.
type correlation struct {
	windows
	groups int
	// filter is the first tap of the first group, with a row for each input
	// channel and a column for each output channel.
	filter                          matrix
	nextGroup, nextDown, nextAcross int // strides of the filter
	// Stop (i, j) goes to pixel corner + (i, j)·spacing of out.
	out             image
	corner, spacing [2]int
	bias            matrix
	add             image
	activation      kernels.Activation
	// factors are the whole of the images and of the filters.
	factors [2]kernels.View
}

func (b *backend) Conv(y, x, w, bias, add kernels.View, c kernels.Conv) {
	b.begin()
	defer b.end()
	channels, size := w.Shape[1], w.Len()/w.Shape[0]
	b.correlate(&correlation{
		windows: windowsOf(x, y, w, c), groups: c.Groups,
		filter: rowsOf(w, size).transposed(), nextGroup: w.Len() / c.Groups, nextDown: w.Shape[3] * channels, nextAcross: channels,
		out: imageOf(y), spacing: [2]int{1, 1}, bias: repeated(bias), add: imageOf(add), activation: c.Activation,
		factors: [2]kernels.View{x, w},
	})
}

// ConvBackwardData splits dx into phases, by position modulo the stride. Each
// is reached by some of the taps only, and is a correlation of dy with those, in reverse.
func (b *backend) ConvBackwardData(dx, dy, w kernels.View, c kernels.Conv) {
	first := b.begin()
	defer b.end()
	channels, size := w.Shape[1], w.Len()/w.Shape[0]
	for row := range min(c.Stride[0], dx.Shape[2]) {
		down, r, rStep := phase(row, dx.Shape[2], w.Shape[2], c, 0)
		for col := range min(c.Stride[1], dx.Shape[3]) {
			across, s, sStep := phase(col, dx.Shape[3], w.Shape[3], c, 1)
			start := first.position
			b.correlate(&correlation{
				windows: windows{imageOf(dy), down, across}, groups: c.Groups,
				filter:    rowsOf(w, size).at(0, (r*w.Shape[3]+s)*channels),
				nextGroup: w.Len() / c.Groups, nextDown: rStep * w.Shape[3] * channels, nextAcross: sStep * channels,
				out: imageOf(dx), corner: [2]int{row, col}, spacing: c.Stride, factors: [2]kernels.View{dy, w},
			})
			first.position = start
		}
	}
}

// phase returns the sweep over dy that gives positions first, first + stride, ... of dx,
// the filter's tap that is the sweep's first, and the step to its next.
func phase(first, size, taps int, c kernels.Conv, axis int) (s sweep, tap, step int) {
	p := c.Phase(axis, taps, first)
	last := max(p.Taps-1, 0) // A sweep runs forwards through dy, and so backwards through the taps.
	s = sweep{stops: intmath.CeilDiv(size-first, c.Stride[axis]), taps: p.Taps, origin: p.Start - last*p.Step, stride: 1, dilation: p.Step}
	return s, p.FirstTap + last*p.TapStep, -p.TapStep
}

// A method computes channels [first, first+n) of a patch, in one group, with a row of y for each stop.
type method func(w *worker, p patch, group, first, n int, y, bias, add simd.Mat)

func (b *backend) correlate(c *correlation) {
	var compute method
	switch {
	case c.taps() == 0:
		compute = func(w *worker, p patch, _, _, n int, y, _, _ simd.Mat) { w.fill(p.stops(), n, y, 0) }
	case c.isDepthwise(c.groups, c.out.channels):
		b.eachPatch(c, 1, c.channels, b.depthwise(c))
		return
	case c.suitsWinograd(c.groups, c.out.channels) && b.safeToTransform(c.factors[:]...):
		b.winograd(c)
		return
	case c.narrows(c.groups, c.out.channels) && c.taps() <= 49 && c.down.dilation == 1 && c.across.dilation == 1:
		compute = b.narrow(c)
	default:
		compute = b.direct(c)
	}
	b.eachPatch(c, c.groups, b.set.Width, compute)
}

// eachPatch shares out the output: by patches and groups, and if those are few, by multiples of unit channels.
func (b *backend) eachPatch(c *correlation, groups, unit int, compute method) {
	inputs, outputs, stops := c.channels/groups, c.out.channels/groups, c.stops()
	wanted := min(4*len(b.workers), intmath.CeilDiv(stops*max(c.out.channels, 16)*inputs*max(c.taps(), 1), smallProduct))
	fits := 4 * blockSize / (inputs * c.down.stride * c.across.stride)
	patches := c.patches(max(min(fits, 512, stops*groups/wanted), 8*simd.TileRows))
	channels := evenCut(outputs, outputs/intmath.CeilDiv(wanted, patches.count()*groups), unit)
	b.each(patches.count()*groups*channels.count(), func(w *worker, task int) {
		first, n := channels.piece(task % channels.count())
		task /= channels.count()
		group, p := task%groups, patches.patch(task/groups)
		channel := group*outputs + first
		bias, add := c.bias.at(0, channel).mat(), w.read(p.stops(), n, c.add.pixel(p.sample, p.row, p.col).at(0, channel))
		if c.spacing == [2]int{1, 1} {
			to := c.destination(p.sample, p.row, p.col).at(0, channel)
			y := w.stage(p.stops(), n, to)
			compute(w, p, group, first, n, y, bias, add)
			w.activate(c.activation, p.stops(), n, y)
			w.store(p.stops(), n, to, y)
			return
		}
		y := w.mat(p.stops(), n)
		compute(w, p, group, first, n, y, bias, add)
		for line := range p.samples * p.rows {
			w.store(p.cols, n, c.destination(p.sample+line/p.rows, p.row+line%p.rows, p.col).at(0, channel), y.At(line*p.cols, 0))
		}
	})
}

// destination returns the outputs of a row of stops, from col on.
func (c *correlation) destination(sample, row, col int) matrix {
	to := c.out.pixel(sample, c.corner[0]+row*c.spacing[0], c.corner[1]+col*c.spacing[1])
	to.rowStride *= c.spacing[1]
	return to
}

func (c *correlation) filterAt(group, tap int) matrix {
	return c.filter.skip(group*c.nextGroup + tap/c.across.taps*c.nextDown + tap%c.across.taps*c.nextAcross)
}

// direct packs the filters as panels, with a row for each tap and input channel,
// and returns the method that multiplies a band's windows by them.
func (b *backend) direct(c *correlation) method {
	inputs, outputs := c.channels/c.groups, cut{c.out.channels / c.groups, b.set.Width}
	depth := c.taps() * inputs
	panels := b.workers[0].mat(c.groups*outputs.count()*depth, min(outputs.size, outputs.total))
	b.eachSpan(rowBlocks(c.groups*outputs.count()*c.taps(), inputs*panels.Stride), func(w *worker, first, n int) {
		for i := first; i < first+n; i++ {
			panel := i / c.taps()
			j, cols := outputs.piece(panel % outputs.count())
			w.load(inputs, cols, panels.At(i*inputs, 0), c.filterAt(panel/outputs.count(), i%c.taps()).at(0, j))
		}
	})
	return func(w *worker, p patch, group, first, n int, y, bias, add simd.Mat) {
		band := w.band(c.slice(group*inputs, inputs), p)
		a := simd.Factor{Ptr: band.Ptr, Starts: w.spaced(band.lines, p.cols, band.step), RowStride: 1, Depth: inputs, Step: 1}
		taps := band.taps
		if c.across.dilation == 1 { // then a row of a window is one run
			a.Depth, taps = inputs*c.across.taps, w.spaced(oneTap, c.down.taps, band.taps[min(c.across.taps, len(taps)-1)])
		}
		for j, cols := range (cut{n, outputs.size}).pieces {
			panel := panels.At((group*outputs.count()+(first+j)/outputs.size)*depth, 0)
			y, bias, add := y.At(0, j), optionalAt(bias, 0, j), optionalAt(add, 0, j)
			for tap, count := range evenCut(len(taps), 4*productDepth/a.Depth, 1).pieces {
				a.Taps = taps[tap:][:count]
				w.multiply(p.stops(), cols, y, a, panel.At(tap*a.Depth, 0), bias, add)
				bias, add = none, y
			}
		}
	}
}

// narrow fills vectors with taps where outputs are too few. It multiplies every
// pixel by all taps, and then each stop collects its terms from its neighbours.
func (b *backend) narrow(c *correlation) method {
	inputs, outputs := c.channels/c.groups, c.out.channels/c.groups
	filters := b.workers[0].mat(c.groups*inputs, intmath.RoundUp(c.taps()*outputs, 16))
	for i := range c.groups * c.taps() {
		group, tap := i/c.taps(), i%c.taps()
		b.workers[0].load(inputs, outputs, filters.At(group*inputs, tap*outputs), c.filterAt(group, tap))
	}
	return func(w *worker, p patch, group, _, n int, y, bias, add simd.Mat) {
		band := w.band(c.slice(group*inputs, inputs), p)
		pixels := p.samples * c.down.reach(p.rows) * c.across.reach(p.cols)
		terms := w.mat(pixels, filters.Stride)
		w.multiply(pixels, c.taps()*n, terms, byRows(band.Mat, inputs), filters.At(group*inputs, 0), none, none)
		w.sumTaps(band, p.cols, n, y, bias, add, func(line, tap int, sum, before simd.Mat) {
			w.combine(p.cols, n, sum, 1, terms.At((band.lines[line]+band.taps[tap])/inputs, tap*n), 1, before)
		})
	}
}

// sumTaps makes y one line of cols stops at a time. include sets sum to before plus a tap's term.
func (w *worker) sumTaps(band band, cols, n int, y, bias, add simd.Mat, include func(line, tap int, sum, before simd.Mat)) {
	bias = w.readOr(0, 1, n, matrixOf(bias))
	sum := w.padded(cols, n)
	for line := range band.lines {
		before := bias
		for tap := range band.taps {
			include(line, tap, sum, before)
			before = sum
		}
		if add.Ptr != nil {
			w.addTo(cols, n, sum, add.At(line*cols, 0))
		}
		w.load(cols, n, y.At(line*cols, 0), matrixOf(sum))
	}
}

// depthwise is for groups of one channel, where vectors must run across groups.
func (b *backend) depthwise(c *correlation) method {
	filters := b.workers[0].mat(c.taps(), c.channels)
	for tap := range c.taps() {
		weights := c.filterAt(0, tap)
		weights.colStride = c.nextGroup
		loadRow(filters.Row(tap, c.channels), weights)
	}
	return func(w *worker, p patch, _, _, n int, y, bias, add simd.Mat) {
		band := w.band(c.windows, p)
		w.sumTaps(band, p.cols, n, y, bias, add, func(line, tap int, sum, before simd.Mat) {
			w.Map(kernels.MulAdd)(p.cols, n, sum, band.seen(line, tap), everyRow(filters, tap), before, 0, 0)
		})
	}
}
