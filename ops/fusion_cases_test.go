package ops_test

import (
	"fmt"
	"slices"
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
	"rows that span several axes, one of which an operand moves along": func() []tensor {
		x := ops.Randn(3, 9, 5, 16)
		return []tensor{x.Mul(ops.Randn(3, 1, 1, 16)).Add(ops.Randn(9, 1, 1)), x.Slice(2, 1, 5).Add(ops.Randn(16)).Tanh()}
	},
	"large edits that stand alone, and run in alternate directions": func() []tensor {
		x, row := ops.Randn(67, 72), ops.Randn(36)
		ops.Synchronize()
		x.Slice(1, 0, 36).AddInPlace(row)
		x.Slice(1, 36, 72).CopyFrom(x.Slice(1, 0, 36))
		x.Slice(0, 1, 67).AddInPlace(x.Slice(0, 0, 66))
		x.SliceStep(1, 1, 72, 2).Fill(2)
		return []tensor{x, x.Sum(0)}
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

// checkFused compares compute's results with fusion on and off.
func checkFused(t *testing.T, name string, compute func() []tensor) {
	t.Helper()
	defer ops.SetFusion(true)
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
		if shown := min(len(want[i]), 4); !closeTo(1e-3)(got[i], want[i]) {
			t.Errorf("%s, result %d: got %v..., want %v...", name, i, got[i][:shown], want[i][:shown])
		}
	}
}

func TestFusingKeepsTheValuesOfHardCases(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	for name, compute := range fusionCases {
		checkFused(t, name, compute)
	}
}

// A batch norm's gradient takes its statistics from the forward pass if the two share a batch, and otherwise from memory.
func TestAFusedBatchNormKeepsItsGradients(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	type layer = func(tensor) tensor
	loss := func(y tensor) tensor { return y.Mul(ops.RandnLike(y)).Tanh().Sum() }
	uses := map[string]func(norm layer, x tensor){
		"in one batch": func(norm layer, x tensor) { loss(norm(x)).Backward() },
		"in a later batch": func(norm layer, x tensor) {
			l := loss(norm(x))
			ops.Synchronize()
			l.Backward()
		},
		"in the same batch and in a later one": func(norm layer, x tensor) {
			l := loss(norm(x))
			l.BackwardRetaining()
			l.BackwardRetaining()
			ops.Synchronize()
			l.Backward()
		},
		"of two norms of which one is in an earlier batch": func(norm layer, x tensor) {
			y := norm(x).Sin()
			ops.Synchronize()
			loss(norm(y.Add(x))).Backward()
		},
		"under Checkpoint": func(norm layer, x tensor) {
			loss(ops.Checkpoint(func(x tensor) tensor { return norm(norm(x).Sin()) }, x)).Backward()
		},
		"with a SiLU":   func(norm layer, x tensor) { loss(ops.SiLU(norm(x))).Backward() },
		"of a gradient": func(norm layer, x tensor) { loss(ops.Gradients(loss(norm(x)), x)[0]).Backward() },
	}
	// The shapes have few positions, rows that span several axes, one channel, and enough elements to run backwards.
	for _, shape := range [][]int{{2, 16, 1, 1}, {3, 5}, {9, 16, 2, 2}, {6, 1, 3, 3}, {5, 24, 5, 7}} {
		for name, use := range uses {
			checkFused(t, fmt.Sprint("the gradient ", name, " for ", shape), func() []tensor {
				x, w, b := ops.Randn(shape...).AddScalar(3).RequireGrad(), ops.Randn(shape[1]).RequireGrad(), ops.Randn(shape[1]).RequireGrad()
				running := []tensor{ops.Zeros(shape[1]), ops.Ones(shape[1])}
				use(func(x tensor) tensor { return ops.BatchNorm(x, w, b, running[0], running[1], 0.1, 0.1) }, x)
				return slices.Concat(running, []tensor{x.Grad(), w.Grad(), b.Grad()})
			})
		}
	}
}
