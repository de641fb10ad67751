package cuda

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/internal/intmath"
)

// The sizes of src/halo.cu, which has Hopper's fast convolutions. They fetch each tile of an image
// once, with its halo: the border of further pixels that the filters reach.
const (
	haloChannels     = 64
	haloPixelBytes   = 128
	haloStrip        = 8
	haloMostSlots    = 16
	haloBarrierBytes = 2 * 8 * haloMostSlots
	haloWeightBytes  = haloChannels * haloPixelBytes
	haloFilterTaps   = 3
	haloFilterPixels = 128
	haloLongestTaps  = 5
	// haloFilterSlots leaves a third of the shared memory to the kernels that run beside a filter's gradient.
	haloFilterSlots = 4
	// haloResident blocks share a multiprocessor, so that one multiplies while another stores.
	haloResident = 2
)

// haloKernels are the forward and backward kernels, by the pixels in a tile.
var haloKernels = map[int][2]kernel{
	64:  {{"halo", "halo_forward_64"}, {"halo", "halo_backward_64"}},
	128: {{"halo", "halo_forward_128"}, {"halo", "halo_backward_128"}},
}

// suitsHalo reports whether the halo kernels can do a pass, and whether it fills their tiles well
// enough. addresses is the bitwise or of its operands' addresses, which shows their alignment.
func (b *Backend) suitsHalo(s convShape, addresses kernels.Addr) bool {
	return b.gpu.Capability == 90 && s.dtype == kernels.BFloat16 && s.plain() && addresses%wideBytes == 0 &&
		(s.x.channels|s.y.channels)%8 == 0 && min(s.x.channels, s.y.channels) >= 16 &&
		max(s.taps[0], s.taps[1]) <= haloLongestTaps && min(s.x.width, s.y.width) >= haloStrip/2 &&
		max(s.x.pixels().size(), s.y.pixels().size()) <= longestAxis
}

// haloTiling is the kernels' Tiling.
type haloTiling struct {
	images, rows, across, down, count, top, left, patchBytes, patchSpace int32
}

// tiling cuts i into the fewest tiles of so many pixels, and among those takes the
// tallest, whose halo is least. A patch starts at start from its tile and has halo
// more rows and columns.
func (i images) tiling(pixels int, start, halo [2]int) haloTiling {
	best := haloTiling{count: math.MaxInt32}
	for stacked := 1; stacked <= 4; stacked *= 2 {
		rows := pixels / haloStrip / stacked
		across, down := intmath.CeilDiv(i.width, haloStrip), intmath.CeilDiv(i.height, rows)
		bytes := (rows + halo[0]) * stacked * (haloStrip + halo[1]) * haloPixelBytes
		if count := across * down * intmath.CeilDiv(i.count, stacked); count < int(best.count) {
			best = haloTiling{
				int32(stacked), int32(rows), int32(across), int32(down), int32(count),
				int32(start[0]), int32(start[1]), int32(bytes), int32(intmath.RoundUp(bytes, 1024)),
			}
		}
	}
	return best
}

// imageMap describes images whose boxes are t's tiles, grown by halo.
func (b *Backend) imageMap(data kernels.Addr, i images, t haloTiling, halo [2]int) driver.TensorMap {
	s := i.steps()
	return must(b.gpu.TensorMap(driver.BoxedArray{
		Addr:    uint64(data),
		Shape:   [4]uint64{uint64(i.channels), uint64(i.width), uint64(i.count), uint64(i.height)},
		Strides: [3]uint64{uint64(2 * s[2]), uint64(2 * s[0]), uint64(2 * s[1])},
		Box:     [4]uint32{haloChannels, uint32(haloStrip + halo[1]), uint32(t.images), uint32(int(t.rows) + halo[0])},
	}))
}

func (b *Backend) filterMap(data kernels.Addr, s convShape) driver.TensorMap {
	filterBytes := uint64(2 * s.taps.size())
	return must(b.gpu.TensorMap(driver.BoxedArray{
		Addr:    uint64(data),
		Shape:   [4]uint64{uint64(s.taps[2]), uint64(s.taps[0] * s.taps[1]), uint64(s.filters), 1},
		Strides: [3]uint64{uint64(2 * s.taps[2]), filterBytes, filterBytes * uint64(s.filters)},
		Box:     [4]uint32{haloChannels, 1, haloChannels, 1},
	}))
}

// A haloPlan is a tiling, and the use of shared memory. units counts the pairs of a tile and 64 output
// channels. resident blocks share a multiprocessor, each with a ring of buffers (slots) for patches and one for weights.
type haloPlan struct {
	haloTiling
	pixels, units, resident, patchSlots, weightSlots int
}

