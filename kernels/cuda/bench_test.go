package cuda

import (
	"fmt"
	"testing"

	"kiln/kernels"
)

// The benchmarks time the memory-bound kernels at the sizes of the UNet and of
// GPT-2. The tests check the same kernels.

const bf16, f32 = kernels.BFloat16, kernels.Float32

// A workload makes its arrays, and returns its calls and the bytes that those must move.
type workload func(w *twin) (calls func(), bytes int)

func (w *twin) noise(dtype kernels.DType, shape ...int) kernels.View {
	v := w.reserve(dtype, shape...)
	if dtype == kernels.Int64 {
		w.Random(v, kernels.Random{Kind: kernels.Integers, Hi: 50257})
	} else {
		w.Random(v, kernels.Random{Kind: kernels.Normal, Seed: uint64(v.Addr), Hi: 1})
	}
	return v
}

// deviceTime returns the microseconds that calls take in a graph, over so many launches of it.
func deviceTime(b kernels.Backend, launches int, calls func()) float64 {
	const repeats = 10
	g := b.NewGraph()
	defer g.Close()
	run := func(launches int) kernels.Mark {
		for range launches {
			g.Begin()
			for range repeats {
				calls()
			}
			g.End()
		}
		return b.Mark()
	}
	start, end := run(3), run(launches)
	defer start.Close()
	defer end.Close()
	return end.Since(start).Seconds() * 1e6 / float64(repeats*launches)
}

func benchmark(b *testing.B, name string, load workload) {
	b.Run(name, func(b *testing.B) {
		w := &twin{Backend: openGPU(b)}
		defer w.free()
		calls, bytes := load(w)
		microseconds := deviceTime(w.Backend, b.N, calls)
		b.ReportMetric(microseconds*1e3, "ns/op")
		b.ReportMetric(float64(bytes)/microseconds/1e3, "GB/s")
	})
}

func groupNormLoad(samples, positions, channels, groups int, backward bool) workload {
	return func(w *twin) (func(), int) {
		image := func() kernels.View { return w.noise(bf16, samples, positions, channels) }
		n := kernels.GroupNorm{
			X: image(), Shift: w.noise(f32, samples, channels), Weight: w.noise(f32, channels), Bias: w.noise(f32, channels),
			Stats: w.noise(f32, samples, groups, kernels.StatsWidth), Groups: groups, Eps: 1e-5, SiLU: groups < channels,
		}
		y := image()
		if w.GroupNorm(y, n); !backward {
			return func() { w.GroupNorm(y, n) }, 4 * y.Len()
		}
		g := kernels.NormGrads{DY: image(), DX: y, DWeight: w.noise(f32, channels), DBias: w.noise(f32, channels), DShift: w.noise(f32, samples, channels)}
		return func() { w.GroupNormBackward(g, n) }, 6 * y.Len()
	}
}

func rowNormLoad(rows, width int, backward bool) workload {
	return func(w *twin) (func(), int) {
		matrix := func() kernels.View { return w.noise(bf16, rows, width) }
		n := kernels.RowNorm{X: matrix(), Weight: w.noise(f32, width), Bias: w.noise(f32, width), Stats: w.noise(f32, rows, kernels.StatsWidth), Eps: 1e-5}
		y, sum, residual := matrix(), matrix(), matrix()
		if w.RowNorm(y, sum, residual, n); !backward {
			return func() { w.RowNorm(y, sum, residual, n) }, 8 * y.Len()
		}
		g := kernels.NormGrads{DY: y, DX: sum, Add: residual, DWeight: w.noise(f32, width), DBias: w.noise(f32, width)}
		return func() { w.RowNormBackward(g, n) }, 8 * y.Len()
	}
}

func BenchmarkNorms(b *testing.B) {
	for pass, name := range []string{"forward", "backward"} {
		for _, s := range [][3]int{{4096, 192, 32}, {4096, 192, 192}, {4096, 64, 32}, {1024, 128, 32}, {256, 192, 32}, {64, 256, 32}} {
			benchmark(b, fmt.Sprintf("group/%s/32x%dx%d/%d", name, s[0], s[1], s[2]), groupNormLoad(32, s[0], s[1], s[2], pass == 1))
		}
		benchmark(b, "row/"+name, rowNormLoad(32768, 768, pass == 1))
	}
}

// mapLoad times a Map whose operands all have Dst's size.
func mapLoad(build func(w *twin) kernels.Map) workload {
	return func(w *twin) (func(), int) {
		m := build(w)
		return func() { w.Map(m) }, m.Dst.Len() * (m.Dst.DType.Size() + m.A.DType.Size()*m.Op.Operands())
	}
}

