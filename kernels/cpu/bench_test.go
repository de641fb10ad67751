package cpu

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"kiln/kernels"
)

// timed returns a bench whose tensors come from the back end, as a program's do.
func timed(t *testing.B) (b *bench, draw func(shape ...int) kernels.View) {
	b = newBench(t, New().(*backend), kernels.Float32)
	return b, func(shape ...int) kernels.View {
		v, err := b.sparse(b.float, shape...), error(nil)
		if v.Addr, err = b.Alloc(4 * v.Len()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { b.Free(v.Addr, 4*v.Len()) })
		b.Random(v, kernels.Random{Kind: kernels.Normal, Seed: b.rng.Uint64(), Hi: 1})
		return v
	}
}

func processorTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}

// measure reports work for each second of processor time, which other programs disturb less than the clock.
func measure(t *testing.B, name string, work int, unit string, kernel func()) {
	t.Run(name, func(t *testing.B) {
		kernel()
		start := processorTime()
		for t.Loop() {
			kernel()
		}
		t.ReportMetric(float64(work)*float64(t.N)/float64(processorTime()-start), unit+"/core-s")
	})
}

func BenchmarkMatMul(t *testing.B) {
	b, draw := timed(t)
	for _, size := range [][3]int{{1024, 1024, 1024}, {256, 3072, 768}, {256, 768, 3072}, {256, 50304, 768}, {1, 50304, 768}, {8, 50304, 768}, {64, 64, 64}} {
		rows, cols, depth := size[0], size[1], size[2]
		x, w, y := draw(1, rows, depth), draw(1, cols, depth), draw(1, rows, cols)
		for _, c := range []struct {
			name string
			kernels.MatMul
		}{
			{"y", kernels.MatMul{C: y, A: x, B: permuted(w, 0, 2, 1)}},
			{"dx", kernels.MatMul{C: draw(1, rows, depth), A: y, B: w}},
			{"dw", kernels.MatMul{C: draw(1, cols, depth), A: permuted(y, 0, 2, 1), B: x}},
		} {
			measure(t, fmt.Sprint(size, c.name), 2*rows*cols*depth, "GFLOP", func() { b.MatMul(c.MatMul) })
		}
	}
}

func BenchmarkConv(t *testing.B) {
	b, draw := timed(t)
	for _, c := range []convCase{
		square(8, 32, 32, 32, 3, 1, 1), square(8, 96, 32, 32, 3, 1, 1), square(8, 64, 64, 16, 3, 1, 1), square(8, 192, 96, 8, 3, 1, 1),
		square(8, 256, 128, 4, 3, 1, 1), square(8, 96, 32, 32, 1, 1, 1), square(64, 256, 128, 16, 3, 1, 1), square(64, 3, 256, 32, 3, 1, 1),
		square(64, 256, 3, 32, 3, 1, 1), square(8, 32, 1, 32, 3, 1, 1), square(8, 64, 128, 32, 3, 2, 1), square(8, 128, 128, 32, 3, 1, 128), square(8, 128, 128, 32, 3, 1, 32),
	} {
		x, w, y := c.operands(draw)
		dx, dw, dy := c.operands(draw)
		name, work := fmt.Sprintf("%v*%v/%d/", x.Shape, w.Shape, c.Stride[0]), 2*y.Len()*w.Len()/c.outputs
		measure(t, name+"y", work, "GFLOP", func() { b.Conv(y, x, w, kernels.View{}, kernels.View{}, c.Conv) })
		measure(t, name+"dx", work, "GFLOP", func() { b.ConvBackwardData(dx, dy, w, c.Conv) })
		measure(t, name+"dw", work, "GFLOP", func() { b.ConvBackwardFilter(dw, dy, x, c.Conv) })
	}
}

func BenchmarkAttention(t *testing.B) {
	b, draw := timed(t)
	for _, shape := range [][]int{{4, 12, 64, 64}, {1, 4, 1024, 64}} {
		a := kernels.Attention{Q: draw(shape...), K: draw(shape...), V: draw(shape...), Out: draw(shape...), LogSumExp: draw(shape[:3]...), Scale: 0.125}
		dq, dk, dv, dOut, work := draw(shape...), draw(shape...), draw(shape...), draw(shape...), 2*a.Q.Len()*shape[2]
		measure(t, fmt.Sprint(shape, "forward"), 2*work, "GFLOP", func() { b.Attention(a) })
		measure(t, fmt.Sprint(shape, "backward"), 5*work, "GFLOP", func() { b.AttentionBackward(dq, dk, dv, dOut, a) })
	}
}

func BenchmarkElements(t *testing.B) {
	b, draw := timed(t)
	x, y, z, tiny, sums := draw(8192, 64), draw(8192, 64), draw(8192, 64), draw(16), draw(1, 64)
	images := func(v kernels.View) kernels.View {
		v.Shape, v.Strides = []int{8, 1024, 64}, []int{1024 * 64, 64, 1}
		return v
	}
	group := kernels.GroupNorm{X: images(x), Stats: draw(8, 32, kernels.StatsWidth), Groups: 32, SiLU: true}
	row, turned := kernels.RowNorm{X: x, Stats: draw(8192, kernels.StatsWidth)}, permuted(draw(64, 8192), 1, 0)
	measure(t, "tiny", 16, "Gelements", func() { b.Map(kernels.Map{Op: kernels.Max, Dst: tiny, A: tiny, B: tiny}) })
	for _, c := range []struct {
		name   string
		kernel func()
	}{
		{"add", func() { b.Map(kernels.Map{Op: kernels.Axpby, Dst: y, A: x, B: z, Alpha: 1, Beta: 1}) }},
		{"gelu", func() { b.Map(kernels.Map{Op: kernels.GELUTanh, Dst: y, A: x}) }},
		{"sin", func() { b.Map(kernels.Map{Op: kernels.Sin, Dst: y, A: x}) }},
		{"transpose", func() { b.Map(kernels.Map{Op: kernels.Copy, Dst: y, A: turned}) }},
		{"sum", func() { b.Reduce(kernels.Sum, sums, x, 1) }},
		{"normal", func() { b.Random(y, kernels.Random{Kind: kernels.Normal, Hi: 1}) }},
		{"softmax", func() { b.Softmax(y, x, false) }},
		{"groupnorm", func() { b.GroupNorm(images(y), group) }},
		{"groupnorm backward", func() { b.GroupNormBackward(kernels.NormGrads{DY: images(z), DX: images(y)}, group) }},
		{"layernorm", func() { b.RowNorm(y, kernels.View{}, kernels.View{}, row) }},
		{"layernorm backward", func() { b.RowNormBackward(kernels.NormGrads{DY: z, DX: y}, row) }},
	} {
		measure(t, c.name, x.Len(), "Gelements", c.kernel)
	}
}
