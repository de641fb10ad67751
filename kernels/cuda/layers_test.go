package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

func (w *twin) matrixShape() (rows, width int) {
	return pick(w, 1, 3, 21), pick(w, 1, 5, 8, 64, 100, 768, 1031, 4104, 13000)
}

func TestSoftmax(t *testing.T) {
	agreeOften(t, 40, func(w *twin) {
		rows, width := w.matrixShape()
		dtype, log := w.floatType(), w.coin()
		x := w.filled(func() float64 { return pick(w, 3*w.NormFloat64(), 3*w.NormFloat64(), math.Inf(-1)) }, dtype, rows, width)
		w.floor = 0.01
		if log {
			w.floor = 1
		}
		w.Softmax(w.dense(dtype, rows, width), x, log)
		y := w.filled(func() float64 { return w.Float64()/float64(width) - 9*float64(flag(log)) }, dtype, rows, width)
		w.SoftmaxBackward(w.dense(dtype, rows, width), w.dense(dtype, rows, width), y, log)
	})
}

func (w *twin) crossEntropy(dtype kernels.DType, rows, width int) {
	classes := max(width-pick(w, 0, 3, 47), 1)
	c := kernels.CrossEntropy{
		Loss: w.dense(kernels.Float32, rows), LogSumExp: w.dense(kernels.Float32, rows), Logits: w.dense(dtype, rows, width),
		Targets: w.filled(func() float64 { return float64(pick(w, w.IntN(classes), classes-1, -100, classes)) }, kernels.Int64, rows),
		Classes: classes, Ignore: -100, Site: 3,
	}
	w.floor = 0.01
	w.CrossEntropy(c)
	w.noteFault()
	w.CrossEntropyBackward(w.dense(c.Logits.DType, rows, width), w.scattered(w.Float64, kernels.Float32, true, rows), c)
	w.Sync()
	w.TakeFault()
}

func TestCrossEntropy(t *testing.T) {
	agreeOften(t, 40, func(w *twin) {
		rows, width := w.matrixShape()
		w.crossEntropy(w.floatType(), rows, width)
	})
}

// Each block then keeps several rows in turn in its shared memory.
func TestCrossEntropyOfManyLongRows(t *testing.T) {
	rows := 4*openGPU(t).gpu.Multiprocessors + 3
	for seed, dtype := range floatTypes {
		agree(t, dtype.String(), seed, func(w *twin) { w.crossEntropy(dtype, rows, 33008/dtype.Size()) })
	}
}

func TestOrderings(t *testing.T) {
	agreeOften(t, 24, func(w *twin) {
		rows, width := w.matrixShape()
		rows = min(rows, 3)
		k := pick(w, 1, min(40, width), 1+w.IntN(width), width)
		w.TopK(w.dense(kernels.Float32, rows, k), w.dense(kernels.Int64, rows, k), w.filled(w.awkward, kernels.Float32, rows, width))
		sums := w.dense(kernels.Float32, rows, width)
		w.CumSum(sums, w.filled(func() float64 { return float64(w.IntN(3)) }, kernels.Float32, rows, width))
		w.Search(w.dense(kernels.Int64, rows, 50), sums, w.filled(func() float64 { return float64(w.IntN(width + 2)) }, kernels.Float32, rows, 50))
	})
}

// activations are normal, or if they are float32, sometimes far from zero for their spread.
func (w *twin) activations(dtype kernels.DType, shape ...int) kernels.View {
	if dtype == kernels.Float32 && w.IntN(3) == 0 {
		return w.filled(func() float64 { return 10000 + w.NormFloat64() }, dtype, shape...)
	}
	return w.dense(dtype, shape...)
}

// forgetLost zeroes the second statistic, which depends on how the first was rounded.
func (w *twin) forgetLost(stats kernels.View) {
	w.Map(kernels.Map{Op: kernels.Fill, Dst: kernels.View{
		Addr: stats.Addr + 4, Shape: []int{stats.Len() / kernels.StatsWidth}, Strides: []int{kernels.StatsWidth},
	}})
}

