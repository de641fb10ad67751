package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/nn"
)

// historyName is that of the current branch's losses and rates, (2, steps).
const historyName = checkpoint.Prefix + "history"

// Save writes the run, as it was after its last update, to a safetensors file.
// The file is replaced whole or not at all. The loaders of package models,
// nn.Load and PyTorch all read the weights in it.
func (t *Trainer) Save(path string) error {
	text, err := json.Marshal(t.standing())
	if err != nil {
		return err
	}
	metadata := map[string]string{checkpoint.TrainingKey: string(text)}
	maps.Copy(metadata, t.config.Metadata)
	tensors := t.tensors()
	if b := t.History().Current(); len(b.Losses) > 0 {
		values := make([]float32, 0, 2*len(b.Losses))
		for _, value := range slices.Concat(b.Losses, b.Rates) {
			values = append(values, float32(value))
		}
		tensors[historyName] = ops.New(values, 2, len(b.Losses))
	}
	return checkpoint.Write(path, t.config.Model, tensors, metadata)
}

// Load resumes the run in a checkpoint from Save, which then gives the losses it
// would have given unbroken. The history goes on from the losses in the file.
// After an error the model is unchanged.
func (t *Trainer) Load(path string) error {
	tensors, metadata, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	text, ok := metadata[checkpoint.TrainingKey]
	if !ok {
		return fmt.Errorf("%s: holds weights but no training run; nn.Load reads those", path)
	}
	s := &Snapshot{tensors: tensors}
	err = json.Unmarshal([]byte(text), &s.standing)
	if at := s.standing; err != nil || at.Step < 0 || at.Data.Batch < 0 || at.Rate < 0 || at.Step > math.MaxInt/2 {
		return fmt.Errorf("%s: has a damaged record of its training run: %.200q", path, text)
	}
	past, err := takeHistory(tensors, s.standing.Step)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	t.reconcileAverage(tensors)
	s, unmatched := t.withLiveCaches(s)
	if err := t.restore(s); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	*t.record.current() = past
	if len(unmatched) > 0 {
		fmt.Fprintf(os.Stderr, "%s: the buffers %s were not loaded, since file and model differ in them; "+
			"tag a field `nn:\"-\"` if it only keeps a tensor to look at\n", path, strings.Join(unmatched, ", "))
	}
	return nil
}

// takeHistory removes from tensors the branch that led to step.
func takeHistory(tensors map[string]*ops.Tensor, step int) (Branch, error) {
	history := tensors[historyName]
	if history == nil {
		return Branch{Start: step}, nil
	}
	delete(tensors, historyName)
	if history.Rank() != 2 || history.Dim(0) != 2 || history.Dim(1) > step {
		return Branch{}, fmt.Errorf("has a damaged history, of shape %v at step %d", history.Shape(), step)
	}
	n, values := history.Dim(1), history.Floats()
	b := Branch{Start: step - n}
	for i := range n {
		b.Losses, b.Rates = append(b.Losses, float64(values[i])), append(b.Rates, float64(values[n+i]))
	}
	return b, nil
}

// reconcileAverage lets a run gain an average, which starts at its weights, or lose one.
func (t *Trainer) reconcileAverage(tensors map[string]*ops.Tensor) {
	if t.ema == nil {
		maps.DeleteFunc(tensors, func(name string, _ *ops.Tensor) bool { return strings.HasPrefix(name, emaPrefix) })
		return
	}
	for _, p := range nn.NamedParams(t.config.Model) {
		if tensors[emaPrefix+p.Name] == nil && tensors[p.Name] != nil {
			tensors[emaPrefix+p.Name] = tensors[p.Name]
		}
	}
}
