package cpu

import (
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"kiln/kernels"
)

func TestOffsetsPast32Bits(t *testing.T) {
	const far = 1<<32 + 3
	b := newBench(t, backends[0][1], kernels.Float32)
	spread := func() kernels.View {
		v := b.sparse(b.float, far+2)
		v.Shape, v.Strides = []int{1, 2, 2}, []int{0, far, 1}
		return v
	}
	x, y, product, picked := spread(), spread(), b.out(1, 2, 2), b.out(1, 1, 2)
	b.Map(kernels.Map{Op: kernels.Copy, Dst: x, A: b.from(b.float, []float64{1, 2, 3, 4}, 1, 2, 2)})
	b.Map(kernels.Map{Op: kernels.Affine, Dst: y, A: x, Alpha: 2})
	b.MatMul(kernels.MatMul{C: product, A: x, B: permuted(y, 0, 2, 1)})
	b.check("product", product, []float64{10, 22, 22, 50}, 0)
	b.Gather(picked, y, b.from(kernels.Int64, []float64{1, 0}, 1, 1, 2), 1, 0)
	b.check("gather", picked, []float64{6, 4}, 0)
}

func TestSumOfBillionsIsAccurate(t *testing.T) {
	const rows, cols = 1<<19 + 1, 1 << 12
	b := newBench(t, backends[0][1], kernels.Float32)
	x, total := b.from(b.float, slices.Repeat([]float64{0.1}, cols), 1, cols), b.out(1, 1)
	x.Shape[0], x.Strides[0] = rows, 0
	b.Reduce(kernels.Sum, total, x, 1)
	b.checkWithin("sum", total, []float64{0.1 * rows * cols}, 3e-7, 0)
}

func TestCallsFromSeveralGoroutines(t *testing.T) {
	shared := newBackend(backends[0][0].set, 4)
	var group sync.WaitGroup
	for range 4 {
		b := newBench(t, shared, kernels.Float32)
		x, total := b.in(300, 300), b.out(1, 1)
		group.Go(func() {
			for round := range 50 {
				b.Map(kernels.Map{Op: kernels.Fill, Dst: x, Alpha: float64(round)})
				b.Reduce(kernels.Sum, total, x, 1)
				if got := values(total)[0]; got != float64(90000*round) {
					t.Errorf("round %d gave %v", round, got)
				}
			}
		})
	}
	group.Wait()
}

func TestRunningOutOfMemoryIsRecoverable(t *testing.T) {
	b := newBench(t, New().(*backend), kernels.Float32)
	if _, err := b.Alloc(int(b.Capacity())); !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Errorf("asking for all the memory gave %v", err)
	}
	func() {
		defer func() {
			if err, _ := recover().(*kernels.DeviceError); err == nil || !errors.Is(err, kernels.ErrOutOfMemory) {
				t.Errorf("asking for too much working memory gave %v", err)
			}
		}()
		b.begin()
		defer b.end()
		b.each(4, func(w *worker, _ int) { take[byte](w, math.MaxInt64/4) })
	}()
	b.checkMatMul(1, 100, 200, 50, 0)
}