func (w *twin) normGrads(x, weight, bias kernels.View) kernels.NormGrads {
	g := kernels.NormGrads{DY: w.dense(x.DType, x.Shape...), DX: w.dense(x.DType, x.Shape...), Add: w.maybe(x.DType, x.Shape...)}
	if weight.Present() {
		g.DWeight = w.maybe(kernels.Float32, weight.Shape...)
	}
	if bias.Present() {
		g.DBias = w.maybe(kernels.Float32, bias.Shape...)
	}
	return g
}

func TestRowNorm(t *testing.T) {
	agreeOften(t, 60, func(w *twin) {
		rows, width := w.matrixShape()
		if width < 1000 {
			rows *= pick(w, 1, 120)
		}
		dtype := w.floatType()
		n := kernels.RowNorm{
			X: w.activations(dtype, rows, width), Weight: w.maybe(kernels.Float32, width), Bias: w.maybe(kernels.Float32, width),
			Stats: w.filled(w.Float64, kernels.Float32, rows, kernels.StatsWidth), Eps: 1e-3, RMS: w.IntN(3) == 0,
		}
		residual, sum := w.maybe(dtype, rows, width), kernels.View{}
		if residual.Present() {
			sum = w.dense(dtype, rows, width)
		}
		w.RowNorm(w.dense(dtype, rows, width), sum, residual, n)
		if residual.Present() {
			n.X = sum
		}
		w.floor = 1 + math.Sqrt(float64(rows))/10
		w.RowNormBackward(w.normGrads(n.X, n.Weight, n.Bias), n)
		w.forgetLost(n.Stats)
	})
}

func (w *twin) groupNorm(dtype kernels.DType, samples, positions, channels, groups int) {
	n := kernels.GroupNorm{
		X: w.activations(dtype, samples, positions, channels), Shift: w.maybe(kernels.Float32, samples, channels),
		Weight: w.maybe(kernels.Float32, channels), Bias: w.maybe(kernels.Float32, channels),
		Stats: w.filled(w.Float64, kernels.Float32, samples, groups, kernels.StatsWidth), Groups: groups, Eps: 1e-3, SiLU: w.coin(),
	}
	w.GroupNorm(w.dense(dtype, n.X.Shape...), n)
	g := w.normGrads(n.X, n.Weight, n.Bias)
	if n.Shift.Present() {
		g.DShift = w.maybe(kernels.Float32, samples, channels)
	}
	w.GroupNormBackward(g, n)
	w.forgetLost(n.Stats)
	// Sums over positions are brought to the scale of their terms. In bfloat16
	// each term has SiLU to 11 bits.
	scale := [...]float64{0.5, 0.005}[dtype] / math.Sqrt(float64(samples*positions))
	for _, sum := range []kernels.View{g.DWeight, g.DBias, g.DShift} {
		if sum.Present() {
			w.Map(kernels.Map{Op: kernels.Affine, Dst: sum, A: sum, Alpha: scale})
		}
	}
}

func TestGroupNorm(t *testing.T) {
	agreeOften(t, 120, func(w *twin) {
		groups, size := pick(w, 1, 3, 4, 32), pick(w, 1, 2, 4, 6, 10, 14, 16, 600)
		samples, channels, dtype := pick(w, 1, 2, 5), groups*size, w.floatType()
		w.groupNorm(dtype, samples, min(pick(w, 3, 64, 257, 4096, 30000), max(200000/samples/channels, 2)), channels, groups)
	})
}

// These take clusters of each size, and more than a stash holds.
func TestGroupNormOfLargeImages(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	for seed, s := range [][3]int{{32, 4001, 128}, {2, 4096, 320}, {8, 1000, 32}, {1, 65000, 128}, {130, 1024, 96}} {
		for _, dtype := range floatTypes {
			agree(t, fmt.Sprint(s, dtype), seed, func(w *twin) { w.groupNorm(dtype, s[0], s[1], s[2], 32) })
		}
	}
}