// plan shares out the memory of a multiprocessor. Fewer than 3 weightSlots mean that so many blocks do not fit.
func (p *plainPass) plan(pixels, resident int, gpu driver.Properties) haloPlan {
	_, target := p.sides()
	plan := haloPlan{haloTiling: target.tiling(pixels, p.start(), p.halo()), pixels: pixels, resident: resident}
	plan.units = int(plan.count) * intmath.CeilDiv(target.channels, haloChannels)
	room := sharedBytesPerBlock(gpu, resident) - 2*haloBarrierBytes
	weightRoom := min(room/2, haloWeightBytes*3*p.taps[0]*p.taps[1])
	plan.patchSlots = min(max(2, (room-weightRoom)/int(plan.patchSpace)), haloMostSlots)
	plan.weightSlots = min((room-plan.patchSlots*int(plan.patchSpace))/haloWeightBytes, haloMostSlots)
	return plan
}

// runHalo takes the larger tiles unless they leave half the GPU idle, or do not fit.
func (b *Backend) runHalo(p *plainPass) {
	plan := p.plan(128, haloResident, b.gpu.Properties)
	if 2*plan.units <= b.gpu.Multiprocessors || plan.weightSlots < 3 {
		plan = p.plan(64, haloResident, b.gpu.Properties)
	}
	b.runHaloPlan(p, plan)
}

func (b *Backend) runHaloPlan(p *plainPass, plan haloPlan) {
	source, target := p.sides()
	args := struct {
		x, w, y, add                                driver.TensorMap
		bias                                        kernels.Addr
		tiling                                      haloTiling
		tapsDown, tapsAcross, inputs, outputs       int32
		patchSlots, weightSlots, hasAdd, activation int32
		_                                           [13]int32
	}{
		x: b.imageMap(p.source, source, plan.haloTiling, p.halo()), w: b.filterMap(p.w, p.convShape),
		y: b.imageMap(p.target, target, plan.haloTiling, [2]int{}), bias: p.bias, tiling: plan.haloTiling,
		tapsDown: int32(p.taps[0]), tapsAcross: int32(p.taps[1]), inputs: int32(source.channels), outputs: int32(target.channels),
		patchSlots: int32(plan.patchSlots), weightSlots: int32(plan.weightSlots), activation: int32(p.Activation),
	}
	if p.add != 0 {
		args.add, args.hasAdd = b.imageMap(p.add, target, plan.haloTiling, [2]int{}), 1
	}
	launch(b, haloKernels[plan.pixels][flag(p.backward)], grid{
		x:       min(plan.units, plan.resident*b.gpu.Multiprocessors),
		threads: warpgroupThreads + 64,
		shared:  plan.patchSlots*int(plan.patchSpace) + plan.weightSlots*haloWeightBytes + 2*haloBarrierBytes,
	}, &args)
}

// haloFilterSplits is among how many blocks the tiles are divided. Adding up their results takes as
// long as 8 tiles do, so a split must save more than that.
func haloFilterSplits(tiles, blocks, multiprocessors int) int {
	share := intmath.CeilDiv(tiles, max(1, multiprocessors/blocks))
	if tiles-share <= 8 {
		return 1
	}
	return intmath.CeilDiv(tiles, share)
}

func (b *Backend) runHaloFilter(s convShape, dw, dy, x kernels.View) {
	halo := [2]int{0, haloFilterTaps - 1}
	t := s.y.tiling(haloFilterPixels, [2]int{-s.Padding[0], -s.Padding[1]}, halo)
	blocks := intmath.CeilDiv(s.x.channels, haloChannels) * intmath.CeilDiv(s.filters, haloChannels) * s.taps[0]
	splits := haloFilterSplits(int(t.count), blocks, b.gpu.Multiprocessors)
	slotBytes := int(t.patchSpace) + haloFilterPixels*haloPixelBytes
	args := struct {
		x, dy                              driver.TensorMap
		dw                                 kernels.Addr
		tiling                             haloTiling
		tapsDown, channels, filters, slots int32
		_                                  [17]int32
	}{
		x: b.imageMap(x.Addr, s.x, t, halo), dy: b.imageMap(dy.Addr, s.y, t, [2]int{}), dw: dw.Addr, tiling: t,
		tapsDown: int32(s.taps[0]), channels: int32(s.x.channels), filters: int32(s.filters), slots: haloFilterSlots,
	}
	k, g := kernel{"halo", "halo_filter"}, grid{x: blocks, y: splits, threads: warpgroupThreads + 32, shared: haloFilterSlots*slotBytes + haloBarrierBytes}
	if splits == 1 {
		launch(b, k, g, &args)
		return
	}
	b.sumFilterShares(dw, splits, func(shares kernels.Addr, _ int) {
		args.dw = shares
		launch(b, k, g, &args)
	})
}
