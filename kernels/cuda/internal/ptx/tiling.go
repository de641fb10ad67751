package ptx

import (
	"math/bits"
	"slices"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A tiling shares a program's positions out among blocks and threads.
//
// A block takes one tile of the columns over one part of the rows of one matrix. Its
// threads stand height rows by lanes columns. In each turn of its loop a thread
// takes unroll rows, and in each of those, chunks packs of neighbouring columns.
type tiling struct {
	batch, rows, columns int
	pack, chunks, unroll int
	lanes, height        int
	tiles, parts         int
	// rowsInPart is a multiple of height·unroll.
	rowsInPart int
	// across is set if neighbouring threads take neighbouring rows, as they must to read
	// memory in order where rows lie closer together than columns.
	across bool
}

const (
	warpSize     = 32
	blockThreads = 256
	// foldThreads is the largest block of a program with FoldRow.
	foldThreads = 512
	// bytesInFlight is what a thread should ask of memory before it waits.
	bytesInFlight = 64
	// smallProgram is the number of positions below which more threads beat busier ones.
	smallProgram = 1 << 17
	// mostKept is the number of values that a thread can keep for each of 8 columns, and still leave room for other threads.
	mostKept = 4
	// widestAcross is the most columns whose sums fit in shared memory when threads stand across rows.
	widestAcross = 1536
	// longestSum is the most rows that a thread adds up, so that float32 stays accurate.
	longestSum = 1024
)

// Parts returns into how many parts SumColumns cuts the rows of p, on a GPU with so many multiprocessors.
func Parts(p *kernels.Program, multiprocessors int) int { return tile(p, multiprocessors).parts }

func tile(p *kernels.Program, multiprocessors int) tiling {
	t := tiling{pack: 8, chunks: 1, unroll: 1}
	t.batch, t.rows, t.columns = p.Sizes()
	last, streamed, kept := len(p.Shape)-1, 0, 0
	for _, in := range p.Code {
		if in.Kind == kernels.SumColumns || in.Kind == kernels.Load && t.rows > 1 && t.columns > 1 && keptInRegisters(p, in.Array) {
			kept++
		}
		if in.Kind != kernels.Load && in.Kind != kernels.Store {
			continue
		}
		a := p.Arrays[in.Array]
		if slices.Contains(a.Strides, 0) {
			continue
		}
		if a.DType.Size() > 2 {
			t.pack = 4
		}
		if in.Kind == kernels.Load {
			if streamed == 0 && t.rows > 1 && t.columns > 1 {
				t.across = a.Strides[p.FirstColumn-1] == 1 && a.Strides[last] != 1
			}
			streamed += a.DType.Size()
		}
	}
	if kept > mostKept {
		t.pack = 4
	}
	t.across = t.across && has(p, kernels.FoldRow) && t.columns <= widestAcross
	for t.pack > 1 && (t.columns == 1 || t.across || p.Shape[last]%t.pack != 0) {
		t.pack /= 2
	}
	t.arrangeThreads(p, max(streamed, 1))
	t.cutRows(has(p, kernels.SumColumns), multiprocessors)
	return t
}

// keptInRegisters reports whether an array is the same in every row, but not in every column.
func keptInRegisters(p *kernels.Program, array int) bool {
	strides := p.Arrays[array].Strides
	return slices.Max(strides[p.FirstRow:p.FirstColumn]) == 0 && strides[len(strides)-1] != 0
}

func has(p *kernels.Program, kind kernels.InstructionKind) bool {
	return slices.ContainsFunc(p.Code, func(in kernels.Instruction) bool { return in.Kind == kind })
}

// arrangeThreads takes the bytes that are read from memory for each position.
func (t *tiling) arrangeThreads(p *kernels.Program, streamed int) {
	packs := t.columns / t.pack
	// Long code is repeated less, as the driver's time to compile it grows with its length.
	repeats := min(bytesInFlight/(streamed*t.pack), 1024/(len(p.Code)*t.pack), 4)
	if repeats = 1 << (bits.Len(uint(max(repeats, 1))) - 1); t.batch*t.rows*t.columns < smallProgram {
		repeats = 1
	}
	switch {
	case t.across:
		t.lanes = min(intmath.PowerOfTwo(intmath.CeilDiv(packs, 4)), foldThreads/8)
		t.height = min(foldThreads/t.lanes, warpSize)
		if t.chunks = intmath.CeilDiv(packs, t.lanes); packs > warpSize && t.chunks <= 8 { // One kernel serves most sizes.
			t.lanes, t.height, t.chunks = foldThreads/8, 8, 8
		}
	case has(p, kernels.FoldRow):
		if t.lanes = intmath.PowerOfTwo(packs); packs > warpSize {
			t.lanes = intmath.CeilDiv(packs, 8/t.pack*warpSize) * warpSize
		}
		t.height, t.chunks = max(blockThreads/t.lanes, 1), intmath.CeilDiv(packs, t.lanes)
	case t.rows == 1:
		t.lanes, t.height, t.chunks = blockThreads, 1, repeats
	default:
		// Narrow rows are cut into tiles of a cache line or two, so that one kernel serves all their widths.
		const narrow, line = 512, 64
		if t.lanes = intmath.CeilDiv(packs, intmath.CeilDiv(packs, warpSize)); t.columns <= narrow && t.columns%line == 0 {
			t.lanes = line / t.pack
		}
		t.height, t.unroll = blockThreads/t.lanes, repeats
	}
	t.tiles = intmath.CeilDiv(packs, t.lanes*t.chunks)
}

// cutRows makes few parts where each leaves a partial sum, and otherwise gives a block only
// enough rows to repay what it loads before its loop.
func (t *tiling) cutRows(sums bool, multiprocessors int) {
	step := t.height * t.unroll
	turns := t.batch * t.tiles * intmath.CeilDiv(t.rows, step)
	each := min(max(turns/(16*multiprocessors), 1), 4)
	if sums {
		parts := max(4*multiprocessors/(t.batch*t.tiles), 1)
		each = min(max(intmath.CeilDiv(t.rows, parts*step), 2), longestSum/t.unroll)
	}
	t.rowsInPart = each * step
	t.parts = intmath.CeilDiv(t.rows, t.rowsInPart)
}

func (t *tiling) blocks() int { return t.batch * t.parts * t.tiles }

func (t *tiling) threads() int { return t.lanes * t.height }
