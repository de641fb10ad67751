package cuda

import (
	"fmt"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

// Our own convolutions are products over windows of an image, with a batch for
// each group. The letters are those of [kernels.Conv].

// ownConv does a pass with no vendor library.
func (b *Backend) ownConv(c convolution) {
	if suitsGrouped(c) {
		b.runGrouped(c)
		return
	}
	s := newConvShape(c)
	switch c.pass {
	case cudnn.Forward:
		if !b.runPlain(&plainPass{convShape: s, target: c.y.Addr, source: c.x.Addr, w: c.w.Addr, bias: c.bias.Addr, add: c.add.Addr}) {
			p := s.forward(c.y, c.x, c.w)
			p.c.bias, p.c.add, p.c.activation = c.bias.Addr, c.add.Addr, int32(c.Activation)
			b.runProduct(&p)
		}
	case cudnn.BackwardData:
		if b.runPlain(&plainPass{convShape: s, backward: true, target: c.x.Addr, source: c.y.Addr, w: c.w.Addr}) {
			return
		}
		for row := range min(c.Stride[0], s.x.height) {
			for column := range min(c.Stride[1], s.x.width) {
				p := s.backwardData(c.x, c.y, c.w, [2]int{row, column})
				b.runProduct(&p)
			}
		}
	case cudnn.BackwardFilter:
		if b.suitsHalo(s, c.w.Addr|c.y.Addr|c.x.Addr) && s.taps[1] == haloFilterTaps {
			b.runHaloFilter(s, c.w, c.y, c.x)
			return
		}
		p := s.backwardFilter(c.w, c.y, c.x)
		b.runProduct(&p)
	}
}

// images is the size of channels-last images.
type images struct{ count, height, width, channels int }

func (i images) pixels() loops { return loops{i.count, i.height, i.width} }

func (i images) steps() steps { return i.pixels().dense(i.channels) }

// A sweep is how windows pass along one side of an image. See [windows].
type sweep struct{ start, pixelMove, tapMove int }

// windows looks at the images at data, a group of channels for each batch.
func (i images) windows(data kernels.Addr, dtype kernels.DType, groups int, down, across sweep) windows {
	s := i.steps()
	return windows{
		data:      advance(data, dtype, down.start*s[1]+across.start*s[2]),
		batch:     i.channels / groups,
		pixels:    steps{s[0], down.pixelMove * s[1], across.pixelMove * s[2]},
		taps:      steps{down.tapMove * s[1], across.tapMove * s[2], 1},
		size:      [2]int32{int32(i.height), int32(i.width)},
		start:     [2]int32{int32(down.start), int32(across.start)},
		pixelMove: [2]int32{int32(down.pixelMove), int32(across.pixelMove)},
		tapMove:   [2]int32{int32(down.tapMove), int32(across.tapMove)},
	}
}

type convShape struct {
	kernels.Conv
	x, y    images
	taps    loops // (R, S, C/Groups)
	filters int   // K/Groups
	dtype   kernels.DType
}

func newConvShape(c convolution) convShape {
	x, w, y := c.x, c.w, c.y
	if side := max(x.Shape[2]+2*c.Padding[0], x.Shape[3]+2*c.Padding[1]); side >= longestAxis {
		check(fmt.Errorf("a convolution's padded side must be under %d, got %d", longestAxis, side))
	}
	size := func(v kernels.View) images { return images{v.Shape[0], v.Shape[2], v.Shape[3], v.Shape[1]} }
	return convShape{c.Conv, size(x), size(y), loops{w.Shape[2], w.Shape[3], w.Shape[1]}, w.Shape[0] / c.Groups, x.DType}
}

// plain reports a convolution with no groups, stride or dilation.
func (s convShape) plain() bool {
	return s.Groups == 1 && s.Stride == [2]int{1, 1} && s.Dilation == [2]int{1, 1}
}

// product starts a product with n columns that writes to out.
func (s convShape) product(out kernels.View, n int) product {
	return product{
		c:       output{data: out.Addr, dtype: int32(out.DType), biasType: int32(kernels.Float32)},
		batches: s.Groups, n: n, dtype: s.dtype, tf32: s.TF32,
		direct: s.Groups >= 4 && n < 4,
	}
}

// forwardSweep is from y's pixels to x's, along one side.
func (s convShape) forwardSweep(side int) sweep {
	return sweep{-s.Padding[side], s.Stride[side], s.Dilation[side]}
}

// forward is y[pixel, filter] = Σ x[pixel, tap]·w[filter, tap].
func (s convShape) forward(y, x, w kernels.View) product {
	p := s.product(y, s.filters)
	p.m, p.k = s.y.pixels(), s.taps
	p.a = s.x.windows(x.Addr, s.dtype, s.Groups, s.forwardSweep(0), s.forwardSweep(1))
	p.b = weights{data: w.Addr, batch: s.filters * s.taps.size(), k: s.taps.dense(1), n: s.taps.size()}
	p.c.batch, p.c.m, p.c.n, p.c.biasBatch = s.filters, s.y.steps(), 1, s.filters
	return p
}

// backwardSweep is from the pixels of one of x's phases to y's.
func backwardSweep(p kernels.Phase) sweep { return sweep{p.Start, 1, -p.Step} }

// backwardData is dx[pixel, c] = Σ dy[pixel, (r, s, filter)]·w[filter, r, s, c], for
// the pixels of one phase down and one across.
func (s convShape) backwardData(dx, dy, w kernels.View, first [2]int) product {
	down, across, channels := s.Phase(0, s.taps[0], first[0]), s.Phase(1, s.taps[1], first[1]), s.taps[2]
	pixel, tap := s.x.steps(), s.taps.dense(1)
	p := s.product(dx, channels)
	p.m = loops{s.x.count, intmath.CeilDiv(s.x.height-first[0], s.Stride[0]), intmath.CeilDiv(s.x.width-first[1], s.Stride[1])}
	p.k, p.bDown = loops{down.Taps, across.Taps, s.filters}, true
	p.a = s.y.windows(dy.Addr, s.dtype, s.Groups, backwardSweep(down), backwardSweep(across))
	p.b = weights{
		data:  advance(w.Addr, s.dtype, down.FirstTap*tap[0]+across.FirstTap*tap[1]),
		batch: s.filters * s.taps.size(), k: steps{down.TapStep * tap[0], across.TapStep * tap[1], s.taps.size()}, n: 1,
	}
	p.c.data = advance(dx.Addr, dx.DType, first[0]*pixel[1]+first[1]*pixel[2])
	p.c.batch, p.c.m, p.c.n = channels, steps{pixel[0], s.Stride[0] * pixel[1], s.Stride[1] * pixel[2]}, 1
	return p
}

// backwardFilter is dw[filter, tap] = Σ x[pixel, tap]·dy[pixel, filter].
func (s convShape) backwardFilter(dw, dy, x kernels.View) product {
	if s.fewFilters() {
		return s.backwardFewFilters(dw, dy, x)
	}
	p := s.product(dw, s.filters)
	p.m, p.k, p.aDown, p.bDown = s.taps, s.y.pixels(), true, true
	p.a = s.x.windows(x.Addr, s.dtype, s.Groups, s.forwardSweep(0), s.forwardSweep(1))
	p.b = weights{data: dy.Addr, batch: s.filters, k: s.y.steps(), n: 1}
	p.c.batch, p.c.m, p.c.n = s.filters*s.taps.size(), s.taps.dense(1), s.taps.size()
	return p
}

// fewFilters reports a layer with many inputs and few outputs, such as a model's last. The usual
// product for its filters' gradient would read x once for every tap, only to fill a few columns
// of a tile. So the windows slide over dy, which is small, and x is read once.
func (s convShape) fewFilters() bool {
	return s.plain() && s.filters*s.taps[0]*s.taps[1] <= thinAxis && s.filters < s.x.channels
}

// backwardFewFilters is dw[filter, r, s, c] = Σ dy[pixel, (r, s, filter)]·x[pixel, c].
func (s convShape) backwardFewFilters(dw, dy, x kernels.View) product {
	tap := s.taps.dense(1)
	p := s.product(dw, s.x.channels)
	p.m, p.k, p.aDown, p.bDown = loops{s.taps[0], s.taps[1], s.filters}, s.x.pixels(), true, true
	p.a = s.y.windows(dy.Addr, s.dtype, 1, backwardSweep(s.Phase(0, s.taps[0], 0)), backwardSweep(s.Phase(1, s.taps[1], 0)))
	p.b = weights{data: x.Addr, k: s.x.steps(), n: 1}
	p.c.m, p.c.n = steps{tap[0], tap[1], s.taps.size()}, 1
	return p
}
