package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A product is C[m, n] = Σ A[m, k]·B[k, n] for each of a batch, where m and k
// count through nested loops and A may be windows onto an image. Our own matrix
// products and convolutions are all described so. See src/product.cuh.
type product struct {
	a          windows
	b          weights
	c          output
	batches, n int
	m, k       loops
	// aDown and bDown say that k runs down the operand, which is contiguous along m or n.
	// Otherwise k runs across it, and is contiguous. A's taps are its contiguous axis,
	// so they are m if aDown is set, and else k; its pixels are the other one.
	aDown, bDown bool
	dtype        kernels.DType // of A and B
	tf32         bool
	// direct asks for the kernel that uses no tiles.
	direct bool
	// matrices is set if m and k are single loops, and A has no windows.
	matrices bool
}

// loops are the lengths of three nested loops, outermost first, and steps are an
// array's strides along them.
type (
	loops [3]int
	steps [3]int
)

func (l loops) size() int { return l[0] * l[1] * l[2] }

// windows, weights and output are a product's A, B and C, as kernels take them.
type (
	windows struct {
		data         kernels.Addr
		batch        int
		pixels, taps steps
		// Pairs are (height, width). A pixel and a tap meet at the image's position
		// start + pixel·pixelMove + tap·tapMove, and give zero outside size.
		size, start, pixelMove, tapMove [2]int32
	}
	weights struct {
		data  kernels.Addr
		batch int
		k     steps
		n     int
	}
	output struct {
		data, add, bias                kernels.Addr
		batch                          int
		m                              steps
		n, biasBatch                   int
		dtype, biasType, activation, _ int32
	}
)

// advance returns the address of element i, or 0 for an absent operand.
func advance(addr kernels.Addr, dtype kernels.DType, i int) kernels.Addr {
	if addr == 0 {
		return 0
	}
	return addr + kernels.Addr(i*dtype.Size())
}

// longestAxis keeps a kernel's indices, and sums of two of them, within 32 bits.
const longestAxis = 1 << 30

// halves cuts the longest of m, n and k in two. The second half must run last.
func (p *product) halves() (first, second product) {
	first, second = *p, *p
	skipOutput := func(elements int) {
		second.c.data = advance(p.c.data, kernels.DType(p.c.dtype), elements)
		second.c.add = advance(p.c.add, kernels.DType(p.c.dtype), elements)
	}
	switch max(p.n, p.m.size(), p.k.size()) {
	case p.n:
		first.n, second.n = p.n/2, p.n-p.n/2
		second.b.data = advance(p.b.data, p.dtype, first.n*p.b.n)
		second.c.bias = advance(p.c.bias, kernels.DType(p.c.biasType), first.n)
		skipOutput(first.n * p.c.n)
	case p.m.size():
		loop := cut(&first.m, &second.m)
		second.a.skip(p.dtype, p.aDown, loop, first.m[loop])
		skipOutput(first.m[loop] * p.c.m[loop])
	default:
		loop := cut(&first.k, &second.k)
		second.a.skip(p.dtype, !p.aDown, loop, first.k[loop])
		second.b.data = advance(p.b.data, p.dtype, first.k[loop]*p.b.k[loop])
		first.c.activation, second.c.add, second.c.bias = 0, p.c.data, 0
	}
	return first, second
}

// cut takes two copies of the same loops, and gives each half of the longest. It returns which loop that was.
func cut(first, second *loops) (longest int) {
	for i, length := range first {
		if length > first[longest] {
			longest = i
		}
	}
	first[longest] /= 2
	second[longest] -= first[longest]
	return longest
}

// skip moves w on by count turns of a loop over its taps or its pixels.
func (w *windows) skip(dtype kernels.DType, taps bool, loop, count int) {
	strides, moves, side := w.pixels, w.pixelMove, loop-1
	if taps {
		strides, moves, side = w.taps, w.tapMove, loop
	}
	w.data = advance(w.data, dtype, count*strides[loop])
	if side == 0 || side == 1 {
		w.start[side] += int32(count) * moves[side]
	}
}

type (
	radix       struct{ value, magic, shift uint32 }
	productAxis struct {
		size          uint32
		middle, inner radix
	}
	productArgs struct {
		a                               windows
		b                               weights
		c                               output
		batches                         int
		m, k                            productAxis
		n, splits                       uint32
		aAligned, bAligned, cAligned, _ int32
	}
)

// newRadix returns the Radix of src/radix.cuh that divides by a length. An empty loop counts as 1.
func newRadix(length int) radix {
	length = max(length, 1)
	magic, shift := intmath.Reciprocal(length)
	return radix{uint32(length), uint32(magic), uint32(shift)}
}

