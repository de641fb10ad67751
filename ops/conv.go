package ops

import (
	"cmp"

	"kiln/kernels"
)

// ConvOptions are the settings of a convolution. Zero fields mean the default: a
// stride, dilation and group count of 1, and no padding.
type ConvOptions struct {
	Stride, Padding, Dilation, Groups int
}

// Conv2D convolves images x, of shape (N, C, H, W) or (C, H, W), with filters w, of
// shape (K, C/Groups, R, S), and adds b, of shape (K).
func Conv2D(x, w, b *Tensor, o ConvOptions) *Tensor { return conv2D("Conv2D", x, w, b, nil, o) }

// Conv2DAdd is Conv2D plus residual, which has the result's shape, without a
// separate pass over memory.
func Conv2DAdd(x, w, b, residual *Tensor, o ConvOptions) *Tensor {
	return conv2D("Conv2DAdd", x, w, b, residual, o)
}

func conv2D(op string, x, w, b, residual *Tensor, o ConvOptions) *Tensor {
	c := beginWith(op, []*Tensor{x, w}, b, residual)
	defer c.end()
	geometry := c.convGeometry(o)
	if x.rank() == 3 && w.rank() == 4 {
		if residual != nil {
			residual = c.inner(residual).Unsqueeze(0)
		}
		return c.result(conv2D(op, c.inner(x).Unsqueeze(0), w, b, residual, o).Squeeze(0))
	}
	if x.rank() != 4 || w.rank() != 4 {
		c.failf("needs images of shape (N, C, H, W) and a weight of shape (K, C/groups, R, S), got %v and %v", x.shape, w.shape)
	}
	return c.result(c.convolve(x, w, b, residual, geometry))
}

// Conv1D convolves sequences x, of shape (N, C, L) or (C, L), with filters w, of
// shape (K, C/Groups, S), and adds b, of shape (K).
func Conv1D(x, w, b *Tensor, o ConvOptions) *Tensor {
	c := beginWith("Conv1D", []*Tensor{x, w}, b)
	defer c.end()
	if x.rank() == 2 && w.rank() == 3 {
		return c.result(Conv1D(c.inner(x).Unsqueeze(0), w, b, o).Squeeze(0))
	}
	if x.rank() != 3 || w.rank() != 3 {
		c.failf("needs sequences of shape (N, C, L) and a weight of shape (K, C/groups, S), got %v and %v", x.shape, w.shape)
	}
	geometry := c.convGeometry(o)
	geometry.Stride[0], geometry.Padding[0], geometry.Dilation[0] = 1, 0, 1
	return c.result(convolved(c.inner(x).Unsqueeze(2), c.inner(w).Unsqueeze(2), b, geometry).Squeeze(2))
}

// convolved is convolve as an op of its own, on temporaries.
func convolved(x, w, b *Tensor, geometry kernels.Conv) *Tensor {
	c := beginWith("Conv2D", []*Tensor{x, w}, b)
	defer c.end()
	return c.result(c.convolve(x, w, b, nil, geometry))
}

// overPixels gives a bias the shape that broadcasts over images.
func overPixels(b *Tensor) *Tensor { return b.Unsqueeze(1).Unsqueeze(2) }

// maxWindow limits the settings of a sliding window, so that sums of them cannot overflow.
const maxWindow = 1 << 20

func (c *call) convGeometry(o ConvOptions) kernels.Conv {
	if min(o.Stride, o.Padding, o.Dilation, o.Groups) < 0 || max(o.Stride, o.Padding, o.Dilation) > maxWindow {
		c.failf("stride, padding and dilation must be 0 to %d, and groups not negative, got %+v", maxWindow, o)
	}
	stride, dilation := cmp.Or(o.Stride, 1), cmp.Or(o.Dilation, 1)
	return kernels.Conv{
		Stride: [2]int{stride, stride}, Padding: [2]int{o.Padding, o.Padding}, Dilation: [2]int{dilation, dilation},
		Groups: cmp.Or(o.Groups, 1), TF32: c.tf32(),
	}
}

