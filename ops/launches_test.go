package ops_test

import (
	"slices"
	"strings"
	"testing"

	"kiln/ops"
)

// launchesOf returns the ops of each kernel that f launches.
func launchesOf(f func() []tensor) (kernels []string) {
	ops.Synchronize()
	var events []ops.OpEvent
	stop := ops.Watch(func(e ops.OpEvent) { events = append(events, ops.OpEvent{Launches: e.Launches}) })
	kept := f()
	stop()
	var launches []ops.Launch
	for _, e := range events {
		launches = append(launches, e.Launches()...)
	}
	slices.SortFunc(launches, func(a, b ops.Launch) int { return int(a.ID) - int(b.ID) })
	for _, launch := range slices.CompactFunc(launches, func(a, b ops.Launch) bool { return a.ID == b.ID }) {
		kernels = append(kernels, strings.Join(launch.Ops, " "))
	}
	ops.Discard(kept...)
	return kernels
}

func TestWhatIsFused(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	x, row, w := ops.Randn(128, 64).RequireGrad(), ops.Randn(64).RequireGrad(), ops.Randn(64, 64)
	images, gain := ops.Randn(8, 16, 8, 8).ChannelsLast().RequireGrad(), ops.Ones(16).RequireGrad()
	shift := ops.Randn(8, 16, 1, 1).RequireGrad()
	one := func(f func() tensor) func() []tensor {
		return func() (kept []tensor) {
			ops.NoGrad(func() { kept = []tensor{f()} })
			return kept
		}
	}
	gradients := func(f func() tensor, of ...tensor) func() []tensor {
		return func() (grads []tensor) {
			y := f()
			y.BackwardWith(y.Detach())
			for _, leaf := range of {
				grads = append(grads, leaf.Grad())
				leaf.ZeroGrad()
			}
			return grads
		}
	}
	for _, c := range []struct {
		name string
		// folds is set if the case needs a back end that fuses reductions.
		folds   bool
		f       func() []tensor
		kernels int
	}{
		{"a chain with a broadcast, a view and a cast", false, one(func() tensor { return x.Mul(row).Reshape(-1).Exp().To(ops.BFloat16) }), 1},
		{"a product that nothing reads", false, one(func() tensor { ops.Discard(ops.MatMul(x, w)); return x.Tanh() }), 2},
		{"three turns of a timing loop", false, one(func() tensor {
			for range 3 {
				powers := x.Exp()
				ops.Discard(powers, powers.Tanh())
			}
			return nil
		}), 3},
		{"a concatenation of halves", false, one(func() tensor {
			halves := x.Chunk(1, 2)
			return ops.Concat(1, halves[1].Neg(), halves[0]).Mul(row).Add(x)
		}), 1},
		{"a gate and its gradient", false, gradients(func() tensor { return x.Slice(1, 0, 32).Mul(ops.Sigmoid(x.Slice(1, 32, 64))) }, x), 1},
		{"dropout", true, one(func() tensor { return ops.Dropout(x.Tanh(), 0.5) }), 1},
		{"a norm that is spelled out", true, one(func() tensor {
			centred := x.Sub(x.Mean(1).Unsqueeze(1))
			return centred.Mul(centred.Square().Mean(1).Unsqueeze(1).Rsqrt())
		}), 1},
		{"a residual, a norm and a scale", true, one(func() tensor { return ops.LayerNorm(x.Add(row), nil, nil, eps).Mul(row) }), 1},
		{"the gradient of a broadcast", true, gradients(func() tensor { return x.Mul(row) }, x, row), 2},
		{"a product with a bias, a residual and an activation", true, one(func() tensor { return ops.ReLU(ops.MatMul(x, w).Add(row).Add(x)) }), 1},
		{"a group norm and SiLU, both ways", true, gradients(func() tensor { return ops.SiLU(ops.GroupNorm(images, gain, nil, 4, eps)) }, images, gain), 2},
		{"a group norm of a shifted input, both ways", true, gradients(func() tensor {
			return ops.GroupNorm(images.Add(shift), nil, nil, 4, eps)
		}, images, shift), 4}, // two of them only cast the shift and its gradient
		{"a batch norm and ReLU", true, one(func() tensor { return ops.ReLU(ops.BatchNorm(images, gain, nil, nil, nil, 0.1, eps)) }), 2},
	} {
		if got := launchesOf(c.f); len(got) != c.kernels && (!c.folds || ops.Device() != "cpu") {
			t.Errorf("%s took %d kernels, want %d: %q", c.name, len(got), c.kernels, got)
		}
	}
}

func TestOneSwitchTurnsFusionOff(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	x := ops.Randn(128, 64)
	chain := func() []tensor { return []tensor{x.Exp().Tanh()} }
	fused := launchesOf(chain)
	ops.SetFusion(false)
	defer ops.SetFusion(true)
	if unfused := launchesOf(chain); !slices.Equal(fused, []string{"Exp Tanh"}) || !slices.Equal(unfused, []string{"Exp", "Tanh"}) {
		t.Errorf("fused, the kernels are %q, and unfused %q", fused, unfused)
	}
}

// One plan serves every run, though scalars, offsets and addresses change.
func TestARepeatedStepFollowsItsScalarsAndSlices(t *testing.T) {
	ops.PlanEveryBatch(t, false)
	run := func() []float32 {
		ops.Seed(1)
		cache, total := ops.Zeros(24, 8), ops.Zeros(8)
		for i := range 24 {
			total = ops.Capture(func() tensor {
				h := total.Scale(1 / float64(i+2)).Add(ops.Rand(8)).Add(ops.New([]float32{float32(i)}))
				for range 4 {
					h = ops.Softmax(h.Add(cache.Select(0, i/2)), 0).Scale(3)
				}
				cache.Select(0, i).CopyFrom(h)
				return h.Add(cache.Sum(0))
			}).Run()
		}
		return slices.Concat(cache.Floats(), total.Floats())
	}
	got := run()
	ops.SetFusion(false)
	defer ops.SetFusion(true)
	if want := run(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAReplayedChainKeepsItsOrder(t *testing.T) {
	const length = 300
	ones := ops.Ones(16)
	sum := ones
	for i := range 8 {
		for range length {
			sum = sum.Add(ones)
		}
		if got, want := sum.At(0), float64(length*(i+1)+1); got != want {
			t.Fatalf("run %d gave %g, want %g", i, got, want)
		}
	}
}

func TestACrossEntropyAndItsGradientShareAKernel(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	logits, targets := ops.Randn(24, 40).RequireGrad(), ops.RandInt(0, 40, 24)
	kernels := launchesOf(func() []tensor {
		losses := ops.CrossEntropy(logits, targets, ops.CrossEntropyOptions{PerTarget: true})
		mean := losses.Mean()
		mean.Backward()
		return []tensor{mean}
	})
	if joined := slices.Contains(kernels, "CrossEntropy CrossEntropy'"); joined != (ops.Device() != "cpu") {
		t.Errorf("the kernels are %q", kernels)
	}
}

func TestAProductAddedToItselfIsDoubled(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	y := ops.MatMul(ops.Ones(2, 3), ops.Ones(3, 2))
	twice := y.Add(y)
	ops.Discard(y)
	checkValues(t, twice, 6, 6, 6, 6)
}
