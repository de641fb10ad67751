package cuda

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

// Small groups would leave most of a tensor core's tile empty. runGrouped and runMerged multiply several groups at
// once by block-diagonal filters. As 0·Inf is NaN, a value that is not finite can reach the groups beside it.

// The sizes of src/grouped.cu.
const groupedThreads, groupedChannels, groupedPixelBytes, widestGroup = 128, 64, 144, 32

// groupedKernels are by whether the pass is the filters' gradient, and whether a group is wider than 16.
var groupedKernels = [2][2]struct {
	kernel
	resident int
}{
	{{kernel{"grouped", "grouped_16"}, 5}, {kernel{"grouped", "grouped_32"}, 4}},
	{{kernel{"grouped", "grouped_filter_16"}, 4}, {kernel{"grouped", "grouped_filter_32"}, 2}},
}

func suitsGrouped(c convolution) bool {
	channels := c.x.Shape[1]
	return c.Groups > 1 && c.x.DType == kernels.BFloat16 && c.y.Shape[1] == channels && channels%8 == 0 && widestGroup%c.w.Shape[1] == 0 &&
		[2]int(c.w.Shape[2:]) == [2]int{3, 3} && c.Stride[0] == c.Stride[1] && c.Stride[0] <= 2 && c.Dilation == [2]int{1, 1} &&
		(c.x.Addr|c.w.Addr|c.y.Addr|c.add.Addr)%wideBytes == 0 && max(c.x.Len()/channels, c.y.Len()/channels, c.w.Len()) <= longestAxis
}

// runGrouped runs the kernels of src/grouped.cu.
func (b *Backend) runGrouped(c convolution) {
	channels, group, stride := c.x.Shape[1], c.w.Shape[1], c.Stride[0]
	operands, source, result := c.operands()
	start, spread, filters := [2]int{-c.Padding[0], -c.Padding[1]}, 0, c.pass == cudnn.BackwardFilter
	if c.pass == cudnn.BackwardData {
		start, spread, stride = [2]int{c.Padding[0] - 2, c.Padding[1] - 2}, stride-1, 1
	}
	k, pixels := groupedKernels[flag(filters)][flag(group > 16)], loops{result.Shape[0], result.Shape[2], result.Shape[3]}
	room := max(sharedBytesPerBlock(b.gpu.Properties, k.resident), 16<<10) / groupedPixelBytes
	across := intmath.CeilDiv(channels, groupedChannels)
	down := max(1, k.resident*b.gpu.Multiprocessors/across)
	t := bestGroupedTiling(pixels, stride, filters, room, down)
	args := struct {
		convOperands
		images, channels, group, height, width, outHeight, outWidth int32
		top, left, stride, backward, spread                         int32
		tiles, tile, patch                                          productAxis
		tileImages, activation, _                                   int32
	}{
		operands,
		int32(pixels[0]), int32(channels), int32(group), int32(source.Shape[2]), int32(source.Shape[3]), int32(pixels[1]), int32(pixels[2]),
		int32(start[0]), int32(start[1]), int32(stride), flag(c.pass == cudnn.BackwardData), int32(spread),
		t.tiles.axis(), t.tile.axis(), t.patch.axis(), int32(t.tile[0]), int32(c.Activation), 0,
	}
	g := grid{x: across, y: min(down, t.tiles.size()), threads: groupedThreads, shared: t.sharedPixels * groupedPixelBytes}
	if !filters {
		g.shared = max(g.shared, groupedChannels*3*3*group*2) // The filters pass through it first.
	}
	launchConv(b, c, k.kernel, g, &args, &args.convOperands)
}

// A groupedTiling cuts a result into tiles, each of which reads a patch. All three are (images, rows, columns).
type groupedTiling struct {
	tiles, tile, patch loops
	sharedPixels       int
}

// bestGroupedTiling returns the tiling that so many blocks finish soonest, among those with room for their pixels in
// shared memory. For the filters' gradient a tile of dy is kept there too.
func bestGroupedTiling(pixels loops, stride int, filters bool, room, blocks int) (best groupedTiling) {
	const waitPixels = 64 // what waiting for a patch costs
	even := func(total, most int) int { return intmath.CeilDiv(total, intmath.CeilDiv(total, most)) }
	least := math.MaxInt
	for _, most := range [...]loops{
		{1, 4, 4}, {1, 4, 8}, {1, 7, 7}, {1, 8, 8}, {2, 8, 8}, {3, 8, 8}, {4, 8, 8}, {8, 4, 4}, {1, 7, 14}, {1, 8, 16}, {1, 10, 16}, {1, 14, 14}, {1, 16, 16},
	} {
		var t groupedTiling
		for i := range pixels {
			t.tile[i] = even(pixels[i], most[i])
			t.tiles[i], t.patch[i] = intmath.CeilDiv(pixels[i], t.tile[i]), (t.tile[i]-1)*stride+3
		}
		t.patch[0] = t.tile[0]
		multiplied := intmath.RoundUp(t.tile.size(), 16)
		t.sharedPixels = t.patch.size() + multiplied*int(flag(filters))
		if cost := intmath.CeilDiv(t.tiles.size(), blocks) * (t.patch.size() + multiplied + waitPixels); t.sharedPixels <= room && cost < least {
			best, least = t, cost
		}
	}
	return best
}

// runMerged queues a convolution of any geometry as one with fewer and wider groups, and reports true,
// if its groups are narrow.
func (b *Backend) runMerged(c convolution) bool {
	const mergedWidth = 64
	inputs, outputs, taps := c.w.Shape[1], c.w.Shape[0]/c.Groups, c.w.Shape[2]*c.w.Shape[3]
	merged := min(c.Groups, mergedWidth/max(inputs, outputs))
	for merged > 1 && (c.Groups%merged != 0 || merged*inputs%8 != 0 || merged*outputs%8 != 0) {
		merged--
	}
	if merged <= 2 || c.x.DType == kernels.Float32 && !c.TF32 {
		return false
	}
	// The filters lie as (merged group, group, output, tap, input), and their place in the wide ones in the same axes.
	w, width := c.w, merged*inputs
	wide := kernels.View{Addr: b.scratch(merged * w.Len() * w.DType.Size()), DType: w.DType, Shape: []int{merged * w.Len()}, Strides: []int{1}}
	w.Shape = []int{c.Groups / merged, merged, outputs, taps, inputs}
	w.Strides = []int{merged * outputs * taps * inputs, outputs * taps * inputs, taps * inputs, inputs, 1}
	diagonal := w
	diagonal.Addr, diagonal.Strides = wide.Addr, []int{merged * outputs * taps * width, outputs*taps*width + inputs, taps * width, width, 1}
	if c.pass != cudnn.BackwardFilter {
		b.apply(kernels.Map{Op: kernels.Fill, Dst: wide})
		b.apply(kernels.Map{Op: kernels.Copy, Dst: diagonal, A: w})
	}
	c.Groups /= merged
	c.w.Addr, c.w.Shape, c.w.Strides = wide.Addr, []int{c.w.Shape[0], width, c.w.Shape[2], c.w.Shape[3]}, []int{taps * width, 1, c.w.Shape[3] * width, width}
	if b.fastest(b.convTask(c)); c.pass == cudnn.BackwardFilter {
		b.apply(kernels.Map{Op: kernels.Copy, Dst: w, A: diagonal})
	}
	return true
}
