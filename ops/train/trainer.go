// Package train runs a training loop that can be paused, looked into and rewound.
//
// A [Trainer] goes by phase ([Trainer.Advance]), by step ([Trainer.Step]), for
// many steps ([Trainer.Run]) or in the background ([Trainer.Start]), and all give
// the same losses. It has a random stream of its own, so sampling between
// steps does not change its course. A step that is interrupted or fails is taken back
// whole. [Trainer.Snapshot] and [Trainer.Rewind] branch a run, and [Trainer.Save]
// and [Trainer.Load] carry it over a restart.
//
// One goroutine drives a trainer at a time, and trainers of different models can run side by side.
// Others may stop it, read its history, validate, snapshot or save it, and sample inside its
// EMA's Use. Cells take turns with background training, so they may use it and its model freely.
package train

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"kiln/internal/claim"
	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

// Config is what a trainer trains, on what, and how. Model and Loss are required.
type Config struct {
	Model any
	// Loss returns the loss of a batch as a single value. The labels are nil if the data has none.
	Loss func(inputs, labels *ops.Tensor) *ops.Tensor
	// Data gives the batches. Without it Loss gets nil, and finds its own.
	Data *dataset.Loader
	// Optimizer updates the model. The default is AdamW at a rate of 1e-3.
	Optimizer optim.Optimizer
	// Schedule scales the optimizer's rate at each step.
	Schedule optim.Schedule
	// Accumulate is the number of batches whose gradients are averaged for a step (1).
	Accumulate int
	// ClipNorm limits the norm of all gradients together. 0 means no limit.
	ClipNorm float64
	// EMA is the decay of an average of the weights, such as 0.999. 0 means none.
	EMA float64

	// Validation gives the batches of Trainer.Validate.
	Validation *dataset.Loader
	// ValidateEvery is the number of steps between validations (100).
	ValidateEvery int
	// ValidationBatches limits a validation to its first batches. 0 means all.
	ValidationBatches int

	// ShardOptimizer has each rank of a distributed job keep only its part of the optimizer's state.
	ShardOptimizer bool

	// Metadata is written into checkpoints.
	Metadata map[string]string
	// TensorBoard is a folder to which the history is written as TensorBoard's event files.
	TensorBoard string
}

// Phase is a part of a step.
type Phase int

// The phases, in order. When batches accumulate, Forward and Backward come once for each.
const (
	Batch Phase = iota
	Forward
	Backward
	Update
)

// String names the phase.
func (p Phase) String() string {
	return map[Phase]string{Batch: "batch", Forward: "forward", Backward: "backward", Update: "update"}[p]
}

// A Trainer is a model in training.
type Trainer struct {
	config Config // without its functions, which are below
	ema    *optim.EMA
	steps  int
	random stream
	// id tells the trainer's snapshots from those of others. It is empty in a session of format 1.
	id string
	// runName marks the run's checkpoints and event files. Load takes it over, and Rewind draws a new one.
	runName string

	outdated       string `save:"-"` // see Outdate
	warnedOutdated bool   `save:"-"`

	data        *dataset.Loader // a fork of the Config's; see loader
	format1     bool            // data has the option dataset.Format1
	fingerprint string          `save:"-"` // of data, once it has been needed

	// The model's tensors when the trainer was made.
	params, firstBuffers []*ops.Tensor
	surveyed             []*ops.Tensor `save:"-"` // all that it trains or reports on, in the model's order, as of the last call that trains
	optimized            int           `save:"-"` // how many parameters the optimizer had then
	unoptimized          []*ops.Tensor `save:"-"` // the params that the optimizer lacks, as of the last call that trains

	// The step under way.
	next     Phase
	start    place
	batches  []batch
	part     int         // the batch that Forward or Backward takes next
	loss     *ops.Tensor `save:"-"` // of that batch, after Forward
	total    *ops.Tensor // the mean loss, as far as it is summed
	shared   bool        // its batches are one rank's share
	metrics  *means      `save:"-"`
	rejected string      // the reason of a condition that it met

	// A saved session keeps the rest of a trainer when these are closures.
	lossFunc   func(inputs, labels *ops.Tensor) *ops.Tensor `unsaved:"only the trainer's loss, which is a closure: give it again with SetLoss"`
	schedule   optim.Schedule                               `unsaved:"only the trainer's schedule, which is a closure: give it again with SetSchedule"`
	conditions []Condition                                  `unsaved:"only the trainer's conditions: give them again with StopOn"`
	observers  []*func(Progress)                            `unsaved:"only the trainer's callbacks: call plot.Live, Every or OnStep again"`
	scheduled  bool                                         // there should be a schedule, even if a saved session lost it

	buffers   []bufferCopy
	record    record
	last      Report
	connected bool  // warnOfParamsOutsideModel has looked at a loss, since the last call that trains
	warned    bool  `save:"-"` // of parameters outside the model
	board     board `save:"-"`
	boardStep int   // the step from which event files go on, in a restored session or after a Load

	team team `save:"-"`

	current  atomic.Pointer[run] `save:"-"`
	stepping sync.Mutex          // held during a step in the background
}

type batch struct{ inputs, labels *ops.Tensor }

// A stream is a place among the random numbers.
type stream struct{ Seed, Counter uint64 }

