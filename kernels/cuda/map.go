package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

type mapArgs struct {
	arrays                    [4]array
	nest                      nest[[4]int64]
	op, operands              int32
	alpha, beta               float32
	integerAlpha, integerBeta int64
}

// mapSteps is kSteps in src/map.cu.
const mapSteps = 2

// Map computes one function at every element.
func (b *Backend) Map(m kernels.Map) {
	defer b.enter().writes(m.Dst).reads(m.A, m.B, m.C).leave()
	b.apply(m)
}

func (b *Backend) apply(m kernels.Map) {
	all := [...]kernels.View{m.Dst, m.A, m.B, m.C}
	views := all[:1+m.Op.Operands()]
	loop := kernels.Coalesce(views...)
	if m.Op == kernels.Copy && b.copyDirectly(&loop, m) {
		return
	}
	// A long vector that ends in part of a pack has that part done apart.
	if tail := loop.Shape[0] % 8; loop.Rank == 1 && loop.Shape[0] > 1<<18 && tail != 0 {
		loop.Shape[0] -= tail
		b.mapLoop(&m, views, loop)
		for i := range views {
			views[i].Addr += kernels.Addr(loop.Shape[0] * loop.Strides[i][0] * views[i].DType.Size())
		}
		loop.Shape[0] = tail
	}
	b.mapLoop(&m, views, loop)
}

func (b *Backend) mapLoop(m *kernels.Map, views []kernels.View, loop kernels.Loop) {
	args := mapArgs{
		op: int32(m.Op), operands: int32(len(views) - 1),
		alpha: float32(m.Alpha), beta: float32(m.Beta),
		integerAlpha: kernels.Saturate(m.Alpha), integerBeta: kernels.Saturate(m.Beta),
	}
	for i, v := range views {
		args.arrays[i] = arrayOf(v)
		args.arrays[i].repeats = flag(innerStride(&loop, i) == 0)
	}
	name, n := mapKernel(&loop, views, m.Integer)
	stepByPacks(&loop, n)
	args.nest.set(&loop)
	launch(b, kernel{"map", name}, flat(intmath.CeilDiv(int(args.nest.count), mapSteps)), &args)
}

// mapKernel returns the widest kernel that fits, and the elements in its step.
func mapKernel(loop *kernels.Loop, views []kernels.View, integer bool) (name string, n int) {
	if integer {
		return "map_integer", 1
	}
	eight, four := true, true
	for i, v := range views {
		repeats := i > 0 && innerStride(loop, i) == 0
		eight = eight && v.DType == kernels.BFloat16 && movesInPacks(loop, i, v, 8)
		four = four && v.DType != kernels.Int64 && (repeats || movesInPacks(loop, i, v, 4))
	}
	switch {
	case eight:
		return "map_eight", 8
	case four:
		return "map_four", 4
	}
	return "map_float", 1
}

type randomArgs struct {
	dst           array
	count         int64
	seed, counter uint64
	least, span   int64
	lo, hi, width float32
	kind          int32
}

// Random fills dst with a draw.
func (b *Backend) Random(dst kernels.View, r kernels.Random) {
	defer b.enter().writes(dst).leave()
	launch(b, kernel{"random", "draw"}, flat(intmath.CeilDiv(dst.Len(), 4)), &randomArgs{
		dst: arrayOf(dst), count: int64(dst.Len()), seed: r.Seed, counter: r.Counter,
		least: kernels.Saturate(r.Lo), span: kernels.Saturate(r.Hi - r.Lo),
		lo: float32(r.Lo), hi: float32(r.Hi), width: float32(r.Hi) - float32(r.Lo), kind: int32(r.Kind),
	})
}
