package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// A plane is some channels of one sample, as float32 with a row for each pixel.
type plane struct {
	simd.Mat
	height, width, channels int
}

func (p plane) pixel(row, col int) simd.Mat { return p.At(row*p.width+col, 0) }

// eachPlane runs a whole kernel. draw makes a plane of dst from those of the
// sources, of which the second may be absent.
func (b *backend) eachPlane(dst, first, second kernels.View, draw func(w *worker, dst, first, second plane)) {
	b.begin()
	defer b.end()
	out := imageOf(dst)
	wanted := min(2*len(b.workers), intmath.CeilDiv(max(dst.Len(), first.Len()), blockSize))
	channels := evenCut(out.channels, out.channels/intmath.CeilDiv(wanted, out.samples), 16)
	b.each(out.samples*channels.count(), func(w *worker, task int) {
		channel, n := channels.piece(task % channels.count())
		corner := func(im image) matrix { return im.pixel(task/channels.count(), 0, 0).at(0, channel) }
		source := func(im image) plane { return plane{w.read(im.height*im.width, n, corner(im)), im.height, im.width, n} }
		result := plane{w.stage(out.height*out.width, n, corner(out)), out.height, out.width, n}
		draw(w, result, source(imageOf(first)), source(imageOf(second)))
		w.store(out.height*out.width, n, corner(out), result.Mat)
	})
}

// A poolTap is one place in the windows of n neighbouring outputs, from first
// on, for all of which it is inside the image. The first reads pixel (row, col).
type poolTap struct {
	number             float32
	first, n, row, col int
	stride             int
}

// in returns the pixels that the tap reads, as rows.
func (t poolTap) in(p plane) simd.Mat { return strided(p.pixel(t.row, t.col), t.stride*p.Stride) }

// poolTaps yields the taps of a row of y, in row-major order.
func poolTaps(p kernels.Pool, x, y plane, row int) func(yield func(poolTap) bool) {
	return func(yield func(poolTap) bool) {
		top, stride := row*p.Stride[0]-p.Padding[0], p.Stride[1]
		for r := max(0, -top); r < min(p.Size[0], x.height-top); r++ {
			for s := range p.Size[1] {
				left := s - p.Padding[1]
				first, end := intmath.CeilDiv(max(0, -left), stride), min(y.width, intmath.CeilDiv(max(0, x.width-left), stride))
				if first < end && !yield(poolTap{float32(r*p.Size[1] + s), first, end - first, top + r, left + first*stride, stride}) {
					return
				}
			}
		}
	}
}

func (b *backend) Pool(y, x kernels.View, p kernels.Pool) {
	op, initial, weight := kernels.Axpby, float32(0), 1/float32(p.Size[0]*p.Size[1])
	if p.Max {
		op, initial = kernels.Max, negativeInfinity
	}
	b.eachPlane(y, x, kernels.View{}, func(w *worker, y, x, _ plane) {
		for row := range y.height {
			w.fill(y.width, y.channels, y.pixel(row, 0), initial)
			for t := range poolTaps(p, x, y, row) {
				w.Map(op)(t.n, y.channels, y.pixel(row, t.first), t.in(x), y.pixel(row, t.first), none, weight, 1)
			}
		}
	})
}

func (b *backend) PoolBackward(dx, dy, x kernels.View, p kernels.Pool) {
	weight := 1 / float32(p.Size[0]*p.Size[1])
	b.eachPlane(dx, dy, x, func(w *worker, dx, dy, x plane) {
		best, winner := w.mat(dy.width, dy.channels), w.mat(dy.width, dy.channels)
		cleared := 0 // rows of dx are cleared as they are reached, to find them in the cache
		clearTo := func(end int) {
			for ; cleared < end; cleared++ {
				w.fill(dx.width, dx.channels, dx.pixel(cleared, 0), 0)
			}
		}
		for row := range dy.height {
			if p.Max {
				w.fill(dy.width, dy.channels, best, negativeInfinity)
				w.fill(dy.width, dy.channels, winner, -1)
				for t := range poolTaps(p, x, dy, row) {
					w.TrackMax(t.n, dy.channels, best.At(t.first, 0), winner.At(t.first, 0), t.in(x), t.number)
				}
			}
			for t := range poolTaps(p, dx, dy, row) {
				if clearTo(t.row + 1); p.Max {
					w.MaxGrad(t.n, dy.channels, t.in(dx), dy.pixel(row, t.first), winner.At(t.first, 0), t.number)
				} else {
					w.combine(t.n, dy.channels, t.in(dx), weight, dy.pixel(row, t.first), 1, t.in(dx))
				}
			}
		}
		clearTo(dx.height)
	})
}

// A link says that a position of a resized axis takes a share of one of the original.
type link struct {
	resized, original int
	weight            float32
}

func links(resized, original int, bilinear bool) []link {
	all := make([]link, 0, 2*resized)
	for i := range resized {
		if !bilinear {
			all = append(all, link{i, min(int(float32(i)*(float32(original)/float32(resized))), original-1), 1})
			continue
		}
		centre := max(0, (float64(i)+0.5)*float64(original)/float64(resized)-0.5)
		below := int(centre)
		if above := float32(centre - float64(below)); above > 0 && below+1 < original {
			all = append(all, link{i, below, 1 - above}, link{i, below + 1, above})
		} else {
			all = append(all, link{i, below, 1})
		}
	}
	return all
}

// Resize widens each row that it needs once, and adds shares of it to rows of y.
func (b *backend) Resize(y, x kernels.View, bilinear bool) {
	down, across := links(y.Shape[2], x.Shape[2], bilinear), links(y.Shape[3], x.Shape[3], bilinear)
	b.eachPlane(y, x, kernels.View{}, func(w *worker, y, x, _ plane) {
		wide, held := [2]simd.Mat{w.mat(y.width, y.channels), w.mat(y.width, y.channels)}, [2]int{-1, -1}
		written := -1
		for _, d := range down {
			slot := d.original % 2
			if held[slot] != d.original {
				held[slot] = d.original
				done := -1
				for _, a := range across {
					w.contribute(1, y.channels, wide[slot].At(a.resized, 0), x.pixel(d.original, a.original), a.weight, a.resized > done)
					done = a.resized
				}
			}
			w.contribute(y.width, y.channels, y.pixel(d.resized, 0), wide[slot], d.weight, d.resized > written)
			written = d.resized
		}
	})
}

// contribute adds weight·x to y, or if it is the first to, replaces y with that.
func (w *worker) contribute(rows, cols int, y, x simd.Mat, weight float32, first bool) {
	if first {
		w.scale(rows, cols, y, x, weight)
	} else {
		w.combine(rows, cols, y, weight, x, 1, y)
	}
}

func (b *backend) ResizeBackward(dx, dy kernels.View, bilinear bool) {
	down, across := links(dy.Shape[2], dx.Shape[2], bilinear), links(dy.Shape[3], dx.Shape[3], bilinear)
	b.eachPlane(dx, dy, kernels.View{}, func(w *worker, dx, dy, _ plane) {
		w.fill(dx.height*dx.width, dx.channels, dx.Mat, 0)
		for _, d := range down {
			for _, a := range across {
				w.contribute(1, dx.channels, dx.pixel(d.original, a.original), dy.pixel(d.resized, a.resized), d.weight*a.weight, false)
			}
		}
	})
}