func (c *call) checkFilters(w *Tensor, groups int) {
	if w.count() == 0 || w.shape[0]%groups != 0 {
		c.failf("the weight must not be empty, and its first size must divide into %d groups, got shape %v", groups, w.shape)
	}
}

// convolve takes x and w of 4 axes.
func (c *call) convolve(x, w, b, residual *Tensor, geometry kernels.Conv) *Tensor {
	c.checkFilters(w, geometry.Groups)
	if want := w.shape[1] * geometry.Groups; x.shape[1] != want {
		c.failf("a weight of shape %v needs an input with %d channels, got %d in shape %v", w.shape, want, x.shape[1], x.shape)
	}
	shape := []int{x.shape[0], w.shape[0], 0, 0}
	for i := range 2 {
		reach, padded := geometry.Dilation[i]*(w.shape[2+i]-1)+1, x.shape[2+i]+2*geometry.Padding[i]
		if padded < reach || x.shape[2+i] == 0 {
			c.failf("a window %d wide does not fit an input of shape %v with padding %d", reach, x.shape, geometry.Padding[i])
		}
		shape[2+i] = (padded-reach)/geometry.Stride[i] + 1
	}
	c.needShape("the bias", b, w.shape[0])
	c.needShape("the residual", residual, shape...)

	dtype := c.productType(x, w, b, residual)
	images, filters := c.images(x, dtype), c.images(w, dtype)
	y := c.empty(dtype, channelsLast(shape))
	c.conv(y, images, filters, c.contiguous(b, Float32), c.images(residual, dtype), geometry)

	if c.needs(x, w, b, residual) {
		toX, toW, toB, toResidual := c.target(x), c.target(w), c.target(b), c.target(residual)
		images, filters := c.saveIf(toW, images, x), c.saveIf(toX, filters, w)
		c.tangent(func(d *tangent) []*Tensor {
			return only(
				d.linear(toX, func(u *Tensor) *Tensor { return convolved(u, d.value(filters), nil, geometry) }),
				d.linear(toW, func(u *Tensor) *Tensor { return convolved(d.value(images), u, nil, geometry) }),
				d.linear(toB, overPixels), d.change(toResidual))
		})
		c.backward(func(f *flow) {
			g := f.images(f.grad(), dtype)
			f.give(toResidual, g)
			f.giveChannelSums(toB, g)
			// The rest of the pass waits for x's gradient, so that goes first, and w's runs beside what follows.
			if toX != nil {
				f.give(toX, f.convTransposed(toX.layout.shape, g, filters, geometry))
			}
			if toW != nil {
				f.give(toW, f.filterGrad(toW.layout.shape, g, images, geometry))
			}
		})
	}
	return y
}

// images returns t, which may be nil, channels-last and of the given type.
func (c *call) images(t *Tensor, dtype DType) *Tensor {
	if t == nil {
		return nil
	}
	return c.arranged(t, dtype, channelsLast(t.shape))
}

// giveChannelSums gives a bias the sums of g, a batch of images, for each channel.
func (f *flow) giveChannelSums(to *variable, g *Tensor) {
	if to != nil {
		f.give(to, f.at(g, g.permuted([]int{0, 2, 3, 1})))
	}
}

// The three kernels take channels-last operands. Each does the same work.

func (c *call) conv(y, x, w, bias, add *Tensor, geometry kernels.Conv) {
	if c.countFLOPs(convFLOPs(y, w.shape)); y.count() > 0 {
		backend.Conv(y.view(), x.view(), w.view(), bias.view(), add.view(), geometry)
	}
}

func (c *call) convTransposed(shape []int, y, w *Tensor, geometry kernels.Conv) *Tensor {
	x := c.empty(y.dtype, channelsLast(shape))
	if c.countFLOPs(convFLOPs(y, w.shape)); x.count() > 0 {
		backend.ConvBackwardData(x.view(), y.view(), w.view(), geometry)
	}
	return x
}

