package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"kiln/kernels"
)

func TestMapOps(t *testing.T) {
	for op := kernels.Fill; op <= kernels.SigmoidGrad; op++ {
		for seed, dtype := range slices.Concat(floatTypes, floatTypes) {
			agree(t, fmt.Sprint("op ", op), seed, func(w *twin) {
				value, n := w.awkward, 1000+seed/2
				if op >= kernels.SiLU && op != kernels.Div && op != kernels.Pow {
					value = func() float64 { return 4 * w.NormFloat64() }
				}
				array := func() kernels.View { return w.filled(value, dtype, n) }
				m := kernels.Map{Op: op, Dst: array(), Alpha: pick(w, -1.5, 2, 0.5), Beta: 3}
				for _, operand := range []*kernels.View{&m.A, &m.B, &m.C}[:op.Operands()] {
					*operand = array()
				}
				w.Map(m)
			})
		}
	}
}

func TestMapLayouts(t *testing.T) {
	agreeOften(t, 400, func(w *twin) {
		shape, common := w.shape(12000), w.anyType()
		array := func(read bool) kernels.View {
			return w.scattered(func() float64 { return float64(w.IntN(19)-9) / 2 }, pick(w, common, common, w.anyType()), read, shape...)
		}
		op := pick(w, kernels.Fill, kernels.Copy, kernels.Copy, kernels.Copy, kernels.Axpby, kernels.Clamp, kernels.Less, kernels.Where)
		m := kernels.Map{Op: op, Dst: array(false), Alpha: -2, Beta: 3, Integer: !common.IsFloat()}
		for _, operand := range []*kernels.View{&m.A, &m.B, &m.C}[:op.Operands()] {
			*operand = array(true)
		}
		w.Map(m)
	})
}

func TestMapEdges(t *testing.T) {
	agree(t, "a long vector with a tail, in place", 0, func(w *twin) {
		x := w.filled(w.NormFloat64, kernels.BFloat16, 1<<18+13)
		w.Map(kernels.Map{Op: kernels.Affine, Dst: x, A: x, Alpha: 2, Beta: 1})
	})
	agree(t, "floats to integers", 0, func(w *twin) {
		x := w.filled(w.awkward, kernels.Float32, 999)
		w.Map(kernels.Map{Op: kernels.Copy, Dst: w.dense(kernels.Int64, 999), A: x})
	})
	agreeOften(t, 12, func(w *twin) {
		x := w.dense(w.floatType(), 3, 70, 130)
		x.Shape, x.Strides = []int{3, 130, 70}, []int{70 * 130, 1, 130}
		w.Map(kernels.Map{Op: kernels.Copy, Dst: w.dense(w.floatType(), x.Shape...), A: x})
	})
}

func TestReduce(t *testing.T) {
	agreeOften(t, 300, func(w *twin) {
		shape, op, dtype := w.shape(pick(w, 3000, 150000)), kernels.ReduceOp(w.IntN(8)%5*w.IntN(2)), pick(w, w.floatType(), w.anyType())
		kept, value, result := slices.Clone(shape), w.NormFloat64, dtype
		for axis := range kept {
			kept[axis] = pick(w, 1, kept[axis])
		}
		switch {
		case dtype.IsFloat():
			result = w.floatType()
		case op == kernels.SumSquares:
			return
		case op < kernels.Maximum:
			result = kernels.Int64
		}
		if op == kernels.Prod {
			value = func() float64 { return pick(w, 1.0, -1) }
		} else if op >= kernels.Maximum && w.coin() {
			value = w.awkward
		}
		src, dst := w.scattered(value, dtype, true, shape...), w.scattered(value, result, false, kept...)
		w.floor = math.Sqrt(float64(src.Len() / dst.Len()))
		w.Reduce(op, dst, src, 0.5)
	})
}

func TestArgReduce(t *testing.T) {
	agreeOften(t, 80, func(w *twin) {
		shape := w.shape(60000)
		kept, axis := slices.Clone(shape), w.IntN(len(shape))
		kept[axis] = 1
		src := w.scattered(pick(w, w.awkward, w.NormFloat64), w.anyType(), true, shape...)
		w.ArgReduce(pick(w, kernels.Maximum, kernels.Minimum), w.dense(kernels.Int64, kept...), src, axis)
	})
}