func (l loops) axis() productAxis {
	return productAxis{uint32(l.size()), newRadix(l[1]), newRadix(l[2])}
}

// alignedA reports whether A can be read 16 bytes at a time.
func (p *product) alignedA() bool {
	piece, pixels, taps := wideBytes/p.dtype.Size(), p.m, p.k
	if p.aDown {
		pixels, taps = taps, pixels
	}
	return p.a.data%wideBytes == 0 && p.a.batch%piece == 0 && inPieces(taps, p.a.taps, piece) && p.a.pixels.multiples(pixels, piece)
}

// alignedB reports whether B can be read 16 bytes at a time.
func (p *product) alignedB() bool {
	piece := wideBytes / p.dtype.Size()
	rows := inPieces(p.k, p.b.k, piece) && p.b.n%piece == 0
	if p.bDown {
		rows = p.b.n == 1 && p.n%piece == 0 && p.b.k.multiples(p.k, piece)
	}
	return rows && p.b.data%wideBytes == 0 && p.b.batch%piece == 0
}

// alignedC reports whether C can be written 8 elements at a time.
func (p *product) alignedC() bool {
	return (p.c.data|p.c.add)%wideBytes == 0 && (p.c.batch|p.n)%8 == 0 && p.c.n == 1 && p.c.m.multiples(p.m, 8)
}

// inPieces reports whether l visits whole, aligned runs of piece elements.
func inPieces(l loops, s steps, piece int) bool {
	return s[2] == 1 && l[2]%piece == 0 && s.multiples(loops{l[0], l[1], 1}, piece)
}

func (s steps) multiples(l loops, piece int) bool {
	for i, step := range s {
		if l[i] > 1 && step%piece != 0 {
			return false
		}
	}
	return true
}

// runProduct queues p.
func (b *Backend) runProduct(p *product) {
	if max(p.n, p.m.size(), p.k.size()) > longestAxis {
		first, second := p.halves()
		b.runProduct(&first)
		b.runProduct(&second)
		return
	}
	b.runPlan(p, p.plan(b.gpu.Properties))
}

func (b *Backend) runPlan(p *product, plan productPlan) {
	args := productArgs{
		a: p.a, b: p.b, c: p.c, batches: p.batches, m: p.m.axis(), k: p.k.axis(), n: uint32(p.n), splits: uint32(plan.splits),
		aAligned: flag(p.alignedA()), bAligned: flag(p.alignedB()), cAligned: flag(p.alignedC()),
	}
	if plan.splits == 1 {
		launch(b, plan.kernel, plan.grid, &args)
		return
	}
	args.c, args.cAligned = b.paddedOutput(p.batches*plan.splits, p.m, p.n), 1
	launch(b, plan.kernel, plan.grid, &args)
	b.sumShares(p, args.c, plan.splits)
}

// paddedOutput is float32 scratch memory, (batches, m, n rounded up to 8).
func (b *Backend) paddedOutput(batches int, m loops, n int) output {
	width := intmath.RoundUp(n, 8)
	return output{data: b.scratch(4 * batches * m.size() * width), batch: m.size() * width, m: m.dense(width), n: 1}
}

// dense returns the steps that visit neighbouring rows of the given width.
func (l loops) dense(width int) steps { return steps{l[1] * l[2] * width, l[2] * width, width} }

// sumShares adds up the partial sums that p's splits of k left in shares, and writes p's output.
func (b *Backend) sumShares(p *product, shares output, splits int) {
	quads, depth := p.batches*shares.batch/4, 1
	for depth < 32 && depth*4 < splits && quads*depth < 1024*b.gpu.Multiprocessors {
		depth *= 2
	}
	args := struct {
		data                             kernels.Addr
		c                                output
		m                                productAxis
		n, width, batches, splits, depth uint32
		aligned, _                       int32
	}{shares.data, p.c, p.m.axis(), uint32(p.n), uint32(shares.m[2]), uint32(p.batches), uint32(splits), uint32(depth), flag(p.alignedC()), 0}
	launch(b, kernel{"direct", "sum_shares"}, grid{x: intmath.CeilDiv(quads*depth, directThreads), threads: directThreads}, &args)
}

// sumFilterShares computes dw as the sum of count shares. It calls write to fill them: float32 arrays like dw, stride elements apart.
func (b *Backend) sumFilterShares(dw kernels.View, count int, write func(shares kernels.Addr, stride int)) {
	whole := product{c: output{data: dw.Addr, n: 1, dtype: int32(dw.DType)}, batches: 1, m: loops{1, 1, 1}, n: dw.Len()}
	shares := b.paddedOutput(count, whole.m, whole.n)
	write(shares.data, shares.batch)
	b.sumShares(&whole, shares, count)
}
