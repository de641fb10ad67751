package cpu

import (
	"sync/atomic"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// Winograd's F(4×4, 3×3), as in Lavin and Gray, "Fast algorithms for
// convolutional neural networks", makes a square of 4 by 4 outputs with 36
// multiplications instead of 144. Inputs and filters are each expanded to 36
// planes, each pair of planes is a matrix product over the channels, and the 36
// results contract to the square.
//
// It rounds a few times worse than a direct sum, and relative to the largest
// value near the square.
const (
	squareSide = 4
	pointsSide = 6
	points     = pointsSide * pointsSide
)

// suitsWinograd reports whether there are enough channels to pay for expanding
// the inputs, and enough squares to pay for expanding the filters.
func (v windows) suitsWinograd(groups, outputs int) bool {
	for _, s := range []sweep{v.down, v.across} {
		if s.taps != 3 || s.stride != 1 || s.dilation != 1 || s.stops < 3 {
			return false
		}
	}
	return min(v.channels, outputs) >= 16*groups && v.squares(pointsSide).stops() >= 16
}

// safeToTransform reports whether dense views are free of NaN and of values so large that
// a transform could overflow. One of those would spoil whole squares.
func (b *backend) safeToTransform(views ...kernels.View) bool {
	const limit = 1e30 // on a block's sum of squares
	var tooLarge atomic.Bool
	for _, v := range views {
		b.eachSpan(cut{v.Len(), spanBlock}, func(w *worker, first, n int) {
			x, squares := w.read(1, n, spanOf(v.Addr, v.DType, first)), take[float32](w, 1)
			if w.RowDot(1, n, simd.ColumnOf(squares), x, x); !(squares[0] < limit) {
				tooLarge.Store(true)
			}
		})
	}
	return !tooLarge.Load()
}

// squares returns windows of side by side pixels, one for each square of v's stops.
func (v windows) squares(side int) windows {
	for _, s := range []*sweep{&v.down, &v.across} {
		s.stops, s.taps, s.stride = intmath.CeilDiv(s.stops, squareSide), side, squareSide
	}
	return v
}

type transform func(rows, cols int, y, x simd.Planes)

// planes returns n matrices that do not compete for the cache's sets.
func (w *worker) planes(n, rows, cols int) simd.Planes {
	all := w.padded(n, rows*cols)
	return simd.Planes{Mat: strided(all, cols), Gap: all.Stride}
}

// A strip is a row of squares of side by side pixels, squareSide apart. Its
// planes are the rows of pixels, and each pixel is a row in one.
type strip struct {
	simd.Planes
	squares, side, channels int
}

// halfway returns room for a strip that has been transformed down, and its length.
func (w *worker) halfway(s strip) (simd.Planes, int) {
	width := (s.squares-1)*squareSide + s.side
	return w.planes(pointsSide, width, s.channels), width * s.channels
}

// acrossRow returns a row of a halfway strip with a plane for each column of a square,
// and the planes that go with it among all the points.
func acrossRow(half, all simd.Planes, row int) (pixels, planes simd.Planes) {
	pixels = simd.Planes{Mat: strided(half.Plane(row), squareSide*half.Stride), Gap: half.Stride}
	return pixels, simd.Planes{Mat: all.Plane(row * pointsSide), Gap: all.Gap}
}

// expand transforms s down and across, into one row for each square in all the points' planes.
func (w *worker) expand(f transform, all simd.Planes, s strip) {
	start := w.position
	half, length := w.halfway(s)
	f(1, length, half, s.Planes)
	for row := range pointsSide {
		pixels, planes := acrossRow(half, all, row)
		f(s.squares, s.channels, planes, pixels)
	}
	w.position = start
}

// contract goes the other way.
func (w *worker) contract(f transform, s strip, all simd.Planes) {
	start := w.position
	half, length := w.halfway(s)
	for row := range pointsSide {
		pixels, planes := acrossRow(half, all, row)
		f(s.squares, s.channels, pixels, planes)
	}
	f(1, length, s.Planes, half)
	w.position = start
}

// expandPatch returns the points' planes, with a row for each square of p.
func (w *worker) expandPatch(f transform, squares windows, p patch) simd.Planes {
	all := w.planes(points, p.stops(), squares.channels)
	start := w.position
	band := w.band(squares, p)
	for line, offset := range band.lines {
		pixels := simd.Planes{Mat: band.At(0, offset), Gap: band.pitch}
		w.expand(f, all.From(line*p.cols), strip{pixels, p.cols, squares.down.taps, squares.channels})
	}
	w.position = start
	return all
}

// filterRows is how many input channels of a panel of filters are transformed at a time.
const filterRows = 16

// filterStrip returns room for 9 taps of so many weights each, as one square.
func (w *worker) filterStrip(weights int) strip { return strip{w.planes(3, 3, weights), 1, 3, weights} }

func (s strip) tap(tap, stride int) simd.Mat { return strided(s.Plane(tap/3).At(tap%3, 0), stride) }

// expandFilters returns, for each group and panel, the points' planes with a row for each input channel.
func (b *backend) expandFilters(c *correlation, outputs cut) []simd.Planes {
	inputs := cut{c.channels / c.groups, filterRows}
	panels := make([]simd.Planes, c.groups*outputs.count())
	for i := range panels {
		_, cols := outputs.piece(i % outputs.count())
		panels[i] = b.workers[0].planes(points, inputs.total, cols)
	}
	b.each(len(panels)*inputs.count(), func(w *worker, task int) {
		panel := task / inputs.count()
		input, rows := inputs.piece(task % inputs.count())
		output, cols := outputs.piece(panel % outputs.count())
		taps := w.filterStrip(rows * cols)
		for tap := range c.taps() {
			w.load(rows, cols, taps.tap(tap, cols), c.filterAt(panel/outputs.count(), tap).at(input, output))
		}
		w.expand(w.WinogradFilter, panels[panel].From(input), taps)
	})
	return panels
}

func (b *backend) winograd(c *correlation) {
	inputs, outputs := c.channels/c.groups, cut{c.out.channels / c.groups, b.set.Width}
	filters, squares := b.expandFilters(c, outputs), c.squares(pointsSide)
	patches := squares.patches(min(max(squares.stops()*len(filters)/len(b.workers), simd.TileRows), 8*simd.TileRows))
	shares := evenCut(outputs.count(), outputs.count()/intmath.CeilDiv(len(b.workers), patches.count()*c.groups), 1)
	b.each(patches.count()*c.groups*shares.count(), func(w *worker, task int) {
		first, n := shares.piece(task % shares.count())
		task /= shares.count()
		group, p := task%c.groups, patches.patch(task/c.groups)
		x := w.expandPatch(w.WinogradInput, squares.slice(group*inputs, inputs), p)
		start := w.position
		for panel := first; panel < first+n; panel++ {
			output, cols := outputs.piece(panel)
			y, filter := w.planes(points, p.stops(), cols), filters[group*outputs.count()+panel]
			for point := range points {
				w.prefetch(p.stops(), inputs, cols, matrixOf(filter.Plane(point+1)))
				w.multiply(p.stops(), cols, y.Plane(point), byRows(x.Plane(point), inputs), filter.Plane(point), none, none)
			}
			c.storeSquares(w, p, group*outputs.total+output, cols, y)
			w.position = start
		}
	})
}

// storeSquares writes n channels of the output, leaving out what lies past its edges.
func (c *correlation) storeSquares(w *worker, p patch, channel, n int, all simd.Planes) {
	s := strip{w.planes(squareSide, squareSide*p.cols, n), p.cols, squareSide, n}
	left := p.col * squareSide
	width, bias := min(p.cols*squareSide, c.across.stops-left), w.readOr(0, 1, n, c.bias.at(0, channel))
	start := w.position
	for line := range p.samples * p.rows {
		w.contract(w.WinogradOutput, s, all.From(line*p.cols))
		sample, top := p.sample+line/p.rows, (p.row+line%p.rows)*squareSide
		for row := range min(squareSide, c.down.stops-top) {
			if c.add.present() {
				w.addTo(width, n, s.Plane(row), w.read(width, n, c.add.pixel(sample, top+row, left).at(0, channel)))
			}
			to := c.destination(sample, top+row, left).at(0, channel)
			y := w.stage(width, n, to)
			w.combine(width, n, y, 1, s.Plane(row), 1, bias)
			w.activate(c.activation, width, n, y)
			w.store(width, n, to, y)
			w.position = start
		}
	}
}

// winogradFilter sums, at each point, the products of the expanded x and dy over all squares.
func (b *backend) winogradFilter(g *filterGradient) {
	x := g.squares(pointsSide)
	dy := windows{g.above, sweep{stops: g.above.height, dilation: 1}, sweep{stops: g.above.width, dilation: 1}}.squares(squareSide)
	// Large units repeat fewer expansions, but need many squares to give every thread a part.
	side := 64
	if x.stops() >= 512 {
		side = 128
	}
	g.inputs, g.outputs = evenCut(g.channels/g.groups, side, 16), evenCut(g.above.channels/g.groups, side, 16)
	patches := x.patches(side)
	parts := partsFor(2*g.units(), patches.count())
	g.refine(intmath.CeilDiv(len(b.workers), parts))
	gap := oddLines(g.inputs.size * g.outputs.size)
	b.accumulate(g.units(), parts, points, gap, func(w *worker, unit, part int, sum simd.Mat) {
		u, start := g.unit(unit), w.position
		for i, end := share(patches.count(), parts, part); i < end; i++ {
			p := patches.patch(i)
			left := w.expandPatch(w.WinogradInput, x.slice(u.channel, u.inputs), p)
			right := w.expandPatch(w.WinogradOutputGrad, dy.slice(u.output, u.outputs), p)
			for point := range points {
				total := strided(sum.At(point, 0), u.outputs)
				w.multiply(u.inputs, u.outputs, total, byColumns(left.Plane(point), p.stops()), right.Plane(point), none, total)
			}
			w.position = start
		}
	}, func(w *worker, unit int, sum simd.Mat) {
		u, start := g.unit(unit), w.position
		for input, rows := range (cut{u.inputs, filterRows}).pieces {
			taps := w.filterStrip(rows * u.outputs)
			w.contract(w.WinogradFilterGrad, taps, simd.Planes{Mat: sum.At(0, input*u.outputs), Gap: gap})
			for tap := range g.taps() {
				w.store(rows, u.outputs, u.dw.skip(tap*g.nextTap).at(input, 0), taps.tap(tap, u.outputs))
			}
			w.position = start
		}
	})
}
