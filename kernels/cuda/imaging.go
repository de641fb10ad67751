package cuda

import (
	"fmt"

	"kiln/kernels"
)

var (
	poolKernels           = packed("imaging", "pool")
	poolBackwardKernels   = packed("imaging", "pool_backward")
	unpoolKernels         = packed("imaging", "unpool")
	resizeKernels         = packed("imaging", "resize")
	resizeBackwardKernels = packed("imaging", "resize_backward")
)

type imagingArgs struct {
	dst, x, dy      kernels.Addr
	count, channels int
	axes            [2]imageAxis
	maxOrBilinear   int32
	weight          float32
}

type imageAxis struct{ in, out, size, stride, padding, _ int32 }

// Pool writes each window's maximum or mean.
func (b *Backend) Pool(y, x kernels.View, p kernels.Pool) {
	defer b.enter().writes(y).reads(x).leave()
	b.launchImaging(&poolKernels, poolingOf(x, y, p), y, y.Addr, x.Addr, 0)
}

// PoolBackward is the gradient of Pool.
func (b *Backend) PoolBackward(dx, dy, x kernels.View, p kernels.Pool) {
	defer b.enter().writes(dx).reads(dy, x).leave()
	if tiles, ok := tilesOf(dx, dy); ok && p.Size == tiles.Size && p.Stride == tiles.Size && p.Padding == tiles.Padding {
		b.launchImaging(&unpoolKernels, poolingOf(dx, dy, p), dy, dx.Addr, x.Addr, dy.Addr)
		return
	}
	b.launchImaging(&poolBackwardKernels, poolingOf(dx, dy, p), dx, dx.Addr, x.Addr, dy.Addr)
}

// Resize scales x to y's height and width.
func (b *Backend) Resize(y, x kernels.View, bilinear bool) {
	defer b.enter().writes(y).reads(x).leave()
	if tiles, ok := tilesOf(y, x); ok && !bilinear && repeatsEvenly(tiles.Size) {
		b.launchImaging(&unpoolKernels, imagingOf(y, x, tiles, false), x, y.Addr, 0, x.Addr)
		return
	}
	b.launchImaging(&resizeKernels, imagingOf(x, y, kernels.Pool{}, bilinear), y, y.Addr, x.Addr, 0)
}

// ResizeBackward is the gradient of Resize.
func (b *Backend) ResizeBackward(dx, dy kernels.View, bilinear bool) {
	defer b.enter().writes(dx).reads(dy).leave()
	if tiles, ok := tilesOf(dy, dx); ok && !bilinear && repeatsEvenly(tiles.Size) {
		b.launchImaging(&poolKernels, imagingOf(dy, dx, tiles, false), dx, dx.Addr, dy.Addr, 0)
		return
	}
	b.launchImaging(&resizeBackwardKernels, imagingOf(dx, dy, kernels.Pool{}, bilinear), dx, dx.Addr, 0, dy.Addr)
}

// tilesOf returns the windows that cut large into a tile for each pixel of small, if any do.
func tilesOf(large, small kernels.View) (kernels.Pool, bool) {
	size := [2]int{large.Shape[2] / small.Shape[2], large.Shape[3] / small.Shape[3]}
	return kernels.Pool{Size: size, Stride: size}, small.Len()*size[0]*size[1] == large.Len()
}

// repeatsEvenly reports whether a nearest resize by whole factors makes a full tile of each pixel. Positions are
// multiplied by 1/factor in float32, which for 41, 47 and some larger factors falls short of a pixel's edge.
func repeatsEvenly(factors [2]int) bool {
	down, across := float32(factors[0]), float32(factors[1])
	return down*(1/down) >= 1 && across*(1/across) >= 1
}

func poolingOf(in, out kernels.View, p kernels.Pool) imagingArgs {
	args := imagingOf(in, out, p, p.Max)
	if !p.Max {
		args.weight /= float32(p.Size[0] * p.Size[1])
	}
	return args
}

// imagingOf describes pooling or resizing images of in's shape to out's shape.
func imagingOf(in, out kernels.View, p kernels.Pool, maxOrBilinear bool) imagingArgs {
	args := imagingArgs{channels: in.Shape[1], maxOrBilinear: flag(maxOrBilinear), weight: 1}
	for i := range args.axes {
		if side := max(in.Shape[2+i], out.Shape[2+i]); side > longestAxis {
			check(fmt.Errorf("a side of an image to pool or resize must be at most %d, got %d", longestAxis, side))
		}
		args.axes[i] = imageAxis{
			in: int32(in.Shape[2+i]), out: int32(out.Shape[2+i]),
			size: int32(p.Size[i]), stride: int32(p.Stride[i]), padding: int32(p.Padding[i]),
		}
	}
	return args
}

// launchImaging gives a thread to each pack of over.
func (b *Backend) launchImaging(choices *packedKernels, args imagingArgs, over kernels.View, dst, x, dy kernels.Addr) {
	k, pack := choices.choose(over.DType, args.channels, dst, x, dy)
	args.dst, args.x, args.dy, args.count = dst, x, dy, over.Len()/pack
	launch(b, k, flat(args.count), &args)
}
