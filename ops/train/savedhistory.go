package train

import (
	"fmt"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
)

// The names of a branch's tensors in a checkpoint. A curve is two tensors, one under each of the last two prefixes.
const (
	historyName  = checkpoint.Prefix + "history" // the losses and rates, (2, steps)
	stepsPrefix  = checkpoint.Prefix + "steps."
	valuesPrefix = checkpoint.Prefix + "values."
)

// The names of curves, in checkpoints and in TensorBoard, begin with one of these.
const (
	trainingCurve   = "train/"
	validationCurve = "validation/"
)

// curves returns by name all that the branch holds for only some of its steps.
func (b Branch) curves() map[string][]Measurement {
	curves := map[string][]Measurement{}
	for _, p := range b.Validation {
		curves[validationCurve+lossName] = append(curves[validationCurve+lossName], Measurement{p.Step, p.Loss})
	}
	for name, curve := range b.Metrics {
		curves[trainingCurve+name] = curve
	}
	for name, curve := range b.ValidationMetrics {
		curves[validationCurve+name] = curve
	}
	return curves
}

// putHistory adds a branch to the tensors of a checkpoint.
func putHistory(tensors map[string]*ops.Tensor, b Branch) {
	if n := len(b.Losses); n > 0 {
		values := make([]float32, 2*n)
		for i := range n {
			values[i], values[n+i] = float32(b.Losses[i]), float32(b.Rates[i])
		}
		tensors[historyName] = ops.New(values, 2, n)
	}
	for name, curve := range b.curves() {
		steps, values := make([]int, len(curve)), make([]float32, len(curve))
		for i, m := range curve {
			steps[i], values[i] = m.Step, float32(m.Value)
		}
		tensors[stepsPrefix+name], tensors[valuesPrefix+name] = ops.NewInts(steps, len(curve)), ops.New(values, len(curve))
	}
}

// takeHistory removes from tensors the branch that led to step.
func takeHistory(tensors map[string]*ops.Tensor, step int) (Branch, error) {
	b := Branch{Start: step}
	if history := tensors[historyName]; history != nil {
		delete(tensors, historyName)
		if history.Rank() != 2 || history.Dim(0) != 2 || history.Dim(1) > step {
			return b, fmt.Errorf("has a damaged history, of shape %v at step %d", history.Shape(), step)
		}
		n, values := history.Dim(1), history.Floats()
		for i := range n {
			b.Losses, b.Rates = append(b.Losses, float64(values[i])), append(b.Rates, float64(values[n+i]))
		}
		b.Start -= n
	}
	for key, steps := range tensors {
		if name, ok := strings.CutPrefix(key, stepsPrefix); ok {
			values := tensors[valuesPrefix+name]
			if values == nil || values.Len() != steps.Len() {
				return b, fmt.Errorf("has a damaged history of %q", name)
			}
			b.addCurve(name, steps.Ints(), values.Floats())
			delete(tensors, key)
			delete(tensors, valuesPrefix+name)
		}
	}
	return b, nil
}

func (b *Branch) addCurve(name string, steps []int, values []float32) {
	for i, step := range steps {
		switch metric, validation := strings.CutPrefix(name, validationCurve); {
		case !validation:
			measure(&b.Metrics, strings.TrimPrefix(name, trainingCurve), step, float64(values[i]))
		case metric == lossName:
			b.Validation = append(b.Validation, Point{step, float64(values[i])})
		default:
			measure(&b.ValidationMetrics, metric, step, float64(values[i]))
		}
	}
}