func TestSummarizeAndHistogram(t *testing.T) {
	agreeOften(t, 40, func(w *twin) {
		src := w.scattered(w.awkward, pick(w, kernels.Float32, kernels.BFloat16, kernels.Bool), true, w.shape(60000)...)
		s := w.Summarize(src)
		w.notes = append(w.notes, s.Min, s.Max, s.Mean, s.Variance, float64(s.NaNs), float64(s.Infs))
		for _, count := range w.Histogram(src, -2, 2.5, pick(w, 1, 9, 5000)) {
			w.notes = append(w.notes, float64(count))
		}
	})
}

func TestRandom(t *testing.T) {
	agreeOften(t, 24, func(w *twin) {
		r := kernels.Random{Kind: kernels.Distribution(w.IntN(4)), Seed: w.Uint64(), Counter: 1<<32 - 9, Lo: 0.25, Hi: 3}
		dtype := w.floatType()
		if r.Kind == kernels.Integers {
			dtype, r.Lo, r.Hi = kernels.Int64, -5, pick(w, 1000.0, 1<<32-5)
		} else if r.Kind == kernels.Bernoulli && w.coin() {
			dtype = kernels.Bool
		}
		w.Random(w.dense(dtype, 1+w.IntN(3000)), r)
	})
}

func TestGatherAndScatter(t *testing.T) {
	agreeOften(t, 120, func(w *twin) {
		shape := w.shape(6000)
		table, axis, limit := slices.Clone(shape), w.IntN(len(shape)), 1+w.IntN(9)
		table[axis] = limit
		bad := pick(w, -1, 0, 0, 0, limit)
		index := w.scattered(func() float64 { return float64(pick(w, w.IntN(limit), w.IntN(limit), bad)) }, kernels.Int64, true, shape...)
		index.Strides[len(shape)-1] *= w.IntN(2)
		array := func(dtype kernels.DType, read bool, shape []int) kernels.View {
			return w.scattered(func() float64 { return float64(w.IntN(9)) }, dtype, read, shape...)
		}
		dtype := w.anyType()
		w.Gather(array(dtype, false, shape), array(dtype, true, table), index, axis, 7)
		w.noteFault()
		w.ScatterAdd(array(kernels.Float32, false, table), array(w.floatType(), true, shape), index, axis, 8)
		w.noteFault()
	})
}

func TestCopyAll(t *testing.T) {
	agree(t, "copies", 0, func(w *twin) {
		copies := make([]kernels.Transfer, 170)
		for i := range copies {
			n := pick(w, 1, 15, 16, 17, 300, copyChunk, copyChunk+31)
			dst, src := w.filled(w.NormFloat64, kernels.Bool, n+20), w.filled(w.NormFloat64, kernels.Bool, n)
			copies[i] = kernels.Transfer{Dst: dst.Addr, Src: src.Addr, Bytes: n}
		}
		w.CopyAll(copies)
	})
}

func TestMoreElementsThan32BitsCount(t *testing.T) {
	b := openGPU(t)
	const rows, width = 1<<16 + 3, 1 << 16
	if b.Capacity() < 16<<30 || testing.Short() {
		t.Skip("needs a GPU with 16 GiB, and time")
	}
	w := &twin{Backend: b}
	defer w.free()
	x, total, position := w.reserve(kernels.BFloat16, rows, width), w.reserve(kernels.Float32, 1, 1), w.reserve(kernels.Int64, 1)
	last := rowMajor(x.Addr+2*(rows*width-1), x.DType, 1)
	b.Map(kernels.Map{Op: kernels.Fill, Dst: x, Alpha: 0.1})
	b.Map(kernels.Map{Op: kernels.Fill, Dst: last, Alpha: 2})
	b.Reduce(kernels.Sum, total, x, 1.0/(rows*width))
	b.ArgReduce(kernels.Maximum, position, rowMajor(x.Addr, x.DType, rows*width), 0)
	compare(t, "mean", w.values(w.arrays[1]), []float64{float64(kernels.FromBF16(kernels.ToBF16(0.1)))}, 1e-5, 0)
	compare(t, "position", w.values(w.arrays[2]), []float64{rows*width - 1}, 0, 0)
}
