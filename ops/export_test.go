package ops

import (
	"math"
	"testing"

	"kiln/ops/internal/queue"
)

// PlanEveryBatch has small tensors treated as large ones are, until the test ends. With folds,
// a back end that can fuses their reductions too.
func PlanEveryBatch(t *testing.T, folds bool) {
	needDevice("PlanEveryBatch")
	var before queue.Settings
	backend.Tune(func(s *queue.Settings) {
		before = *s
		s.CollectAbove, s.HeavyBytes, s.LightCalls, s.LaunchBound = 16<<10, math.MaxInt, 0, 64
		if folds {
			s.HeavyBytes = 0
		}
	})
	t.Cleanup(func() { backend.Tune(func(s *queue.Settings) { *s = before }) })
}
