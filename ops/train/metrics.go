package train

import (
	"maps"
	"slices"
	"sync"

	"kiln/internal/scope"
	"kiln/ops"
)

// Metric notes the mean of values under a name, when a trainer's Loss calls it. The history, the live plot
// and TensorBoard then have it for each step, and averaged over the examples of each validation. It does not
// wait for the device, and outside a trainer it does nothing.
//
//	train.Metric("accuracy", logits.ArgMax(-1).Eq(labels))
func Metric(name string, values *ops.Tensor) {
	if requireMetricName("train.Metric", name); values == nil {
		panic(ops.Errorf("train.Metric", "needs values for %q, got nil", name))
	}
	if m := measuring.Get(); m != nil {
		m.add(name, values.Detach().To(ops.Float32).Mean().Reshape(1), 1)
	}
}

// Record adds a value to the history's Metrics at the present step. It is for what is no mean over
// batches, such as a score that a callback computes from samples.
func (t *Trainer) Record(name string, value float64) {
	requireMetricName("Trainer.Record", name)
	t.record.edit(func(b *Branch) { measure(&b.Metrics, name, t.steps, value) })
	t.writeEvents(true)
}

// lossName stands for the loss among metrics.
const lossName = "loss"

func requireMetricName(op, name string) {
	if name == "" || name == lossName || name == rateName {
		panic(ops.Errorf(op, "needs a name that is not empty, %q or %q, got %q", lossName, rateName, name))
	}
}

// measuring is set while a trainer calls its Loss.
var measuring = scope.NewKey[*means]()

// means are weighted means by name, kept on the device.
type means struct {
	mu      sync.Mutex
	sums    map[string]*ops.Tensor // each (1)
	weights map[string]float64
}

func (m *means) add(name string, value *ops.Tensor, weight float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sums == nil {
		m.sums, m.weights = map[string]*ops.Tensor{}, map[string]float64{}
	}
	if weight != 1 {
		value = value.Scale(weight)
	}
	if sum := m.sums[name]; sum != nil {
		value = sum.Add(value)
	}
	m.sums[name], m.weights[name] = value, m.weights[name]+weight
}

func (m *means) names() []string { return slices.Sorted(maps.Keys(m.sums)) }

func (m *means) mean(name string) *ops.Tensor {
	if m.weights[name] == 1 {
		return m.sums[name]
	}
	return m.sums[name].Scale(1 / m.weights[name])
}

// Validate returns the mean loss over the Validation data, in evaluation mode
// and with the same random numbers each time.
func (t *Trainer) Validate() float64 { return t.evaluate("Trainer.Validate")[lossName] }

// Evaluate is like Validate, but returns the mean of each Metric too. The loss is under "loss".
func (t *Trainer) Evaluate() map[string]float64 { return t.evaluate("Trainer.Evaluate") }

func (t *Trainer) evaluate(op string) map[string]float64 {
	defer t.claim()()
	if t.config.Validation == nil {
		panic(ops.Errorf(op, "needs Validation data in the Config"))
	}
	t.requireLoss(op)
	sums, examples := map[string]float64{}, map[string]float64{}
	ops.WithModes(ops.Modes{NoGrad: true, Eval: true, Precision: ops.CurrentModes().Precision, Seed: seedOffset()}, func() {
		batches := 0
		for inputs, labels := range t.config.Validation.Share() {
			m := &means{}
			m.add(lossName, t.lossOf(batch{inputs, labels}, m), 1)
			for name := range m.sums {
				sums[name] += float64(inputs.Dim(0)) * m.mean(name).Item()
				examples[name] += float64(inputs.Dim(0))
			}
			if batches++; batches == t.config.ValidationBatches {
				break
			}
		}
	})
	total := tally{sums, examples}.overRanks()
	if sums, examples = total.Sums, total.Examples; len(sums) == 0 {
		panic(ops.Errorf(op, "none of the Validation data can be read"))
	}
	for name := range sums {
		sums[name] /= examples[name]
	}
	return sums
}

func (t *Trainer) validateIfDue() {
	if t.config.Validation == nil || t.Steps()%t.config.ValidateEvery != 0 {
		return
	}
	results := t.Evaluate()
	t.record.edit(func(b *Branch) {
		b.Validation = append(b.Validation, Point{t.steps, results[lossName]})
		delete(results, lossName)
		for name, value := range results {
			measure(&b.ValidationMetrics, name, t.steps, value)
		}
	})
}