func TestEveryNormTilingSuitsItsKernel(t *testing.T) {
	w := &twin{Rand: rand.New(rand.NewPCG(1, 1))}
	for range 20000 {
		b := &Backend{gpu: &driver.Context{Properties: pick(w,
			driver.Properties{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10},
			driver.Properties{Capability: 86, Multiprocessors: 28, SharedBytes: 99 << 10},
		)}}
		s := normShape{samples: 1 + w.IntN(1<<w.IntN(11)), positions: 1 + w.IntN(1<<w.IntN(22)), groupSize: 1 + w.IntN(1<<w.IntN(11))}
		s.channels, s.elementBytes, s.inputs, s.pack = s.groupSize*pick(w, 1, 3, 8, 32), pick(w, 2, 4), pick(w, 1, 2), 1
		if s.channels*s.elementBytes%wideBytes == 0 && w.IntN(8) > 0 {
			s.pack = wideBytes / s.elementBytes
		}
		at := b.tileNorm(s)
		columns, _ := at.matrixColumns()
		for rule, holds := range map[string]bool{
			"a thread for each channel": at.threads >= at.slab && at.threads <= groupNormThreads && at.threads%warpSize == 0,
			"whole packs":               at.slab%s.pack == 0,
			"whole groups in a cluster": !at.oneLaunch || at.slab%s.groupSize == 0 && at.stretches() <= b.mostInCluster(),
			"a ring that is ahead":      s.pack == 1 || at.capacity >= min(at.steps(), 8/s.inputs+1),
			"one turn of shuffles":      at.addersLog2() == 0 || columns<<at.addersLog2() <= at.threads,
			"room and short sums":       at.sharedBytes() <= b.gpu.SharedBytes && at.steps() <= mostSteps,
		} {
			if !holds {
				t.Fatalf("%+v lacks %s", at, rule)
			}
		}
	}
}

func TestNormsOfHugeSetsFarFromZero(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	for _, size := range []int{32768, 30_000_000, 30_000_001} {
		agree(t, fmt.Sprint(size, " values"), 0, func(w *twin) {
			x := w.filled(func() float64 { return 100.2 + 0.01*w.NormFloat64() }, kernels.Float32, 1, size)
			channels := 8 - 7*(size%2)
			image, y := rowMajor(x.Addr, x.DType, 1, size/channels, channels), w.reserve(x.DType, 1, size)
			stats := w.reserve(kernels.Float32, 1, kernels.StatsWidth)
			w.GroupNorm(w.reserve(x.DType, image.Shape...), kernels.GroupNorm{X: image, Stats: stats, Groups: 1, Eps: 1e-9})
			w.RowNorm(y, kernels.View{}, kernels.View{}, kernels.RowNorm{X: x, Stats: stats, Eps: 1e-9})
			w.forgetLost(stats)
		})
	}
}

func channelsLast(v kernels.View) kernels.View {
	s, t := v.Shape, v.Strides
	v.Shape, v.Strides = []int{s[0], s[3], s[1], s[2]}, []int{t[0], t[3], t[1], t[2]}
	return v
}

func TestPoolAndResize(t *testing.T) {
	agreeOften(t, 80, func(w *twin) {
		dtype, channels := w.floatType(), pick(w, 1, 3, 8, 24)
		image := func(size [2]int) kernels.View { return channelsLast(w.dense(dtype, 2, size[0], size[1], channels)) }
		p := kernels.Pool{Max: w.coin()}
		var in, pooled, resized [2]int
		for i := range in {
			p.Size[i], p.Stride[i] = 1+w.IntN(4), 1+w.IntN(4)
			p.Padding[i], in[i] = w.IntN(p.Size[i]/2+1), p.Size[i]+w.IntN(12)
			pooled[i], resized[i] = (in[i]+2*p.Padding[i]-p.Size[i])/p.Stride[i]+1, 1+w.IntN(25)
		}
		if w.IntN(3) == 0 { // Windows that tile the image have kernels of their own.
			p.Stride, p.Padding = p.Size, [2]int{}
			in, resized = [2]int{pooled[0] * p.Size[0], pooled[1] * p.Size[1]}, [2]int{2 * pooled[0] * p.Size[0], 3 * pooled[1] * p.Size[1]}
		}
		x, bilinear := image(in), w.coin()
		w.Pool(image(pooled), x, p)
		w.PoolBackward(image(in), image(pooled), x, p)
		w.Resize(image(resized), x, bilinear)
		w.ResizeBackward(image(in), image(resized), bilinear)
	})
}