func BenchmarkMap(b *testing.B) {
	for _, c := range []struct {
		name     string
		op       kernels.MapOp
		dst, src kernels.DType
		n        int
	}{
		{"tiny", kernels.Axpby, f32, f32, 16}, {"add", kernels.Axpby, bf16, bf16, 8 << 20}, {"add/f32", kernels.Axpby, f32, f32, 32 << 20},
		{"cast", kernels.Copy, bf16, f32, 32 << 20}, {"relu", kernels.ReLU, bf16, bf16, 48 << 20},
		{"gelu", kernels.GELUTanh, bf16, bf16, 48 << 20}, {"gelu/backward", kernels.GELUTanhGrad, bf16, bf16, 48 << 20},
	} {
		benchmark(b, c.name, mapLoad(func(w *twin) kernels.Map {
			return kernels.Map{Op: c.op, Dst: w.noise(c.dst, c.n), A: w.noise(c.src, c.n), B: w.noise(c.src, c.n), Alpha: 1, Beta: 1}
		}))
	}
	const rows = 32 * 4096
	benchmark(b, "bias", func(w *twin) (func(), int) {
		x, bias := w.noise(bf16, rows, 192), w.noise(f32, 1, 192)
		bias.Shape, bias.Strides[0] = x.Shape, 0
		return func() { w.Map(kernels.Map{Op: kernels.Axpby, Dst: x, A: x, B: bias, Alpha: 1, Beta: 1}) }, 4 * x.Len()
	})
	benchmark(b, "concat", mapLoad(func(w *twin) kernels.Map {
		whole := w.noise(bf16, rows, 192)
		whole.Shape[1] = 128
		return kernels.Map{Op: kernels.Copy, Dst: whole, A: w.noise(bf16, rows, 128)}
	}))
	benchmark(b, "transpose", mapLoad(func(w *twin) kernels.Map {
		return kernels.Map{Op: kernels.Copy, Dst: w.noise(bf16, 32, 192, 64, 64), A: channelsLast(w.noise(bf16, 32, 64, 64, 192))}
	}))
}

func BenchmarkColumnSums(b *testing.B) {
	for _, s := range [][2]int{{131072, 64}, {32768, 128}, {8192, 192}, {2048, 256}, {32, 256}, {131072, 3}, {16384, 768}, {16384, 3072}} {
		benchmark(b, fmt.Sprintf("%dx%d", s[0], s[1]), func(w *twin) (func(), int) {
			src, dst := w.noise(bf16, s[0], s[1]), w.noise(f32, 1, s[1])
			return func() { w.Reduce(kernels.Sum, dst, src, 1) }, 2 * src.Len()
		})
	}
}

func BenchmarkImaging(b *testing.B) {
	mean := kernels.Pool{Size: [2]int{2, 2}, Stride: [2]int{2, 2}}
	peak := kernels.Pool{Size: mean.Size, Stride: mean.Stride, Max: true}
	for name, call := range map[string]func(w *twin, small, large, other kernels.View){
		"mean":             func(w *twin, small, large, _ kernels.View) { w.Pool(small, large, mean) },
		"mean/backward":    func(w *twin, small, large, _ kernels.View) { w.PoolBackward(large, small, kernels.View{}, mean) },
		"max":              func(w *twin, small, large, _ kernels.View) { w.Pool(small, large, peak) },
		"max/backward":     func(w *twin, small, large, x kernels.View) { w.PoolBackward(large, small, x, peak) },
		"nearest":          func(w *twin, small, large, _ kernels.View) { w.Resize(large, small, false) },
		"nearest/backward": func(w *twin, small, large, _ kernels.View) { w.ResizeBackward(small, large, false) },
	} {
		benchmark(b, name, func(w *twin) (func(), int) {
			image := func(side int) kernels.View { return channelsLast(w.noise(bf16, 32, side, side, 128)) }
			small, large, other := image(32), image(64), image(64)
			return func() { call(w, small, large, other) }, 2 * (small.Len() + large.Len())
		})
	}
}

func BenchmarkLanguage(b *testing.B) {
	const tokens, vocabulary, width = 16384, 50304, 768
	benchmark(b, "cross-entropy", func(w *twin) (func(), int) {
		c := kernels.CrossEntropy{
			Loss: w.noise(f32, tokens), LogSumExp: w.noise(f32, tokens), Logits: w.noise(bf16, tokens, vocabulary),
			Targets: w.noise(kernels.Int64, tokens), Classes: 50257,
		}
		dLogits, dLoss := w.reserve(bf16, tokens, vocabulary), w.noise(f32, tokens)
		return func() { w.CrossEntropyBackward(dLogits, dLoss, c) }, 4 * dLogits.Len()
	})
	benchmark(b, "embedding", func(w *twin) (func(), int) {
		table, x, ids := w.noise(f32, vocabulary, width), w.noise(f32, tokens, width), w.noise(kernels.Int64, tokens, 1)
		ids.Shape, ids.Strides[1] = x.Shape, 0
		return func() { w.Gather(x, table, ids, 0, 0); w.ScatterAdd(table, x, ids, 0, 0) }, 20 * x.Len()
	})
}

func BenchmarkAdamW(b *testing.B) {
	benchmark(b, "326x65536", func(w *twin) (func(), int) {
		const n = 65536
		slots := make([]kernels.Slot, 326)
		for i := range slots {
			v := w.reserve(f32, n)
			w.Random(v, kernels.Random{Kind: kernels.Uniform, Hi: 1})
			slots[i] = kernels.Slot{
				Param: spanOf(w.noise(f32, n)), Grad: spanOf(w.noise(bf16, n)), M: w.noise(f32, n).Addr, V: v.Addr,
				Step: w.noise(kernels.Int64, 1).Addr, Shadow: w.noise(bf16, n).Addr,
			}
		}
		u := kernels.Update{Rule: kernels.AdamW, Rate: 1e-4, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8}
		return func() { w.Update(u, slots) }, 28 * n * len(slots)
	})
}

// BenchmarkLaunch is the host's time for one small call.
func BenchmarkLaunch(b *testing.B) {
	w := &twin{Backend: openGPU(b)}
	defer w.free()
	x := w.noise(f32, 16)
	for b.Loop() {
		w.Map(kernels.Map{Op: kernels.Mul, Dst: x, A: x, B: x})
	}
	w.Sync()
}
