package cuda

import "kiln/kernels"

var (
	poolKernels           = packed("imaging", "pool")
	poolBackwardKernels   = packed("imaging", "pool_backward")
	resizeKernels         = packed("imaging", "resize")
	resizeBackwardKernels = packed("imaging", "resize_backward")
)

type imagingArgs struct {
	dst, x, dy      kernels.Addr
	count, channels int
	axes            [2]imageAxis
	fancy           int
}

type imageAxis struct{ in, out, size, stride, padding, _ int32 }

// Pool writes each window's maximum or mean.
func (b *Backend) Pool(y, x kernels.View, p kernels.Pool) {
	defer b.enter().leave()
	b.launchImaging(&poolKernels, y, imagingOf(x, y, p, p.Max), x.Addr, 0)
}

// PoolBackward is the gradient of Pool.
func (b *Backend) PoolBackward(dx, dy, x kernels.View, p kernels.Pool) {
	defer b.enter().leave()
	b.launchImaging(&poolBackwardKernels, dx, imagingOf(dx, dy, p, p.Max), x.Addr, dy.Addr)
}

// Resize scales x to y's height and width.
func (b *Backend) Resize(y, x kernels.View, bilinear bool) {
	defer b.enter().leave()
	b.launchImaging(&resizeKernels, y, imagingOf(x, y, kernels.Pool{}, bilinear), x.Addr, 0)
}

// ResizeBackward is the gradient of Resize.
func (b *Backend) ResizeBackward(dx, dy kernels.View, bilinear bool) {
	defer b.enter().leave()
	b.launchImaging(&resizeBackwardKernels, dx, imagingOf(dx, dy, kernels.Pool{}, bilinear), 0, dy.Addr)
}

// imagingOf describes the way from images of in's shape to images of out's.
func imagingOf(in, out kernels.View, p kernels.Pool, fancy bool) imagingArgs {
	args := imagingArgs{channels: in.Shape[1], fancy: int(flag(fancy))}
	for i := range args.axes {
		args.axes[i] = imageAxis{
			in: int32(in.Shape[2+i]), out: int32(out.Shape[2+i]),
			size: int32(p.Size[i]), stride: int32(p.Stride[i]), padding: int32(p.Padding[i]),
		}
	}
	return args
}

func (b *Backend) launchImaging(choices *packedKernels, dst kernels.View, args imagingArgs, x, dy kernels.Addr) {
	k, pack := choices.choose(dst.DType, args.channels, dst.Addr, x, dy)
	args.dst, args.x, args.dy, args.count = dst.Addr, x, dy, dst.Len()/pack
	launch(b, k, flat(args.count), &args)
}
