package ops

import (
	"cmp"
	"math"

	"kiln/kernels"
)

// PoolOptions are the optional settings of pooling.
type PoolOptions struct {
	// Stride is the window's size when 0.
	Stride int
	// Padding is at most half the window. An average counts it as zeros.
	Padding int
}

// AvgPool2D returns the mean of each size by size window of x, of shape (N, C, H, W).
func AvgPool2D(x *Tensor, size int, options ...PoolOptions) *Tensor {
	return pool2D("AvgPool2D", x, size, options, false)
}

// MaxPool2D returns the maximum of each size by size window of x, of shape (N, C, H, W).
func MaxPool2D(x *Tensor, size int, options ...PoolOptions) *Tensor {
	return pool2D("MaxPool2D", x, size, options, true)
}

func pool2D(op string, x *Tensor, size int, options []PoolOptions, maximum bool) *Tensor {
	c := begin(op, x)
	defer c.end()
	if x.rank() == 3 {
		return c.result(pool2D(op, c.inner(x).Unsqueeze(0), size, options, maximum).Squeeze(0))
	}
	c.checkImages(x)
	o := option(c, options)
	stride := cmp.Or(o.Stride, size)
	if size < 1 || size > maxWindow || stride < 1 || o.Padding < 0 || o.Padding > size/2 {
		c.failf("needs a size of 1 to %d, a positive stride, and padding of at most half the size; got size %d and %+v", maxWindow, size, o)
	}
	shape := []int{x.shape[0], x.shape[1], 0, 0}
	for axis := 2; axis < 4; axis++ {
		if x.shape[axis]+2*o.Padding < size {
			c.failf("a window %d wide does not fit an input of shape %v with padding %d", size, x.shape, o.Padding)
		}
		shape[axis] = (x.shape[axis]+2*o.Padding-size)/stride + 1
	}
	stride = min(stride, max(x.shape[2], x.shape[3])+size)
	window := kernels.Pool{Size: [2]int{size, size}, Stride: [2]int{stride, stride}, Padding: [2]int{o.Padding, o.Padding}, Max: maximum}
	images := c.images(x, x.dtype)
	y := c.empty(x.dtype, channelsLast(shape))
	if y.count() > 0 {
		backend.Pool(y.view(), images.view(), window)
	}
	var saved *Tensor
	if maximum && c.needs(x) {
		saved = c.saveOperand(images, x)
	}
	c.imageGrad(x, func(dx, dy kernels.View) { backend.PoolBackward(dx, dy, saved.view(), window) },
		func(d *tangent, u *Tensor) *Tensor {
			if maximum {
				return atMaxima(u, d.value(saved), size, stride, o.Padding)
			}
			return AvgPool2D(u, size, o)
		})
	return c.result(y)
}

// atMaxima returns u's element at the place of each window's first maximum in x.
func atMaxima(u, x *Tensor, size, stride, padding int) (picked *Tensor) {
	pads := []int{padding, padding, padding, padding}
	u, x = Pad(u, 0, pads...), Pad(x.Detach(), math.Inf(-1), pads...)
	var best *Tensor
	for i := range size * size {
		tap := func(t *Tensor) *Tensor {
			return t.SliceStep(2, i/size, t.shape[2]-size+1+i/size, stride).SliceStep(3, i%size, t.shape[3]-size+1+i%size, stride)
		}
		if i == 0 {
			picked, best = tap(u), tap(x)
			continue
		}
		wins := tap(x).Gt(best).Or(tap(x).IsNaN())
		picked, best = Where(wins, tap(u), picked), Where(wins, tap(x), best)
	}
	return picked
}

func (c *call) checkImages(x *Tensor) {
	c.needFloat("the input", x)
	if x.rank() != 4 || x.shape[2] == 0 || x.shape[3] == 0 {
		c.failf("needs images of shape (N, C, H, W) or (C, H, W), got %v", x.shape)
	}
}

// imageGrad declares x's gradient as one kernel on channels-last images, and the op's tangent.
func (c *call) imageGrad(x *Tensor, launch func(dx, dy kernels.View), change func(d *tangent, u *Tensor) *Tensor) {
	if to := c.target(x); to != nil {
		c.backward(func(f *flow) {
			dx := f.empty(to.dtype, channelsLast(to.layout.shape))
			if dx.count() > 0 {
				launch(dx.view(), f.images(f.grad(), to.dtype).view())
			}
			f.give(to, dx)
		})
		c.tangent(func(d *tangent) []*Tensor { return only(change(d, d.change(to))) })
	}
}

// Upsample repeats each pixel of x, of shape (N, C, H, W), factor times each way.
func Upsample(x *Tensor, factor int) *Tensor {
	if x.present("Upsample").rank() < 3 || factor < 1 || factor > math.MaxInt32 {
		panic(Errorf("Upsample", "needs images of shape (N, C, H, W) and a positive factor, got %v and %d", x.shape, factor))
	}
	if f := float32(factor); f*(1/f) < 1 {
		// The kernel multiplies positions by 1/factor in float32, which for 41, 47 and some larger factors falls short of a pixel's edge.
		c := begin("Upsample", x)
		defer c.end()
		c.needFloat("the input", x)
		return c.result(c.inner(x).RepeatInterleave(-1, factor).RepeatInterleave(-2, factor))
	}
	return resize("Upsample", x, x.Dim(-2)*factor, x.Dim(-1)*factor, false)
}

// ResizeNearest scales images x, of shape (N, C, H, W), by repeating or dropping pixels.
func ResizeNearest(x *Tensor, height, width int) *Tensor {
	return resize("ResizeNearest", x, height, width, false)
}

// ResizeBilinear scales images x, of shape (N, C, H, W), by blending neighbours, as
// PyTorch's interpolate does with align_corners=False.
func ResizeBilinear(x *Tensor, height, width int) *Tensor {
	return resize("ResizeBilinear", x, height, width, true)
}

func resize(op string, x *Tensor, height, width int, bilinear bool) *Tensor {
	c := begin(op, x)
	defer c.end()
	if x.rank() == 3 {
		return c.result(resize(op, c.inner(x).Unsqueeze(0), height, width, bilinear).Squeeze(0))
	}
	c.checkImages(x)
	if height < 1 || width < 1 {
		c.failf("needs a positive size, got %d by %d", height, width)
	}
	y := c.empty(x.dtype, channelsLast([]int{x.shape[0], x.shape[1], height, width}))
	if y.count() > 0 {
		backend.Resize(y.view(), c.images(x, x.dtype).view(), bilinear)
	}
	c.imageGrad(x, func(dx, dy kernels.View) { backend.ResizeBackward(dx, dy, bilinear) },
		func(_ *tangent, u *Tensor) *Tensor { return resize(op, u, height, width, bilinear) })
	return c.result(y)
}
