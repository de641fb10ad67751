package ops

import (
	"cmp"
	"slices"
)

// AdaptiveAvgPool2D averages images x, of shape (..., H, W), down or up to the given size.
// As in PyTorch, output i covers inputs from ⌊i·H/height⌋ up to ⌈(i+1)·H/height⌉.
func AdaptiveAvgPool2D(x *Tensor, height, width int) *Tensor {
	return adaptivePool("AdaptiveAvgPool2D", x, height, width, func(windows, inside *Tensor) *Tensor {
		if inside == nil {
			return windows.Mean(-1)
		}
		return keepWhere(inside, windows).Sum(-1).Div(inside.Sum(-1))
	})
}

// AdaptiveMaxPool2D is [AdaptiveAvgPool2D] with the maximum of each window.
func AdaptiveMaxPool2D(x *Tensor, height, width int) *Tensor {
	return adaptivePool("AdaptiveMaxPool2D", x, height, width, func(windows, _ *Tensor) *Tensor { return windows.Max(-1) })
}

// adaptivePool pools along one axis at a time. reduce gets windows along the last axis. If
// they differ in length, the short ones repeat their last element, and inside is false there.
func adaptivePool(op string, x *Tensor, height, width int, reduce func(windows, inside *Tensor) *Tensor) *Tensor {
	c := begin(op, x)
	defer c.end()
	c.needFloat("the input", x)
	if x.rank() < 2 || min(x.Dim(-2), x.Dim(-1), height, width) < 1 || max(height, width) > maxWindow {
		c.failf("needs images (..., H, W) that are not empty and sizes from 1 to %d, got %v, %d and %d", maxWindow, x.shape, height, width)
	}
	y := c.inner(x).To(Float32)
	for _, out := range []int{width, height} {
		in := y.Dim(-1)
		if in%out == 0 {
			y = reduce(y.Reshape(slices.Concat(y.shape[:y.rank()-1], []int{out, in / out})...), nil).T()
			continue
		}
		longest := in/out + 2
		starts := generate(c, Int64, out, func(i int) int { return i * in / out }).Unsqueeze(1)
		lasts := generate(c, Int64, out, func(i int) int { return ((i+1)*in - 1) / out }).Unsqueeze(1)
		taps := starts.Add(c.arange(longest))
		y = reduce(IndexSelect(y, -1, Minimum(taps, lasts)), taps.Le(lasts)).T()
	}
	return c.result(y.To(x.dtype))
}

// ConvAxes are the settings of [Conv]. Each list has a value for each spatial axis, or one
// for all, or none for the default: a stride and dilation of 1, and no padding.
type ConvAxes struct {
	Stride, Padding, Dilation []int
	// Groups is 1 when 0.
	Groups int
}

// Conv is a convolution over 1, 2 or 3 spatial axes, each with its own stride, padding and
// dilation. x is (N, C, ...), the filters w are (K, C/Groups, ...), and b is (K) or nil.
//
//	ops.Conv(x, w, nil, ops.ConvAxes{Stride: []int{2, 1}, Padding: []int{1, 0}})
func Conv(x, w, b *Tensor, o ConvAxes) *Tensor { return convAxes("Conv", x, w, b, o) }

// Conv3D convolves volumes x, of shape (N, C, D, H, W), with filters w, of shape
// (K, C/Groups, T, R, S), and adds b, of shape (K). It works on a copy of x that is T times its size.
func Conv3D(x, w, b *Tensor, o ConvOptions) *Tensor {
	if w.present("Conv3D").rank() != 5 {
		panic(Errorf("Conv3D", "needs a weight of shape (K, C/groups, T, R, S), got %v", w.shape))
	}
	return convAxes("Conv3D", x, w, b, ConvAxes{[]int{o.Stride}, []int{o.Padding}, []int{o.Dilation}, o.Groups})
}

func convAxes(op string, x, w, b *Tensor, o ConvAxes) *Tensor {
	c := beginWith(op, []*Tensor{x, w}, b)
	defer c.end()
	spatial := w.rank() - 2
	if spatial > 0 && x.rank() == w.rank()-1 {
		return c.result(convAxes(op, c.inner(x).Unsqueeze(0), w, b, o).Squeeze(0))
	}
	if spatial < 1 || spatial > 3 || x.rank() != w.rank() || x.shape[1] != w.shape[1]*cmp.Or(o.Groups, 1) {
		c.failf("needs an input (N, C, ...) and a weight (K, C/groups, ...) with the same 1 to 3 spatial axes, got %v and %v", x.shape, w.shape)
	}
	axes := make([]ConvOptions, spatial)
	for i := range axes {
		axes[i] = ConvOptions{c.forAxis(o.Stride, i, spatial), c.forAxis(o.Padding, i, spatial), c.forAxis(o.Dilation, i, spatial), o.Groups}
	}
	switch spatial {
	case 1:
		return c.result(Conv1D(c.inner(x), w, b, axes[0]))
	case 2:
		return c.result(c.oblongConv(c.inner(x), w, b, axes[0], axes[1]))
	}
	// The slices that a filter spans become channels, and the depth becomes part of the batch.
	slabs := c.depthWindows(c.inner(x), w.shape[2], axes[0])
	batch, depth := x.shape[0], slabs.shape[1]
	images := slabs.Reshape(batch*depth, x.shape[3], x.shape[4], x.shape[1]*w.shape[2]).Permute(0, 3, 1, 2)
	y := c.oblongConv(images, c.inner(w).Reshape(w.shape[0], w.shape[1]*w.shape[2], w.shape[3], w.shape[4]), b, axes[1], axes[2])
	return c.result(y.Reshape(append([]int{batch, depth}, y.shape[1:]...)...).Transpose(1, 2))
}

func (c *call) forAxis(values []int, axis, axes int) int {
	switch len(values) {
	case 0:
		return 0
	case 1:
		return values[0]
	case axes:
	default:
		c.failf("needs one stride, padding or dilation, or one for each of %d spatial axes, got %v", axes, values)
	}
	return values[axis]
}

// depthWindows turns volumes (N, C, D, H, W) into the slices under each window: (N, D', H, W, C, taps).
func (c *call) depthWindows(x *Tensor, taps int, o ConvOptions) *Tensor {
	g := c.convGeometry(o)
	stride, dilation := g.Stride[0], g.Dilation[0]
	room := x.shape[2] + 2*o.Padding - dilation*(taps-1)
	if room < 1 || taps == 0 {
		c.failf("a window %d deep does not fit an input of shape %v with padding %d", dilation*(taps-1)+1, x.shape, o.Padding)
	}
	padded := Pad(x, 0, 0, 0, 0, 0, o.Padding, o.Padding).Permute(0, 2, 3, 4, 1)
	slabs := make([]*Tensor, taps)
	for tap := range slabs {
		slabs[tap] = padded.SliceStep(1, tap*dilation, tap*dilation+room, stride)
	}
	return Stack(-1, slabs...)
}

// oblongConv is Conv2D on a temporary x, with settings of their own for the rows and the columns.
func (c *call) oblongConv(x, w, b *Tensor, rows, columns ConvOptions) *Tensor {
	geometry, across := c.convGeometry(rows), c.convGeometry(columns)
	geometry.Stride[1], geometry.Padding[1], geometry.Dilation[1] = across.Stride[1], across.Padding[1], across.Dilation[1]
	return convolved(x, w, b, geometry)
}
