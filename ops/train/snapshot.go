package train

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/fields"
	"kiln/ops/nn"
)

const (
	optimizerPrefix = checkpoint.Prefix + "optimizer."
	emaPrefix       = checkpoint.Prefix + "ema."
)

// A standing is where a run stands: all its state except tensors. Checkpoints hold it as JSON.
type standing struct {
	Step int
	Rate float64
	place
	Buffers   []string          `json:",omitempty"` // the names of the model's
	Optimizer optimizerSettings `json:",omitzero"`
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
	averages := map[*ops.Tensor]*ops.Tensor{}
	if t.ema != nil {
		for i, average := range t.ema.Averages() {
			averages[t.params[i]] = average
		}
	}
	for _, p := range nn.NamedParams(t.config.Model) {
		for key, state := range t.config.Optimizer.State(p.Tensor) {
			all[optimizerPrefix+p.Name+"."+key] = state
		}
		if average := averages[p.Tensor]; average != nil {
			all[emaPrefix+p.Name] = average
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
	owner    string // the trainer's id
}

// Step returns the number of updates made before the snapshot.
func (s *Snapshot) Step() int { return s.standing.Step }

// String describes the snapshot.
func (s *Snapshot) String() string {
	return fmt.Sprintf("snapshot at step %d, rate %g, of %d tensors", s.standing.Step, s.standing.Rate, len(s.tensors))
}

// Snapshot copies the run as it was after its last update.
func (t *Trainer) Snapshot() *Snapshot {
	defer t.claim()()
	if t.insideUse() {
		panic(ops.Errorf("Trainer.Snapshot", "inside EMA.Use the model has the averaged weights; take it outside"))
	}
	t.gatherState()
	s := &Snapshot{t.standing(), t.tensors(), t.record.recent(), t.id}
	ops.NoGrad(func() {
		for name, tensor := range s.tensors {
			s.tensors[name] = tensor.Clone()
		}
	})
	return s
}

func (t *Trainer) standing() standing {
	s := standing{Step: t.steps, Rate: t.config.Optimizer.Rate(), place: t.place(), Optimizer: t.settings()}
	for _, b := range nn.Buffers(t.config.Model) {
		s.Buffers = append(s.Buffers, b.Name)
	}
	return s
}

// Rewind goes back to a snapshot of this trainer, the optimizer's rate and settings included, and starts
// a new branch of the history. Left unchanged, the run repeats itself exactly.
func (t *Trainer) Rewind(s *Snapshot) {
	const op = "Trainer.Rewind"
	if s == nil {
		panic(ops.Errorf(op, "needs a snapshot, got nil"))
	}
	if s.owner != t.id {
		panic(ops.Errorf(op, "the snapshot is of another trainer, perhaps one made before a cell was run again; "+
			"to carry a run from one trainer to another, use Save and Load"))
	}
	if err := t.idle(); err != nil {
		panic(ops.Errorf(op, "%v", err))
	}
	defer t.claim()()
	t.gatherState()
	s, _ = t.withLiveCaches(s)
	if err := t.restore(s, Branch{Start: s.standing.Step}); err != nil {
		panic(ops.Errorf(op, "the snapshot no longer fits: %v", err))
	}
	t.runName = newRunName()
}

// withLiveCaches returns s made to fit the buffers that have come, gone or
// changed shape since, and their names. Those are things that a layer keeps, not state.
func (t *Trainer) withLiveCaches(s *Snapshot) (_ *Snapshot, unmatched []string) {
	fitted := *s
	fitted.tensors = maps.Clone(s.tensors)
	live := t.tensors()
	for _, name := range s.standing.Buffers {
		if live[name] == nil {
			delete(fitted.tensors, name)
			unmatched = append(unmatched, name)
		}
	}
	for _, b := range nn.Buffers(t.config.Model) {
		if saved := s.tensors[b.Name]; saved == nil || !slices.Equal(saved.Shape(), b.Tensor.Shape()) {
			fitted.tensors[b.Name] = b.Tensor
			unmatched = append(unmatched, b.Name)
		}
	}
	return &fitted, unmatched
}

// ownBuffers gives the model copies of the buffers that it came by since the
// trainer was made. One may be a caller's input, which restore must not overwrite.
// A view of a parameter is left alone: a tied weight looks like a buffer while it is frozen.
func (t *Trainer) ownBuffers() {
	copies, ofParam := map[*ops.Tensor]*ops.Tensor{}, map[uint64]bool{}
	for _, p := range nn.Params(t.config.Model) {
		id, _ := p.Storage()
		ofParam[id] = true
	}
	for _, b := range nn.Buffers(t.config.Model) {
		if id, _ := b.Tensor.Storage(); !ofParam[id] && !slices.Contains(t.firstBuffers, b.Tensor) {
			copies[b.Tensor] = b.Tensor.Clone()
		}
	}
	for _, node := range fields.Walk("train", t.config.Model).Tensors() {
		if own := copies[node.Tensor]; own != nil {
			node.Replace(own)
		}
	}
}

// restore takes the trainer to s, whose tensors it may add to, with past as its branch of the history.
func (t *Trainer) restore(s *Snapshot, past Branch) error {
	t.record.settle()
	t.abandon()
	t.ownBuffers()
	// Settings come first, since they decide which state the optimizer has.
	before, state := t.settings(), t.tensors()
	if err := t.applySettings(s.standing.Optimizer); err != nil {
		return err
	}
	live := t.tensors()
	reconcileMasters(live, s.tensors)
	if err := nn.LoadState(live, s.tensors); err != nil {
		return errors.Join(err, t.revertSettings(before, state))
	}
	t.zeroGrad()
	t.config.Optimizer.SetRate(s.standing.Rate)
	t.goTo(s.standing.place)
	t.setSteps(s.standing.Step)
	t.setLast(Report{})
	t.record.branch(past, s.losses)
	t.board.restart(t)
	return nil
}

// revertSettings also gives back the values of any state that other settings had dropped.
func (t *Trainer) revertSettings(settings optimizerSettings, state map[string]*ops.Tensor) error {
	err := t.applySettings(settings)
	for name, tensor := range t.tensors() {
		if was := state[name]; was != nil && was != tensor {
			tensor.CopyFrom(was)
		}
	}
	return err
}

// reconcileMasters adds and removes the optimizer's float32 copies of parameters in saved, until it has the same ones as live.
// A checkpoint of format 1, or of a float32 model, has none.
func reconcileMasters(live, saved map[string]*ops.Tensor) {
	weightOf := func(name string) (string, bool) {
		name, isState := strings.CutPrefix(name, optimizerPrefix)
		name, isMaster := strings.CutSuffix(name, ".master")
		return name, isState && isMaster
	}
	for name := range live {
		if weight, ok := weightOf(name); ok && saved[name] == nil && saved[weight] != nil {
			saved[name] = saved[weight]
		}
	}
	maps.DeleteFunc(saved, func(name string, _ *ops.Tensor) bool {
		_, ok := weightOf(name)
		return ok && live[name] == nil
	})
}