// A place is where a run is in its random numbers and in its data. With the tensors, it decides what the next step does.
type place struct {
	Random stream
	Data   dataset.Position
}

// New returns a trainer at step 0. Its random stream is drawn from that of ops.
func New(config Config) *Trainer {
	const op = "train.New"
	params := nn.Params(config.Model)
	switch {
	case config.Loss == nil:
		panic(ops.Errorf(op, "needs a Loss"))
	case min(config.Accumulate, config.ValidateEvery, config.ValidationBatches) < 0 || !(config.ClipNorm >= 0):
		panic(ops.Errorf(op, "needs Accumulate, ClipNorm, ValidateEvery and ValidationBatches of at least 0"))
	case config.Optimizer == nil:
		config.Optimizer = optim.NewAdamW(params, 1e-3)
	}
	if _, ok := config.Optimizer.(optim.Shardable); config.ShardOptimizer && !ok {
		panic(ops.Errorf(op, "ShardOptimizer needs an optim.Shardable, got a %T", config.Optimizer))
	}
	for i, p := range config.Optimizer.Params() {
		if !slices.Contains(params, p) {
			panic(ops.Errorf(op, "parameter %d of the optimizer, of shape %v, is not in the Model; was the model made again since?", i, p.Shape()))
		}
	}
	requireSameClasses(op, config.Data, config.Validation)
	config.Accumulate, config.ValidateEvery = cmp.Or(config.Accumulate, 1), cmp.Or(config.ValidateEvery, 100)
	halves := ops.RandInt(0, 1<<24, 2).Ints()
	t := &Trainer{params: params, random: stream{Seed: uint64(halves[0]<<24 | halves[1])}}
	t.id, t.runName, t.record.branches = rand.Text(), newRunName(), []Branch{{}}
	t.SetLoss(config.Loss)
	t.SetSchedule(config.Schedule)
	config.Loss, config.Schedule = nil, nil
	t.config = config
	t.surveyBatchNorms(op)
	for _, b := range nn.Buffers(config.Model) {
		t.firstBuffers = append(t.firstBuffers, b.Tensor)
	}
	if config.EMA != 0 {
		t.ema = optim.NewEMA(params, config.EMA)
	}
	t.loader()
	return t
}

func newRunName() string { return rand.Text()[:10] }

// loader returns the trainer's own fork of the Config's Data, which other trainers do not move, or nil.
func (t *Trainer) loader() *dataset.Loader {
	if t.data == nil && t.config.Data != nil {
		t.data = t.config.Data.Fork()
	}
	return t.data
}

// claim keeps other goroutines from stepping the model, or swapping its weights, until release is called.
func (t *Trainer) claim() (release func()) { return claim.All(t.params) }

// SetData replaces the Data and the Validation of the Config, either of which may be nil. The new
// Data goes on from the trainer's place, so this can also change the batch size.
func (t *Trainer) SetData(data, validation *dataset.Loader) {
	requireSameClasses("Trainer.SetData", data, validation)
	defer t.claim()()
	t.abandon()
	here := t.place()
	if t.loader() == nil && data != nil {
		here.Data = data.Position()
	}
	t.config.Data, t.config.Validation, t.data, t.format1, t.fingerprint = data, validation, nil, false, ""
	t.goTo(here)
}

// SetLoss replaces the Loss of the Config. A trainer that %restore brought back
// needs it if that was a closure.
func (t *Trainer) SetLoss(loss func(inputs, labels *ops.Tensor) *ops.Tensor) {
	if loss == nil {
		panic(ops.Errorf("Trainer.SetLoss", "needs a function, got nil"))
	}
	t.lossFunc, t.connected = loss, false
}

// SetSchedule replaces the Schedule of the Config. Nil means a constant rate.
func (t *Trainer) SetSchedule(schedule optim.Schedule) {
	t.schedule, t.scheduled = schedule, schedule != nil
}

// Steps returns the number of updates made.
func (t *Trainer) Steps() int {
	t.record.mu.Lock()
	defer t.record.mu.Unlock()
	return t.steps
}

func (t *Trainer) setSteps(steps int) {
	t.record.mu.Lock()
	defer t.record.mu.Unlock()
	t.steps = steps
}

// Model returns the model in training.
func (t *Trainer) Model() any { return t.config.Model }

// Optimizer returns the optimizer, whose rate may be changed at any time.
func (t *Trainer) Optimizer() optim.Optimizer { return t.config.Optimizer }

// EMA returns the average of the weights, or nil if the Config asks for none.
func (t *Trainer) EMA() *optim.EMA { return t.ema }

// String says where the trainer is.
func (t *Trainer) String() string {
	text := fmt.Sprintf("trainer at step %d, running", t.Steps())
	if r := t.current.Load(); r == nil {
		text = fmt.Sprintf("trainer at step %d, next phase %v", t.Steps(), t.next)
	} else if r.stopping() {
		text = fmt.Sprintf("trainer at step %d, stopping because %s", t.Steps(), *r.stop.Load())
	}
	t.record.edit(func(b *Branch) {
		if len(b.Losses) > 0 {
			text += fmt.Sprintf(", loss %.4g", b.Losses[len(b.Losses)-1])
		}
		if t.last.Stopped != "" && t.current.Load() == nil {
			text += "; stopped because " + t.last.Stopped
		}
	})
	return text
}
