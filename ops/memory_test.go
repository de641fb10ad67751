package ops_test

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"kiln/ops"
)

// A regression is a small model with all that a training step needs.
type regression struct {
	params, m, v, steps []tensor
	rate                float64
}

func newRegression() *regression {
	ops.Seed(5)
	r := &regression{rate: 1e-2}
	for _, shape := range [][]int{{16, 4, 3, 3}, {16}, {16}, {4, 16, 3, 3}} {
		p := ops.Randn(shape...).Scale(0.2).RequireGrad()
		r.params, r.steps = append(r.params, p), append(r.steps, ops.NewInts([]int{0}))
		r.m, r.v = append(r.m, ops.ZerosLike(p)), append(r.v, ops.ZerosLike(p))
	}
	return r
}

func (r *regression) step() tensor {
	x, same := ops.Randn(4, 4, 16, 16), ops.ConvOptions{Padding: 1}
	h := ops.GroupNormSiLU(ops.Conv2D(x, r.params[0], nil, same), nil, r.params[1], r.params[2], 4, eps)
	loss := ops.MSE(ops.Conv2D(h, r.params[3], nil, same), x)
	for _, p := range r.params {
		p.ZeroGrad()
	}
	loss.Backward()
	ops.AdamWStep(r.params, r.m, r.v, r.steps, ops.AdamWOptions{Rate: r.rate, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8})
	return loss
}

func TestTrainingHoldsMemoryFlat(t *testing.T) {
	r := newRegression()
	first := r.step().Item()
	before, last := ops.MemoryInUse(), 0.0
	for range 200 {
		last = r.step().Item()
	}
	if after := ops.MemoryInUse(); after != before {
		t.Errorf("memory went from %d to %d bytes", before, after)
	}
	if last > first/4 {
		t.Errorf("the loss went from %g to %g", first, last)
	}
	runtime.KeepAlive(r)
}

func TestBackwardReturnsMemoryAtOnce(t *testing.T) {
	const size = 4 << 16
	x := ops.Randn(size / 4).RequireGrad()
	before := ops.MemoryInUse()
	a := x.Exp()
	b := a.Std()
	ops.Discard(a)
	b.Backward()
	if grown := ops.Memory().InUse - before; grown != size+4 {
		t.Errorf("%d bytes more are in use, want the gradient's %d and the loss's 4", grown, size)
	}
	runtime.KeepAlive(b)
	runtime.KeepAlive(x)
}

func TestViewsKeepMemoryAndNothingElseDoes(t *testing.T) {
	before := ops.MemoryInUse()
	whole := ops.Arange(1000)
	view := whole.Slice(0, 998, 1000)
	ops.Discard(whole, whole, nil)
	checkFails(t, "discarded", func() { whole.Sum() })
	ops.Ones(2000).RequireGrad().Exp().Sum()
	if grown := ops.MemoryInUse() - before; grown != 8000 {
		t.Errorf("%d bytes more are in use, want 8000", grown)
	}
	checkValues(t, view, 998, 999)
}

func TestOutOfMemoryNamesHoldersAndPasses(t *testing.T) {
	kept := ops.Full(2, 1024, 1024)
	tooMany := int(ops.Memory().Capacity)
	checkFails(t, "out of memory", func() { ops.Zeros(tooMany) })
	checkFails(t, "4.0 MiB  1 × [1024 1024] from Full", func() { ops.Arange(tooMany) })
	checkValues(t, kept.Mean(), 2)
}

func TestCapturedStepsEqualPlainOnes(t *testing.T) {
	for _, p := range []ops.Precision{ops.FP32, ops.BF16} {
		usePrecision(t, p)
		train := func(wrap func(func() tensor) func() tensor) []float32 {
			r, weight := newRegression(), 1.0
			var kept []tensor
			step := wrap(func() tensor {
				loss := r.step().Detach()
				kept = append(kept, loss.Scale(weight).Add(ops.New([]float32{float32(len(kept))})))
				if len(kept)%7 == 0 {
					weight += loss.Item()
				}
				return loss
			})
			for i := range 20 {
				r.rate *= 0.9
				if i == 12 {
					r.params[0].Detach().ScaleInPlace(-1)
				}
				loss := step()
				kept = append(kept, loss.Reshape(1))
			}
			return ops.Concat(0, kept...).Floats()
		}
		plain := train(func(step func() tensor) func() tensor { return step })
		captured := train(func(step func() tensor) func() tensor { return ops.Capture(step).Run })
		if !slices.Equal(plain, captured) || slices.ContainsFunc(plain, func(v float32) bool { return math.IsNaN(float64(v)) }) {
			t.Errorf("in %v, plain steps gave\n%v\nand captured ones\n%v", p, plain, captured)
		}
	}
}

func TestAGraphSurvivesAPanicAndReturnsItsMemory(t *testing.T) {
	before := ops.MemoryInUse()
	total, width := ops.Zeros(3), 3
	inner := ops.Capture(func() tensor { return ops.Ones(width) })
	g := ops.Capture(func() tensor { return total.AddInPlace(vector(1)).AddInPlace(inner.Run()) })
	g.Run()
	width = 2
	checkFails(t, "does not broadcast", func() { g.Run() })
	width = 3
	checkValues(t, g.Run(), 5, 5, 5)
	g.Close()
	if grown := ops.MemoryInUse() - before; grown != 12 {
		t.Errorf("%d bytes more are in use, want 12", grown)
	}
	checkValues(t, g.Run(), 7, 7, 7)
}

func TestBuildingAndTrainingAgainHoldsMemoryFlat(t *testing.T) {
	usePrecision(t, ops.BF16)
	before := ops.MemoryInUse()
	for range 100 {
		step := ops.Capture(newRegression().step)
		step.Run()
		step.Run()
	}
	if after := ops.MemoryInUse(); after > before {
		t.Errorf("memory went from %d to %d bytes", before, after)
	}
}

func TestAGraphThatRanOutOfMemoryKeepsNone(t *testing.T) {
	before := ops.MemoryInUse()
	g := ops.Capture(func() tensor { return ops.Ones(1<<20).Exp().Expand(1<<30, -1).Exp() })
	checkFails(t, "out of memory", func() { g.Run() })
	if after := ops.MemoryInUse(); after > before {
		t.Errorf("memory went from %d to %d bytes", before, after)
	}
	runtime.KeepAlive(g)
}
