package train

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/nn"
)

// A Condition stops training before a step's update is applied.
type Condition struct {
	// Reason is reported when Met returns true.
	Reason string
	Met    func(Check) bool
}

// A Check is what a Condition sees of a step.
type Check struct {
	// Step is the number of updates made before this one.
	Step           int
	Loss, GradNorm float64
	// Earlier are the losses of up to 100 steps before, the latest last.
	Earlier []float64
}

// NaN is met by a loss or a gradient that is NaN or infinite.
func NaN() Condition {
	return Condition{"the loss or a gradient is not finite", func(c Check) bool {
		return math.IsNaN(c.Loss+c.GradNorm) || math.IsInf(c.Loss+c.GradNorm, 0)
	}}
}

// Spike is met by a loss over factor times the median of the earlier ones, once there are 10.
func Spike(factor float64) Condition {
	if !(factor > 1) {
		panic(ops.Errorf("train.Spike", "needs a factor above 1, got %v", factor))
	}
	return Condition{fmt.Sprintf("the loss is over %g times its recent median", factor), func(c Check) bool {
		if len(c.Earlier) < 10 {
			return false
		}
		median := slices.Sorted(slices.Values(c.Earlier))[len(c.Earlier)/2]
		return c.Loss > median+(factor-1)*math.Abs(median)
	}}
}

// StopOn replaces the conditions that stop training. When one is met the weights
// stay as they were, the report has the batch, and the trainer stands before it:
// Advance runs it again with the same random numbers, and Skip passes over it.
// Conditions make each step wait for the device.
func (t *Trainer) StopOn(conditions ...Condition) {
	for _, c := range conditions {
		if c.Met == nil || c.Reason == "" {
			panic(ops.Errorf("Trainer.StopOn", "needs conditions with a Reason and a function Met"))
		}
	}
	t.conditions = slices.Clone(conditions)
}

// check returns the reason of the first condition that the step meets.
func (t *Trainer) check() string {
	if len(t.conditions) == 0 {
		return ""
	}
	c := Check{Step: t.steps, Loss: t.total.Item(), Earlier: t.record.recent()}
	c.GradNorm = ops.Norms([]*ops.Tensor{ops.GradNorms(t.config.Optimizer.Params())}).Item()
	for _, condition := range t.conditions {
		if condition.Met(c) {
			return condition.Reason
		}
	}
	return ""
}

// rejection reports on a step that met a condition, and will be taken back.
func (t *Trainer) rejection() Report {
	report := t.report(Backward)
	report.Stopped = t.rejected
	t.record.stopped(Point{report.Step, report.Loss})
	return report
}

// A bufferCopy lets a step that is taken back leave no trace in the running
// statistics of a batch norm.
type bufferCopy struct{ live, saved *ops.Tensor }

// surveyBatchNorms brings t.buffers up to date with the batch norms that the model now has.
func (t *Trainer) surveyBatchNorms(op string) {
	known := map[*ops.Tensor]*ops.Tensor{}
	for _, b := range t.buffers {
		known[b.live] = b.saved
	}
	var copies []bufferCopy
	fields.Walk(op, t.config.Model).Each(func(n *fields.Node) {
		if norm, ok := n.Value.(*nn.BatchNorm); ok && n.First == nil {
			for _, b := range nn.Buffers(norm) {
				if known[b.Tensor] == nil {
					known[b.Tensor] = b.Tensor.Clone()
				}
				copies = append(copies, bufferCopy{b.Tensor, known[b.Tensor]})
			}
		}
	})
	if !slices.Equal(copies, t.buffers) {
		t.buffers, t.team.reducer = copies, nil // The reducer averages them over the ranks.
	}
}
