package cuda

import (
	"fmt"
	"math"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

// A depthwiseVariant is one DEPTHWISE line of src/depthwise.cu. Its arrays are by pass.
type depthwiseVariant struct {
	kernels  [3][2]kernel
	resident [3]int
}

func newDepthwiseVariant(taps, stride, blocks, filterBlocks int) *depthwiseVariant {
	v := &depthwiseVariant{resident: [3]int{blocks, blocks, filterBlocks}}
	for pass, name := range []string{"forward", "data", "filter"} {
		v.kernels[pass] = floatKernels("depthwise", fmt.Sprintf("depthwise_%s_%d_%d", name, taps, stride))
	}
	return v
}

// depthwiseVariants are by the filter's side and the stride.
var depthwiseVariants = map[[2]int]*depthwiseVariant{
	{3, 1}: newDepthwiseVariant(3, 1, 4, 3),
	{3, 2}: newDepthwiseVariant(3, 2, 4, 4),
	{5, 1}: newDepthwiseVariant(5, 1, 3, 3),
	{5, 2}: newDepthwiseVariant(5, 2, 3, 3),
	{7, 1}: newDepthwiseVariant(7, 1, 2, 2),
}

const depthwiseThreads = 128

type depthwiseArgs struct {
	convOperands
	channels, height, width, outHeight, outWidth int32
	top, left, outTop, outLeft                   int32
	strips                                       productAxis
	steps, bandSteps, lanes, activation          int32
}

// runDepthwise queues c and reports true, if it is depthwise and has a kernel of its own.
func (b *Backend) runDepthwise(c convolution) bool {
	channels, taps, stride, dtype := c.x.Shape[1], c.w.Shape[2], c.Stride[0], c.x.DType
	variant, pack := depthwiseVariants[[2]int{taps, stride}], 2 // the channels of a thread
	if taps == 3 {
		pack = 8 / dtype.Size()
	}
	if c.Groups != channels || c.y.Shape[1] != channels || variant == nil || c.w.Shape[3] != taps || c.Stride[1] != stride ||
		c.Dilation != [2]int{1, 1} || channels%pack != 0 || int(c.x.Addr|c.y.Addr|c.add.Addr)%(pack*dtype.Size()) != 0 ||
		max(c.x.Shape[3], c.y.Shape[3])*channels > longestAxis/4 || max(c.x.Len(), c.y.Len())/channels > longestAxis {
		return false
	}
	if taps > 3 && stride == 1 && dtype == kernels.BFloat16 && channels%8 == 0 && (c.x.Addr|c.y.Addr)%wideBytes == 0 && !c.add.Present() {
		b.depthwiseOnTensorCores(c)
	} else {
		b.depthwise(c, variant, pack)
	}
	return true
}

// depthwise runs a kernel of src/depthwise.cu.
func (b *Backend) depthwise(c convolution, variant *depthwiseVariant, pack int) {
	channels, taps, stride, dtype := c.x.Shape[1], c.w.Shape[2], c.Stride[0], c.x.DType
	args, stripSteps := depthwiseWalk(c)
	// A block has all the channels if a warp can hold them, and else about half a warp's, in whole sectors of 32 bytes.
	packs := channels / pack
	lanes := packs
	if packs > warpSize {
		lanes = intmath.RoundUp(intmath.CeilDiv(packs, intmath.CeilDiv(packs, warpSize/2)), 32/(pack*dtype.Size()))
	}
	workers, across := depthwiseThreads/lanes, intmath.CeilDiv(packs, lanes)
	down := max(1, variant.resident[c.pass]*b.gpu.Multiprocessors/across)
	strips := loops{c.x.Shape[0], 1, intmath.CeilDiv(stripSteps, 4/stride)}
	if taps == 3 && c.pass != cudnn.BackwardFilter && strips.size()*int(args.steps) >= 16*down*workers {
		down *= 4 // Such blocks start cheaply, and several waves of them keep memory busier than one.
	}
	bandSteps := depthwiseBand(int(args.steps), intmath.CeilDiv(taps, stride), strips.size(), down*workers)
	strips[1] = intmath.CeilDiv(int(args.steps), bandSteps)
	args.strips, args.bandSteps, args.lanes = strips.axis(), int32(bandSteps), int32(lanes)
	g := grid{x: across, y: min(down, intmath.CeilDiv(strips.size(), workers)), threads: lanes * workers}
	launchConv(b, c, variant.kernels[c.pass][dtype], g, &args, &args.convOperands)
}

// depthwiseMMA has the kernels of src/depthwise_mma.cu, by the filter's side and the pass.
var depthwiseMMA = map[int][3]kernel{
	5: {{"depthwise_mma", "depthwise_forward_5"}, {"depthwise_mma", "depthwise_data_5"}, {"depthwise_mma", "depthwise_filter_5"}},
	7: {{"depthwise_mma", "depthwise_forward_7"}, {"depthwise_mma", "depthwise_data_7"}, {"depthwise_mma", "depthwise_filter_7"}},
}

func (b *Backend) depthwiseOnTensorCores(c convolution) {
	const channels, stripWidth, stripsTogether = 32, 8, 16
	args, width := depthwiseWalk(c)
	taps, strips := c.w.Shape[2], loops{c.x.Shape[0], 1, intmath.CeilDiv(width, stripWidth)}
	across, sets := intmath.CeilDiv(c.x.Shape[1], channels), intmath.CeilDiv(strips.size(), stripsTogether)
	down := max(1, b.gpu.Multiprocessors/across)
	bandSteps := depthwiseBand(int(args.steps), taps, sets, down)
	args.strips, args.bandSteps = strips.axis(), int32(bandSteps)
	g := grid{x: across, y: min(down, sets*intmath.CeilDiv(int(args.steps), bandSteps)), threads: 256, shared: 80 << 10}
	if c.pass == cudnn.BackwardFilter {
		g.shared = 96 << 10
	}
	launchConv(b, c, depthwiseMMA[taps][c.pass], g, &args, &args.convOperands)
}

// convOperands start the arguments of the depthwise and grouped kernels.
type convOperands struct {
	// other is the filters, or for their gradient dy.
	source, other, target, add, bias kernels.Addr
	shareStride                      int
}

// operands returns the kernel's operands, the images that the pass slides over, and those that it writes.
// For the filters' gradient, the images are those of the forward pass.
func (c convolution) operands() (o convOperands, source, result kernels.View) {
	source, result, other := c.x, c.y, c.w
	switch c.pass {
	case cudnn.BackwardData:
		source, result = c.y, c.x
	case cudnn.BackwardFilter:
		other = c.y
	}
	return convOperands{source.Addr, other.Addr, result.Addr, c.add.Addr, c.bias.Addr, 0}, source, result
}

// launchConv launches a kernel whose arguments hold o. For the filters' gradient, each row of the grid writes a share.
func launchConv[A any](b *Backend, c convolution, k kernel, g grid, args *A, o *convOperands) {
	if c.pass != cudnn.BackwardFilter {
		launch(b, k, g, args)
		return
	}
	b.sumFilterShares(c.w, g.y, func(shares kernels.Addr, stride int) {
		o.target, o.shareStride = shares, stride
		launch(b, k, g, args)
	})
}

// depthwiseWalk says where a pass reads and writes. It also returns the steps across the image.
func depthwiseWalk(c convolution) (args depthwiseArgs, across int) {
	operands, source, result := c.operands()
	start, resultStart, steps := [2]int{-c.Padding[0], -c.Padding[1]}, [2]int{}, [2]int(c.y.Shape[2:])
	if stride := c.Stride[0]; c.pass == cudnn.BackwardData {
		for side, padding := range c.Padding {
			start[side], resultStart[side] = padding/stride-intmath.CeilDiv(c.w.Shape[2], stride)+1, -(padding % stride)
			steps[side] = intmath.CeilDiv(c.x.Shape[2+side]-resultStart[side], stride)
		}
	}
	return depthwiseArgs{
		convOperands: operands,
		channels:     int32(source.Shape[1]), height: int32(source.Shape[2]), width: int32(source.Shape[3]),
		outHeight: int32(result.Shape[2]), outWidth: int32(result.Shape[3]),
		top: int32(start[0]), left: int32(start[1]), outTop: int32(resultStart[0]), outLeft: int32(resultStart[1]),
		steps: int32(steps[0]), activation: int32(c.Activation),
	}, steps[1]
}

// depthwiseBand returns the steps down a band that finish soonest. Cutting the strips into bands shares them
// more evenly among the workers, but each band first reads reach-1 steps that complete nothing.
func depthwiseBand(steps, reach, strips, workers int) (best int) {
	least := math.MaxInt
	for bands := 1; bands <= min(steps, 256); bands += 1 + bands/8 {
		band := intmath.CeilDiv(steps, bands)
		if cost := intmath.CeilDiv(strips*intmath.CeilDiv(steps, band), workers) * (band + reach); cost < least {
			best, least = band, cost
		}
	}
	return best
}
