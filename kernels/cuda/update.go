package cuda

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// slot mirrors Slot in src/update.cu.
type slot struct {
	param, grad, m, v, step, shadow kernels.Addr
	length                          int
	firstBlock                      int32
	paramType, gradType             kernels.DType
	aligned                         uint16
}

type slotTable struct {
	slots kernels.Addr
	count int
}

// slotChunk is the elements that a block takes.
const slotChunk = 4096

// sendSlots uploads a table of count slots, and returns it with the grid that covers them.
func (b *Backend) sendSlots(count int, at func(int) kernels.Slot) (slotTable, grid) {
	g := grid{threads: flatThreads}
	b.slots = b.slots[:0]
	for i := range count {
		s := at(i)
		aligned := (s.Param.Addr|s.Grad.Addr|s.M|s.V|s.Shadow)%wideBytes == 0
		b.slots = append(b.slots, slot{
			s.Param.Addr, s.Grad.Addr, s.M, s.V, s.Step, s.Shadow,
			s.Param.Len, int32(g.x), s.Param.DType, s.Grad.DType, uint16(flag(aligned)),
		})
		g.x += max(intmath.CeilDiv(s.Param.Len, slotChunk), 1)
	}
	raw := bytesOfSlice(b.slots)
	table := slotTable{b.scratch(len(raw)), count}
	b.upload(table.slots, raw)
	return table, g
}

type updateArgs struct {
	table                                slotTable
	gate, counter, factor                kernels.Addr
	rate, beta1, beta2, eps, weightDecay float32
	rest1, rest2, logBeta1, logBeta2     float32
	kept                                 float32
	rule, nesterov                       int32
}

// Update applies a rule to every slot in one launch, unless a fault is waiting.
func (b *Backend) Update(u kernels.Update, slots []kernels.Slot) {
	if len(slots) == 0 {
		return
	}
	defer b.enter().leave()
	table, g := b.sendSlots(len(slots), func(i int) kernels.Slot { return slots[i] })
	launch(b, kernel{"update", "update"}, g, &updateArgs{
		table: table, gate: b.faults.gate, counter: b.counters(1), factor: u.Factor,
		rate: float32(u.Rate), beta1: float32(u.Beta1), beta2: float32(u.Beta2),
		eps: float32(u.Eps), weightDecay: float32(u.WeightDecay), kept: float32(1 - u.Rate*u.WeightDecay),
		rest1: float32(1 - u.Beta1), rest2: float32(1 - u.Beta2),
		logBeta1: float32(math.Log(u.Beta1)), logBeta2: float32(math.Log(u.Beta2)),
		rule: int32(u.Rule), nesterov: flag(u.Nesterov),
	})
}

type squaresArgs struct {
	table           slotTable
	ofChunk, ofSlot kernels.Addr
	scale           float64
}

// Norms writes scale times each span's Euclidean length to dst.
func (b *Backend) Norms(dst kernels.Addr, spans []kernels.Span, scale float64) {
	if len(spans) == 0 {
		return
	}
	defer b.enter().leave()
	table, g := b.sendSlots(len(spans), func(i int) kernels.Slot { return kernels.Slot{Param: spans[i]} })
	args := squaresArgs{table, b.scratch(8 * g.x), dst, scale}
	launch(b, kernel{"update", "square_chunks"}, g, &args)
	launch(b, kernel{"update", "sum_chunks"}, grid{x: len(spans), threads: flatThreads}, &args)
}
