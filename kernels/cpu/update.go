package cpu

import (
	"math"
	"sort"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

const spanBlock = 2 * blockSize

func spanOf(addr kernels.Addr, dtype kernels.DType, first int) matrix {
	return matrix{pointer(addr), dtype, 0, 1}.at(0, first)
}

// blockStarts numbers the blocks of n spans. Span i has those from starts[i] to starts[i+1].
func (w *worker) blockStarts(n int, length func(i int) int) []int {
	starts := zeros[int](w, n+1)
	for i := range n {
		starts[i+1] = starts[i] + intmath.CeilDiv(length(i), spanBlock)
	}
	return starts
}

// eachBlock runs a task for every block, given its span and where in that it starts.
func (b *backend) eachBlock(starts []int, run func(w *worker, block, span, first int)) {
	b.each(starts[len(starts)-1], func(w *worker, block int) {
		span := sort.SearchInts(starts, block+1) - 1
		run(w, block, span, (block-starts[span])*spanBlock)
	})
}

func (b *backend) Norms(dst kernels.Addr, spans []kernels.Span, scale float64) {
	w := b.begin()
	defer b.end()
	starts := w.blockStarts(len(spans), func(i int) int { return spans[i].Len })
	squares := take[float64](w, starts[len(spans)])
	b.eachBlock(starts, func(w *worker, block, span, first int) {
		n := min(spanBlock, spans[span].Len-first)
		squares[block] = w.sumOfSquares(n, w.read(1, n, spanOf(spans[span].Addr, spans[span].DType, first)))
	})
	for i := range spans {
		total := 0.0
		for _, part := range squares[starts[i]:starts[i+1]] {
			total += part
		}
		elements[float32](dst, len(spans))[i] = float32(scale * math.Sqrt(total))
	}
}

// sumOfSquares works in float32, and again in float64 if the squares left float32's range.
func (w *worker) sumOfSquares(n int, x simd.Mat) (sum float64) {
	quick := take[float32](w, 1)
	if w.RowDot(1, n, simd.ColumnOf(quick), x, x); quick[0] >= 0x1p-80 && quick[0] <= math.MaxFloat32 {
		return float64(quick[0])
	}
	for _, value := range unsafe.Slice((*float32)(x.Ptr), n) {
		sum += float64(value) * float64(value)
	}
	return sum
}

func (b *backend) Update(u kernels.Update, slots []kernels.Slot) {
	w := b.begin()
	defer b.end()
	if b.fault.Load() != nil {
		return
	}
	starts := w.blockStarts(len(slots), func(i int) int { return slots[i].Param.Len })
	// Running out of memory halfway would leave the step half applied.
	for _, w := range b.workers {
		start := w.position
		w.mat(4, spanBlock)
		w.position = start
	}
	if u.Rule == kernels.AdamW {
		for _, slot := range slots {
			elements[int64](slot.Step, 1)[0]++
		}
	}
	b.eachBlock(starts, func(w *worker, _, span, first int) { w.update(&u, &slots[span], first) })
}

func (w *worker) update(u *kernels.Update, s *kernels.Slot, first int) {
	n, param := min(spanBlock, s.Param.Len-first), spanOf(s.Param.Addr, s.Param.DType, first)
	p, g := w.read(1, n, param), w.read(1, n, spanOf(s.Grad.Addr, s.Grad.DType, first))
	m, v := spanOf(s.M, kernels.Float32, first).mat(), spanOf(s.V, kernels.Float32, first).mat()
	switch u.Rule {
	case kernels.AdamW:
		step := float64(elements[int64](s.Step, 1)[0])
		rate, unbias := u.Rate/(1-math.Pow(u.Beta1, step)), 1/math.Sqrt(1-math.Pow(u.Beta2, step))
		w.AdamW(1, n, p, m, v, g, float32(1-u.Beta1), float32(1-u.Beta2), float32(u.Beta2),
			float32(1-u.Rate*u.WeightDecay), float32(rate), float32(unbias), float32(u.Eps))
	case kernels.SGD:
		w.descend(u, n, p, g, m)
	case kernels.Lerp:
		if u.Rate == 1 {
			w.load(1, n, p, matrixOf(g))
			break
		}
		gap := w.mat(1, n)
		w.combine(1, n, gap, 1, g, -1, p)
		w.combine(1, n, p, float32(u.Rate), gap, 1, p)
	case kernels.Rescale:
		w.scale(1, n, p, p, elements[float32](u.Factor, 1)[0])
	}
	w.store(1, n, param, p)
	if s.Shadow != 0 {
		w.store(1, n, spanOf(s.Shadow, kernels.BFloat16, first), p)
	}
}

func (w *worker) descend(u *kernels.Update, n int, p, g, m simd.Mat) {
	changed := w.mat(1, n)
	if u.WeightDecay != 0 {
		w.combine(1, n, changed, float32(u.WeightDecay), p, 1, g)
		g = changed
	}
	if m.Ptr != nil {
		w.combine(1, n, m, float32(u.Beta1), m, 1, g)
		if u.Nesterov {
			w.combine(1, n, changed, float32(u.Beta1), m, 1, g)
			m = changed
		}
		g = m
	}
	w.combine(1, n, p, float32(-u.Rate), g, 1, p)
}

func (b *backend) CopyAll(transfers []kernels.Transfer) {
	w := b.begin()
	defer b.end()
	starts := w.blockStarts(len(transfers), func(i int) int { return intmath.CeilDiv(transfers[i].Bytes, 4) })
	b.eachBlock(starts, func(_ *worker, _, span, first int) {
		t := transfers[span]
		copy(elements[byte](t.Dst, t.Bytes)[4*first:], elements[byte](t.Src, min(t.Bytes, 4*(first+spanBlock)))[4*first:])
	})
}