func (c *call) filterGrad(shape []int, y, x *Tensor, geometry kernels.Conv) *Tensor {
	if c.countFLOPs(convFLOPs(y, shape)); y.count() == 0 {
		return c.full(y.dtype, channelsLast(shape), 0)
	}
	w := c.empty(y.dtype, channelsLast(shape))
	backend.ConvBackwardFilter(w.view(), y.view(), x.view(), geometry)
	return w
}

func convFLOPs(y *Tensor, filters []int) int { return 2 * y.count() * product(filters[1:]) }

// ConvTransposeOptions are those of the convolution that is being reversed, with
// zero fields meaning the default. OutputPadding, which is less than the stride,
// adds rows and columns at the bottom and right.
type ConvTransposeOptions struct {
	Stride, Padding, OutputPadding, Dilation, Groups int
}

// ConvTranspose2D spreads each pixel of x, of shape (N, C, H, W), through filters w,
// of shape (C, K/Groups, R, S), and adds b, of shape (K).
func ConvTranspose2D(x, w, b *Tensor, o ConvTransposeOptions) *Tensor {
	c := beginWith("ConvTranspose2D", []*Tensor{x, w}, b)
	defer c.end()
	geometry := c.convGeometry(ConvOptions{o.Stride, o.Padding, o.Dilation, o.Groups})
	if x.rank() != 4 || w.rank() != 4 || x.shape[1] != w.shape[0] {
		c.failf("needs images of shape (N, C, H, W) and a weight of shape (C, K/groups, R, S), got %v and %v", x.shape, w.shape)
	}
	c.checkFilters(w, geometry.Groups)
	if o.OutputPadding < 0 || o.OutputPadding >= geometry.Stride[0] {
		c.failf("the output padding must be 0 to %d, less than the stride, got %d", geometry.Stride[0]-1, o.OutputPadding)
	}
	shape := []int{x.shape[0], w.shape[1] * geometry.Groups, 0, 0}
	for i := range 2 {
		shape[2+i] = (x.shape[2+i]-1)*geometry.Stride[i] - 2*o.Padding + geometry.Dilation[i]*(w.shape[2+i]-1) + o.OutputPadding + 1
		if shape[2+i] < 1 || x.shape[2+i] == 0 {
			c.failf("an input of shape %v with padding %d leaves no output", x.shape, o.Padding)
		}
	}
	c.needShape("the bias", b, shape[1])

	dtype := c.productType(x, w, b)
	images, filters := c.images(x, dtype), c.images(w, dtype)
	y := c.convTransposed(shape, images, filters, geometry)
	if b != nil {
		run(y, formula{kernels.Axpby, 1, 1}, y, c.reshaped(b, shape[1], 1, 1))
	}
	if c.needs(x, w, b) {
		toX, toW, toB := c.target(x), c.target(w), c.target(b)
		images, filters := c.saveIf(toW, images, x), c.saveIf(toX, filters, w)
		c.tangent(func(d *tangent) []*Tensor {
			return only(
				d.linear(toX, func(u *Tensor) *Tensor { return ConvTranspose2D(u, d.value(filters), nil, o) }),
				d.linear(toW, func(u *Tensor) *Tensor { return ConvTranspose2D(d.value(images), u, nil, o) }),
				d.linear(toB, overPixels))
		})
		c.backward(func(f *flow) {
			g := f.images(f.grad(), dtype)
			f.giveChannelSums(toB, g)
			if toW != nil {
				f.give(toW, f.filterGrad(toW.layout.shape, images, g, geometry))
			}
			if toX != nil {
				dx := f.empty(dtype, channelsLast(toX.layout.shape))
				f.conv(dx, g, filters, nil, nil, geometry)
				f.give(toX, dx)
			}
		})
	}
	return c.result(y)
}