// In float32, 41·(1/41) is less than 1, so enlarging by 41 does not just repeat each pixel.
func TestNearestResizeByWholeFactors(t *testing.T) {
	for _, factors := range [][2]int{{2, 41}, {47, 3}, {40, 42}} {
		agree(t, fmt.Sprint(factors), 0, func(w *twin) {
			image := func(height, width int) kernels.View {
				return channelsLast(w.dense(kernels.Float32, 1, height, width, 1))
			}
			w.Resize(image(2*factors[0], 3*factors[1]), image(2, 3), false)
			w.floor = 10
			w.ResizeBackward(image(2, 3), image(2*factors[0], 3*factors[1]), false)
		})
	}
}

func spanOf(v kernels.View) kernels.Span {
	return kernels.Span{Addr: v.Addr, DType: v.DType, Len: v.Len()}
}

func (w *twin) slots(rule kernels.Rule, count int) []kernels.Slot {
	slots := make([]kernels.Slot, count)
	for i := range slots {
		n := pick(w, 1, 7, 64, slotChunk, 2*slotChunk+3)
		s := kernels.Slot{Param: spanOf(w.dense(kernels.Float32, n)), Grad: spanOf(w.dense(w.floatType(), n)), Shadow: w.maybe(kernels.BFloat16, n).Addr}
		switch rule {
		case kernels.AdamW:
			s.M, s.V = w.dense(kernels.Float32, n).Addr, w.filled(w.Float64, kernels.Float32, n).Addr
			s.Step = w.filled(func() float64 { return pick(w, 0.0, 5, 100000) }, kernels.Int64, 1).Addr
		case kernels.SGD:
			s.M = w.maybe(kernels.Float32, n).Addr
		case kernels.Rescale:
			s.Param, s.Grad = s.Grad, kernels.Span{}
		}
		slots[i] = s
	}
	return slots
}

func TestUpdate(t *testing.T) {
	agreeOften(t, 24, func(w *twin) {
		u := kernels.Update{
			Rule: kernels.Rule(w.IntN(4)), Rate: pick(w, 0.01, 1), Beta1: pick(w, 0, 0.9), Beta2: 0.999, Eps: 1e-8,
			WeightDecay: 0.1, Nesterov: w.coin(), Factor: w.dense(kernels.Float32, 1).Addr,
		}
		slots := w.slots(u.Rule, pick(w, 1, 5, 40))
		w.Update(u, slots)
		w.Update(u, slots)
		var spans []kernels.Span
		for _, s := range slots {
			spans = append(spans, s.Param)
		}
		w.Norms(w.dense(kernels.Float32, len(spans)).Addr, spans, 0.5)
	})
}

func TestFaultHoldsUpdatesUntilTaken(t *testing.T) {
	agree(t, "fault", 0, func(w *twin) {
		u := kernels.Update{Rule: kernels.AdamW, Rate: 0.1, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8}
		w.Gather(w.dense(kernels.Float32, 1), w.dense(kernels.Float32, 3), w.filled(func() float64 { return 3 }, kernels.Int64, 1), 0, 5)
		w.Update(u, w.slots(u.Rule, 2))
		w.noteFault()
		w.Update(u, w.slots(u.Rule, 2))
		w.noteFault()
	})
}
