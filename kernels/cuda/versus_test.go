package cuda

import (
	"fmt"
	"math"
	"testing"
	"time"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

// These benchmarks time our kernels beside a library's at the shapes of well-known models, in
// bfloat16. Each first checks that the two agree. Run them with -benchtime 1x.

// A match is a call to time both ways. To read weights or a cache from memory, and not
// from the L2 cache, it has several copies, which take turns and write the same results.
type match struct {
	copies  []task
	results []kernels.View
	// bytes is the least traffic of one copy.
	bytes int
}

// copiesPastTheCache is how many operands of a size do not fit the L2 cache together.
func copiesPastTheCache(bytes int) int { return max(2, min(64, 150<<20/bytes)) }

func versus(b *testing.B, name string, plans int, build func(w *twin, gpu *Backend) match) {
	b.Run(name, func(b *testing.B) {
		gpu := openGPU(b)
		w := &twin{Backend: gpu}
		defer w.free()
		m := build(w, gpu)
		microseconds := func(plan *libraryPlan) float64 {
			defer gpu.enter().leave()
			took := gpu.clock(func() {
				for range intmath.CeilDiv(3, len(m.copies)) {
					for _, t := range m.copies {
						gpu.releaseScratch(0)
						t.run(plan)
					}
				}
			})
			return float64(took) / float64(time.Microsecond) / float64(intmath.RoundUp(3, len(m.copies)))
		}
		own, best := microseconds(nil), math.Inf(1)
		b.ReportMetric(own*1e3, "ns/op")
		b.ReportMetric(float64(m.bytes)/own/1e3, "GB/s")
		var ours []kernels.View
		for i, result := range m.results {
			ours = append(ours, w.reserve(f32, result.Shape...))
			w.Map(kernels.Map{Op: kernels.Copy, Dst: ours[i], A: result})
		}
		for _, plan := range gpu.firstPlans(m.copies[0], plans) {
			best = min(best, microseconds(plan))
			b.ReportMetric(best*1e3, "library-ns/op")
			for i, result := range m.results {
				w.Map(kernels.Map{Op: kernels.Axpby, Dst: result, A: result, B: ours[i], Alpha: 1, Beta: -1})
				if miss := w.Summarize(result); miss.NaNs > 0 || miss.Variance+miss.Mean*miss.Mean > 1e-4*w.Summarize(ours[i]).Variance {
					b.Errorf("result %d differs from the library's by %+v", i, miss)
				}
			}
		}
	})
}

func BenchmarkVersusAttention(b *testing.B) {
	for _, c := range []attentionCase{
		{b: 64, h: 12, tq: 256, tk: 256, d: 64},                                        // DiT-B
		{b: 16, h: 12, tq: 1024, tk: 1024, d: 64, causal: true},                        // GPT-2
		{b: 16, h: 12, tq: 1024, tk: 1024, d: 64, causal: true, group: 3},              // a small Llama
		{b: 2, h: 8, tq: 4096, tk: 4096, d: 40}, {b: 2, h: 8, tq: 4096, tk: 77, d: 40}, // Stable Diffusion
		{b: 2, h: 8, tq: 1024, tk: 1024, d: 80}, {b: 2, h: 8, tq: 256, tk: 256, d: 160},
		{b: 1, h: 1, tq: 4096, tk: 4096, d: 512}, // its VAE
		{b: 128, h: 1, tq: 256, tk: 256, d: 256}, // DDPM for CIFAR-10
		{b: 1, h: 12, tq: 1, tk: 256, d: 64}, {b: 1, h: 12, tq: 1, tk: 1024, d: 64}, {b: 32, h: 12, tq: 1, tk: 1024, d: 64},
	} {
		keyHeads := c.h / max(c.group, 1)
		for _, pass := range []string{"forward", "backward"}[:min(c.tq, 2)] {
			versus(b, fmt.Sprintf("%dx%d(%d)x%dx%dx%d/%s", c.b, c.h, keyHeads, c.tq, c.tk, c.d, pass), 1, func(w *twin, gpu *Backend) (m match) {
				// heads lie as one of so many parts of a Linear's result.
				heads := func(count, length, parts int) kernels.View {
					v := w.noise(bf16, c.b, length, parts*count, c.d)
					v.Shape, v.Strides = []int{c.b, count, length, c.d}, []int{v.Strides[0], c.d, v.Strides[1], 1}
					return v
				}
				a := kernels.Attention{
					Q: heads(c.h, c.tq, 3), K: heads(keyHeads, c.tk, 3), V: heads(keyHeads, c.tk, 3), Out: heads(c.h, c.tq, 1),
					LogSumExp: w.reserve(f32, c.b, c.h, c.tq), Scale: 1 / math.Sqrt(float64(c.d)), Causal: c.causal,
				}
				m = match{[]task{gpu.attentionTask(a, nil)}, []kernels.View{a.Out}, 4 * (a.Q.Len() + a.K.Len())}
				for c.tq == 1 && len(m.copies) < copiesPastTheCache(m.bytes) {
					a.K, a.V = heads(keyHeads, c.tk, 1), heads(keyHeads, c.tk, 1)
					m.copies = append(m.copies, gpu.attentionTask(a, nil))
				}
				if pass == "forward" {
					return m
				}
				w.Attention(a)
				g := &attentionGradients{heads(c.h, c.tq, 1), heads(c.h, c.tq, 3), heads(keyHeads, c.tk, 3), heads(keyHeads, c.tk, 3)}
				return match{[]task{gpu.attentionTask(a, g)}, []kernels.View{g.q, g.k, g.v}, 2 * m.bytes}
			})
		}
	}
}

// BenchmarkVersusFewRows has the layers of GPT-2 124M and of a Llama of 8B, as they generate.
func BenchmarkVersusFewRows(b *testing.B) {
	for _, dtype := range floatTypes {
		for _, c := range [][3]int{{1, 2304, 768}, {1, 768, 768}, {1, 768, 3072}, {1, 50257, 768}, {4, 3072, 768}, {1, 4096, 4096}, {16, 14336, 4096}} {
			versus(b, fmt.Sprintf("%v/%dx%dx%d", dtype, c[0], c[1], c[2]), 2, func(w *twin, gpu *Backend) match {
				m := match{results: []kernels.View{w.reserve(dtype, 1, c[0], c[1])}, bytes: c[1] * c[2] * dtype.Size()}
				x, bias := w.noise(dtype, 1, c[0], c[2]), w.noise(dtype, c[1])
				for range copiesPastTheCache(m.bytes) {
					call := kernels.MatMul{C: m.results[0], A: x, B: transposed(w.noise(dtype, 1, c[1], c[2])), Bias: bias, TF32: true}
					m.copies = append(m.copies, gpu.matMulTask(call, func() { gpu.ownMatMul(call) }))
				}
				return m
			})
		}
	}
}

func BenchmarkVersusGroupedConv(b *testing.B) {
	layer := func(channels, side, taps, stride, groups int) convCase {
		return sameConv(128, channels, side, channels, taps).grouped(groups).strided(stride)
	}
	for _, c := range []convCase{
		layer(96, 56, 7, 1, 96), layer(384, 14, 7, 1, 384), layer(768, 7, 7, 1, 768), // ConvNeXt
		layer(144, 56, 3, 1, 144), layer(96, 112, 3, 2, 96), layer(576, 14, 3, 1, 576), layer(240, 28, 5, 1, 240), // MobileNet
		layer(128, 56, 3, 1, 32), layer(256, 56, 3, 2, 32), layer(512, 14, 3, 1, 32), layer(1024, 7, 3, 1, 32), // ResNeXt
	} {
		for pass, name := range []string{"y", "dx", "dw"} {
			versus(b, fmt.Sprintf("%dx%dx%d-%dx%d-stride%d-groups%d/%s", c.c, c.h, c.w, c.r, c.s, c.stride[0], c.groups, name), 1, func(w *twin, gpu *Backend) match {
				images := func(shape ...int) kernels.View { return channelsLast(w.noise(bf16, shape...)) }
				call := convolution{
					pass: cudnn.Pass(pass), x: images(c.n, c.h, c.w, c.c), w: images(c.k, c.r, c.s, c.c/c.groups),
					y: images(c.n, c.h/c.stride[0], c.w/c.stride[1], c.k), Conv: (&convTrial{rig: &rig{}, convCase: c}).geometry(),
				}
				t := gpu.convTask(call)
				t.own = func() {
					if !gpu.runDepthwise(call) {
						gpu.ownConv(call)
					}
				}
				return match{[]task{t}, []kernels.View{call.y, call.x, call.w}[pass:][:1], 2 * (call.x.Len() + call.y.Len())}
			})
		}
	}
}
