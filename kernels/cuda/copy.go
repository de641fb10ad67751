package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

type moveArgs struct {
	dst, src kernels.Addr
	nest     nest[[2]int64]
}

// moveSteps is kSteps of the kernel move.
const moveSteps = 4

// copyDirectly makes a copy that has a kernel of its own, and reports whether it did.
func (b *Backend) copyDirectly(loop *kernels.Loop, m kernels.Map) bool {
	dst, src := m.Dst, m.A
	n := wideBytes / dst.DType.Size()
	unchanged := dst.DType == src.DType && m.Integer != dst.DType.IsFloat()
	if unchanged && movesInPacks(loop, 0, dst, n) && movesInPacks(loop, 1, src, n) {
		countInPacks(loop, n)
		args := moveArgs{dst: dst.Addr, src: src.Addr}
		args.nest.set(loop)
		launch(b, kernel{"copy", "move"}, flat(intmath.CeilDiv(int(args.nest.count), moveSteps)), &args)
		return true
	}
	inner := loop.Rank - 1
	if m.Integer || !src.DType.IsFloat() || !dst.DType.IsFloat() || innerStride(loop, 0) != 1 || innerStride(loop, 1) <= 1 {
		return false
	}
	for axis := range inner {
		if loop.Strides[1][axis] == 1 && min(loop.Shape[axis], loop.Shape[inner]) >= transposeTile/4 {
			b.transpose(loop, dst, src, axis)
			return true
		}
	}
	return false
}

type transposeArgs struct {
	dst                           array
	src                           kernels.Addr
	rows, columns                 int
	dstRowStride, srcColumnStride int
	batch                         nest[[2]int64]
}

const transposeTile = 64

var transposeKernels = floatKernels("copy", "transpose")

// transpose copies where dst is dense along the innermost axis, and src along rowAxis.
func (b *Backend) transpose(loop *kernels.Loop, dst, src kernels.View, rowAxis int) {
	args := transposeArgs{
		dst: arrayOf(dst), src: src.Addr,
		rows: loop.Shape[rowAxis], columns: loop.Shape[loop.Rank-1],
		dstRowStride: loop.Strides[0][rowAxis], srcColumnStride: innerStride(loop, 1),
	}
	tiles := intmath.CeilDiv(args.rows, transposeTile) * intmath.CeilDiv(args.columns, transposeTile)
	for axis := loop.Rank - 2; axis >= 0; axis-- {
		if axis != rowAxis {
			args.batch.wrap(loop, axis)
			tiles *= loop.Shape[axis]
		}
	}
	launch(b, transposeKernels[src.DType], grid{x: tiles, threads: flatThreads}, &args)
}

// copyAllArgs holds as many copies as fit a kernel's argument.
type copyAllArgs struct {
	copies [160]copyEntry
	count  int
}

type copyEntry struct {
	dst, src          kernels.Addr
	bytes, firstBlock uint32
}

const (
	copyChunk   = 16384
	longestCopy = 1 << 30
)

// CopyAll makes many copies within the device, 160 to a launch.
func (b *Backend) CopyAll(copies []kernels.Transfer) {
	defer b.enter().leave()
	var args copyAllArgs
	blocks := 0
	send := func() {
		launch(b, kernel{"copy", "copy_all"}, grid{x: blocks, threads: flatThreads}, &args)
		args, blocks = copyAllArgs{}, 0
	}
	for _, c := range copies {
		for done := 0; done < c.Bytes; done += longestCopy {
			bytes, skip := min(c.Bytes-done, longestCopy), kernels.Addr(done)
			args.copies[args.count] = copyEntry{c.Dst + skip, c.Src + skip, uint32(bytes), uint32(blocks)}
			blocks += intmath.CeilDiv(bytes, copyChunk)
			if args.count++; args.count == len(args.copies) {
				send()
			}
		}
	}
	if blocks > 0 {
		send()
	}
}
