package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/nn"
)

const (
	optimizerPrefix = checkpoint.Prefix + "optimizer."
	emaPrefix       = checkpoint.Prefix + "ema."
)

// A standing is a run's state but for its tensors. Checkpoints hold it as JSON.
type standing struct {
	Step int
	Rate float64
	place
}

// tensors returns the live tensors of the model, the optimizer and the average
// under their names in a checkpoint.
func (t *Trainer) tensors() map[string]*ops.Tensor {
	all := nn.State(t.config.Model)
	for _, b := range t.buffers {
		for name, tensor := range all {
			if tensor == b.live && t.next != Batch {
				all[name] = b.saved // as before the step under way
			}
		}
	}
	var averages []*ops.Tensor
	if t.ema != nil {
		averages = t.ema.Averages()
	}
	for i, p := range nn.NamedParams(t.config.Model) {
		for key, state := range t.config.Optimizer.State(p.Tensor) {
			all[optimizerPrefix+p.Name+"."+key] = state
		}
		if i < len(averages) {
			all[emaPrefix+p.Name] = averages[i]
		}
	}
	return all
}

// A Snapshot is a copy of a run on the device: weights, optimizer, average,
// random stream and place in the data.
type Snapshot struct {
	standing standing
	tensors  map[string]*ops.Tensor
	losses   []float64
	buffers  []string // the names of the model's
}

// Step returns the number of updates made before the snapshot.
func (s *Snapshot) Step() int { return s.standing.Step }

// String describes the snapshot.
func (s *Snapshot) String() string {
	return fmt.Sprintf("snapshot at step %d, rate %g, of %d tensors", s.standing.Step, s.standing.Rate, len(s.tensors))
}

// Snapshot copies the run as it was after its last update.
func (t *Trainer) Snapshot() *Snapshot {
	s := &Snapshot{t.standing(), t.tensors(), t.record.recent(), nil}
	for _, b := range nn.Buffers(t.config.Model) {
		s.buffers = append(s.buffers, b.Name)
	}
	ops.NoGrad(func() {
		for name, tensor := range s.tensors {
			s.tensors[name] = tensor.Clone()
		}
	})
	return s
}

func (t *Trainer) standing() standing { return standing{t.steps, t.config.Optimizer.Rate(), t.place()} }

// Rewind goes back to a snapshot, learning rate included, and starts a new
// branch of the history. Left unchanged, the run repeats itself exactly.
func (t *Trainer) Rewind(s *Snapshot) {
	if s == nil {
		panic(ops.Errorf("Trainer.Rewind", "needs a snapshot, got nil"))
	}
	if err := t.restore(t.withLiveCaches(s)); err != nil {
		panic(ops.Errorf("Trainer.Rewind", "the snapshot is of another run: %v", err))
	}
}

// withLiveCaches returns s made to fit the buffers that have come, gone or
// changed shape since. Those are things that a layer keeps, not state.
func (t *Trainer) withLiveCaches(s *Snapshot) *Snapshot {
	fitted := *s
	fitted.tensors = maps.Clone(s.tensors)
	live := t.tensors()
	for _, name := range s.buffers {
		if live[name] == nil {
			delete(fitted.tensors, name)
		}
	}
	for _, b := range nn.Buffers(t.config.Model) {
		if saved := s.tensors[b.Name]; saved == nil || !slices.Equal(saved.Shape(), b.Tensor.Shape()) {
			fitted.tensors[b.Name] = b.Tensor
		}
	}
	return &fitted
}

func (t *Trainer) restore(s *Snapshot) error {
	t.record.settle()
	t.abandon()
	if err := nn.LoadState(t.tensors(), s.tensors); err != nil {
		return err
	}
	t.config.Optimizer.ZeroGrad()
	t.config.Optimizer.SetRate(s.standing.Rate)
	t.goTo(s.standing.place)
	t.steps, t.last = s.standing.Step, Report{}
	t.record.branch(t.steps, s.losses)
	return nil
}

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
	return checkpoint.Write(path, t.config.Model, t.tensors(), metadata)
}

// Load resumes the run in a checkpoint from Save, which then gives the losses it
// would have given unbroken. After an error the model is unchanged.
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
	t.reconcileAverage(tensors)
	if err := t.restore(s); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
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
