package ops_test

import (
	"testing"

	"kiln/ops"
)

// Each case is aimed at something that one pass of the planner could take for granted, and that
// random programs seldom meet. It discards what must be dead, so as not to depend on Go's collector.
var fusionCases = map[string]func() []tensor{
	"a call that writes one buffer in three parts, which is then copied": func() []tensor {
		x := ops.Randn(2, 4, 24).RequireGrad()
		ops.SelfAttention(x.Slice(0, 0, 1), 2, ops.AttentionOptions{}).Square().Sum().Backward()
		return []tensor{x.Grad()}
	},
	"a norm's result as the gradient of another": func() []tensor {
		x := ops.Randn(2, 4, 3, 3).ChannelsLast().RequireGrad()
		first := ops.GroupNorm(x, nil, nil, 2, 0.1)
		second := ops.GroupNorm(x.Detach().Cos(), nil, nil, 2, 0.1)
		y, z := ops.SiLU(first), ops.SiLU(second)
		y.BackwardWith(second)
		ops.Discard(first, second)
		return []tensor{x.Grad(), y, z}
	},
	"an edit for each row, after a fold that is overwritten": func() []tensor {
		x, other, total := ops.Randn(4, 1024), ops.Randn(4), ops.Randn(4)
		ops.Synchronize()
		sums := x.Sum(1).CopyFrom(other)
		return []tensor{total.AddInPlace(sums), sums}
	},
	"column sums in a kernel that loses its float32 stores": func() (results []tensor) {
		for _, rows := range []int{40, 72, 136} {
			x := ops.Randn(rows, 64).To(ops.BFloat16)
			ops.Synchronize()
			wide := x.To(ops.Float32)
			y := wide.Sin()
			results = append(results, y.Sum(0), y.To(ops.BFloat16))
			ops.Discard(wide, y)
		}
		return results
	},
}

func TestFusingKeepsTheValuesOfHardCases(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	defer ops.SetFusion(true)
	for name, compute := range fusionCases {
		run := func(fused bool) (values [][]float32) {
			ops.SetFusion(fused)
			ops.WithModes(ops.Modes{Seed: 1}, func() {
				for _, result := range compute() {
					values = append(values, result.Floats())
				}
			})
			return values
		}
		got, want := run(true), run(false)
		for i := range want {
			if !closeTo(1e-3)(got[i], want[i]) {
				t.Errorf("%s, result %d: got %v..., want %v...", name, i, got[i][:4], want[i][:4])
			}
		}
	}
}
