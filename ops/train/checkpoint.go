package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/checkpoint"
)

// A savedRun is what a checkpoint holds as JSON.
type savedRun struct {
	standing
	// Run is the same in all checkpoints of one run, resumed or not.
	Run         string   `json:",omitempty"`
	Fingerprint string   `json:",omitempty"`
	Classes     []string `json:",omitempty"`
	// Format1 says that the run began under checkpoint format 1, and so still splits and numbers an image folder as that did.
	Format1 bool `json:",omitempty"`
	// Averaged says that the weights are the average's, since Save was called inside EMA.Use.
	Averaged bool `json:",omitempty"`
}

// Save writes the run, as it was after its last update, to a safetensors file.
// The file is replaced whole or not at all. The loaders of package models,
// nn.Load and PyTorch all read the weights in it. Of several ranks, rank 0
// writes it, and if all call Save they wait for the file and get the same error.
func (t *Trainer) Save(path string) error {
	defer t.claim()()
	t.gatherState()
	return onRankZero("saving a checkpoint", func() error { return t.save(path) })
}

func (t *Trainer) save(path string) error {
	run := savedRun{standing: t.standing(), Run: t.runName, Format1: t.format1, Averaged: t.insideUse()}
	if data := t.loader(); data != nil {
		run.Fingerprint, run.Classes = t.fingerprintOf(data), data.Set().Classes()
	}
	text, err := json.Marshal(run)
	if err != nil {
		return err
	}
	metadata := map[string]string{checkpoint.TrainingKey: string(text)}
	maps.Copy(metadata, t.config.Metadata)
	t.writeEvents(true)
	tensors := t.tensors()
	putHistory(tensors, t.HistorySince(-1))
	return checkpoint.Write(path, t.config.Model, tensors, metadata)
}

func (t *Trainer) fingerprintOf(data *dataset.Loader) string {
	if t.fingerprint == "" {
		t.fingerprint = data.Set().Fingerprint()
	}
	return t.fingerprint
}

// A LoadOption changes what Load accepts.
type LoadOption int

// OnOtherData lets a run go on with data other than it was saved with. The loader then stays where it is.
const OnOtherData LoadOption = 1

// ErrOtherData is wrapped by the error of a Load that needs OnOtherData.
var ErrOtherData = errors.New("the run was saved with other data")

// Load resumes the run in a checkpoint from Save, which then gives the losses it would have given unbroken.
// The optimizer takes the checkpoint's rate and settings, the loader goes on from the same example at any batch
// size, and the history goes on from the file's. After an error the model is unchanged.
func (t *Trainer) Load(path string, options ...LoadOption) error {
	if err := t.idle(); err != nil {
		return fmt.Errorf("cannot load %s: %w", path, err)
	}
	defer t.claim()()
	_ = onAllRanks("loading a checkpoint", nil) // which rank 0 may still be writing
	t.gatherState()
	t.abandon()
	var past Branch
	var data *dataset.Loader
	run, tensors, err := readRun(path)
	if err == nil {
		if past, err = takeHistory(tensors, run.Step); err == nil {
			data, err = t.dataFor(&run, slices.Contains(options, OnOtherData))
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := onAllRanks("reading a checkpoint", err); err != nil {
		return err
	}
	t.reconcileAverage(tensors)
	s, unmatched := t.withLiveCaches(&Snapshot{standing: run.standing, tensors: tensors})
	if err := t.restore(s, past); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if t.adoptData(path, data, run); run.Run != "" {
		t.runName = run.Run
	}
	if len(unmatched) > 0 {
		fmt.Fprintf(log.Writer(), "%s: the buffers %s were not loaded, since file and model differ in them; "+
			"tag a field `nn:\"-\"` if it only keeps a tensor to look at\n", path, strings.Join(unmatched, ", "))
	}
	if run.Averaged {
		fmt.Fprintf(log.Writer(), "%s: was saved inside EMA.Use, so the run goes on from the averaged weights\n", path)
	}
	return nil
}

func readRun(path string) (run savedRun, tensors map[string]*ops.Tensor, err error) {
	tensors, metadata, err := checkpoint.Open(path)
	if err != nil {
		return run, nil, err
	}
	text, ok := metadata[checkpoint.TrainingKey]
	if !ok {
		return run, nil, fmt.Errorf("%s: holds weights but no training run; nn.Load reads those", path)
	}
	err = json.Unmarshal([]byte(text), &run)
	if err != nil || run.Step < 0 || run.Data.Batch < 0 || run.Rate < 0 || run.Step > math.MaxInt/2 {
		return run, nil, fmt.Errorf("%s: has a damaged record of its training run: %.200q", path, text)
	}
	run.Format1 = run.Format1 || metadata[checkpoint.VersionKey] == "1"
	return run, tensors, nil
}

// dataFor returns a loader at the place where run goes on, or nil if the trainer has no data.
// It leaves the trainer's own loader alone.
func (t *Trainer) dataFor(run *savedRun, onOtherData bool) (*dataset.Loader, error) {
	own := t.loader()
	if own == nil {
		return nil, nil
	}
	here := own.Position()
	defer own.Seek(here) //nolint:errcheck // makes own the active fork again; a position that it gave is valid
	data := own.Fork()
	if run.Format1 {
		data = own.Fork(dataset.Format1())
	}
	if set := data.Set(); run.Fingerprint != "" && (!slices.Equal(run.Classes, set.Classes()) || run.Fingerprint != set.Fingerprint()) {
		if onOtherData {
			run.Data, run.Format1 = here, false
			return own, nil
		}
		how := "examples were added, removed or changed"
		if !slices.Equal(run.Classes, set.Classes()) {
			how = fmt.Sprintf("its classes were %.200s, and are now %.200s", fmt.Sprint(run.Classes), fmt.Sprint(set.Classes()))
		}
		return nil, fmt.Errorf("%w than %v: %s. To go on all the same, give Load the option train.OnOtherData, or kiln train --new_data", ErrOtherData, set, how)
	}
	return data, data.Seek(run.Data)
}

// adoptData switches to the loader that dataFor returned, and gives validation the same view of the examples.
func (t *Trainer) adoptData(path string, data *dataset.Loader, run savedRun) {
	if data == nil {
		return
	}
	if t.format1 = t.format1 || run.Format1; data.Set() != t.data.Set() {
		t.fingerprint = ""
		if data.Set().Fingerprint() != t.data.Set().Fingerprint() {
			fmt.Fprintf(log.Writer(), "%s: the run began under checkpoint format 1, so the trainer splits and numbers the folder as it "+
				"did then; give a loader of your own the option dataset.Format1() to see the same examples\n", path)
		}
		if t.config.Validation != nil {
			t.config.Validation = t.config.Validation.Fork(dataset.Format1())
		}
	}
	t.data = data
	t.goTo(run.place)
}

// reconcileAverage lets a run gain an average, which starts at its weights, or lose one. It goes
// parameter by parameter, since a trainer averages only those that the model had when the trainer was made.
func (t *Trainer) reconcileAverage(saved map[string]*ops.Tensor) {
	live := t.tensors()
	maps.DeleteFunc(saved, func(name string, _ *ops.Tensor) bool {
		weight, isAverage := strings.CutPrefix(name, emaPrefix)
		return isAverage && (t.ema == nil || live[weight] != nil && live[name] == nil)
	})
	for name := range live {
		if weight, isAverage := strings.CutPrefix(name, emaPrefix); isAverage && saved[name] == nil && saved[weight] != nil {
			saved[name] = saved[weight]
		}
	}
}
