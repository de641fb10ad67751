// Package job is the unattended training behind `kiln train`: it builds a
// trainer from options, logs, saves as it goes, and resumes.
package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"kiln/internal/ranks"
	"kiln/ops"
	"kiln/ops/dist"
	"kiln/ops/nn"
	"kiln/ops/optim"
	"kiln/ops/train"
)

// A Job is one of the models, with its options.
type Job interface {
	common() *Options
	// prepare opens the data and the model, and fills in the options that depend on them.
	prepare() (*plan, error)
}

// A plan is what differs between models. Its functions may be nil.
type plan struct {
	name   string // of the model in messages, such as "a UNet"
	stem   string // the start of its checkpoints' file names
	config train.Config
	// inputs are the files that the run reads, beside its data and weights.
	inputs []string
	// start runs before the first step of a run that is not resumed.
	start func(*train.Trainer)
	// afterStep adds the model's own lines to the log, such as validation losses and samples.
	afterStep func(r *runner, step int)
	// save writes files beside kiln's own checkpoint, at path plus an extension.
	save func(r *runner, path string, interrupted bool) error
}

// A runner carries out a plan on one rank.
type runner struct {
	*plan
	*Options
	trainer *train.Trainer
	stdout  io.Writer
	logFile *os.File // or nil
	bar     *progressbar.ProgressBar
	saved   int    // the step of the last checkpoint
	latest  string // its path, if there is one
	failure error
}

// Run trains until the last step, until ctx ends or until its output is closed, and saves in each case.
// Of several ranks, rank 0 logs and saves.
func Run(ctx context.Context, job Job, stdout io.Writer) error {
	if !job.common().Distributed {
		return runRank(ctx, job, stdout)
	}
	joined := make(chan error, 1)
	go func() {
		defer func() { joined <- asError(recover()) }()
		dist.Init()
	}()
	select {
	case err := <-joined:
		if err != nil {
			return err
		}
	case <-ctx.Done():
		return errors.New("interrupted while waiting for the other ranks to join")
	}
	rank, failure := dist.Rank(), ""
	err := runRank(ctx, job, stdout)
	if err != nil && !errors.Is(err, errInterrupted) {
		failure = err.Error()
	}
	// No rank ends before rank 0 has saved, since a launcher kills the others when one ends with an error.
	if err = cmp.Or(err, ranks.Quit(failure)); err != nil && rank > 0 {
		return fmt.Errorf("rank %d: %w", rank, err)
	}
	return err
}

func runRank(ctx context.Context, job Job, stdout io.Writer) (err error) {
	defer func() { err = errors.Join(err, asError(recover())) }()
	r := &runner{Options: job.common(), stdout: stdout}
	if err := r.setModes(); err != nil {
		return err
	}
	if err := r.prepare(job); err != nil {
		return err
	}
	if err := r.build(job); err != nil {
		return err
	}
	ctx, stop := untilOutputCloses(ctx)
	defer stop()
	if dist.Rank() > 0 {
		r.stdout = io.Discard
		return r.finish(r.train(ctx))
	}
	release, err := r.claimFolder()
	if err != nil {
		return err
	}
	defer release()
	if r.Log != "" {
		// If the folder cannot be made, OpenFile reports it.
		_ = os.MkdirAll(filepath.Dir(r.Log), 0o777)
		if r.logFile, err = os.OpenFile(r.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
			return err
		}
		defer r.logFile.Close()
	}
	device := ops.Device()
	if dist.Size() > 1 {
		device = fmt.Sprintf("%d ranks, the first on %s,", dist.Size(), device)
	}
	fmt.Fprintf(os.Stderr, "training %s of %d parameters on %s in %v, from step %d to %d\n%v\n", r.name, nn.CountParams(r.config.Model),
		device, ops.CurrentModes().Precision, r.trainer.Steps(), r.Steps, r.config.Data.Set())
	return r.finish(r.train(ctx))
}

// untilOutputCloses lets a closed pipe or terminal end the run as Ctrl-C does, where it would kill
// the process before a save. Ctrl-C itself closes the pipe of `kiln train | tee`.
func untilOutputCloses(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}

// asError returns a recovered [*ops.Error], which flags with impossible values can cause. It raises any other panic again.
func asError(failure any) error {
	if failure == nil {
		return nil
	}
	if err, ok := failure.(*ops.Error); ok {
		return err
	}
	panic(failure)
}

func (r *runner) prepare(job Job) (err error) {
	if r.Resume == "" {
		r.stateDict = readStateDict(r.Weights)
	}
	if r.plan, err = job.prepare(); err != nil || r.stateDict == nil {
		return err
	}
	if err := nn.LoadState(r.config.Model, r.stateDict); err != nil {
		return fmt.Errorf("%s: %w; a state dict does not hold its model's shape, so give that by flags", r.Weights, err)
	}
	r.stateDict = nil
	return nil
}

func (r *runner) build(job Job) (err error) {
	if err := r.check(); err != nil {
		return err
	}
	c := &r.config
	optimizer := r.optimizer(nn.Params(c.Model))
	c.Optimizer, c.Schedule = optimizer, optim.Warmup(r.Warmup)
	if r.Cosine {
		c.Schedule = optim.Cosine(r.Warmup, r.Steps, r.Floor)
	}
	c.Accumulate, c.ClipNorm, c.EMA, c.TensorBoard = r.Accumulate, r.Clip, r.EMA, r.TensorBoard
	c.ShardOptimizer = r.Shard
	if c.Metadata, err = remember(job); err != nil {
		return err
	}
	r.trainer = train.New(*c)
	if r.Resume != "" {
		if err := r.resume(optimizer); err != nil {
			return err
		}
	} else if r.start != nil {
		r.start(r.trainer)
	}
	if r.saved = r.trainer.Steps(); r.saved > r.Steps {
		return fmt.Errorf("%s is at step %d, past --steps %d", r.Resume, r.saved, r.Steps)
	}
	return r.checkOutputs()
}

// resume loads the checkpoint, but keeps the optimizer's settings from the flags, which are the
// checkpoint's unless they were given again.
func (r *runner) resume(optimizer optim.Configurable) error {
	settings := map[*ops.Tensor]map[string]float64{}
	for _, p := range optimizer.Params() {
		settings[p] = optimizer.Settings(p)
	}
	var options []train.LoadOption
	if r.NewData {
		options = append(options, train.OnOtherData)
	}
	if err := r.trainer.Load(r.Resume, options...); err != nil {
		return err
	}
	r.latest = r.Resume
	optimizer.SetRate(r.Rate)
	return optimizer.SetSettings(settings)
}

func (r *runner) train(ctx context.Context) (err error) {
	defer func() { err = errors.Join(r.failure, asError(recover())) }()
	left := r.Steps - r.trainer.Steps()
	r.bar = progressbar.NewOptions(max(left, 1), progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(dist.Rank() == 0 && term.IsTerminal(int(os.Stderr.Fd()))), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("steps"))
	defer r.bar.Clear() //nolint:errcheck // the bar is only a courtesy
	r.trainer.Watch(func(p train.Progress) {
		if !p.Done {
			r.observe(p)
		}
		if ctx.Err() != nil || r.failure != nil {
			r.trainer.Stop()
		}
	})
	r.trainer.Run(left)
	return nil
}

var errInterrupted = errors.New("interrupted")

var errDiverged = errors.New("the loss is no longer finite; go back to an earlier checkpoint with a lower --rate, or with --clip")

func (r *runner) observe(p train.Progress) {
	_ = r.bar.Add(1)
	saving := r.SaveEvery > 0 && p.Step%r.SaveEvery == 0 && p.Step < r.Steps
	if p.Step%r.LogEvery == 0 || p.Step == r.Steps {
		p.Loss = r.log(p)
	}
	if math.IsNaN(p.Loss) || math.IsInf(p.Loss, 0) {
		r.failure = errDiverged
		return
	}
	if r.afterStep != nil {
		r.afterStep(r, p.Step)
	}
	if saving {
		// A full disk may be mended before the next checkpoint.
		if _, err := r.checkpoint(false); err != nil && dist.Rank() == 0 {
			fmt.Fprintln(os.Stderr, "kiln: training goes on, but", err)
		}
	}
}

// log prints a line of the log in unet.cu's format, and returns the latest loss.
func (r *runner) log(p train.Progress) float64 {
	losses := r.trainer.HistorySince((p.Step - 1) / r.LogEvery * r.LogEvery).Losses
	sum, last := 0.0, losses[len(losses)-1]
	for _, loss := range losses {
		sum += loss
	}
	r.printf("step %4d/%d | loss %7.6f | mean loss %7.6f | cur time %.4f s\n", p.Step, r.Steps, last, sum/float64(len(losses)), p.Elapsed.Seconds())
	return last
}

func (r *runner) printf(format string, args ...any) {
	_ = r.bar.Clear()
	fmt.Fprintf(r.stdout, format, args...)
	if r.logFile == nil {
		return
	}
	if _, err := fmt.Fprintf(r.logFile, format, args...); err != nil {
		fmt.Fprintln(os.Stderr, "kiln: training goes on, but the log lacks that line:", err)
	}
}

// finish saves the last checkpoint and any export, and returns the run's error. err is the one that ended training, or nil.
func (r *runner) finish(err error) error {
	step := r.trainer.Steps()
	if skipped := r.config.Data.Set().Skipped(); len(skipped) > 0 {
		fmt.Fprintf(os.Stderr, "damaged images that were skipped: %d\n", len(skipped))
	}
	// After an error on one rank, the others cannot give rank 0 their shards.
	if errors.Is(err, errDiverged) || err != nil && (step == r.saved || r.Shard || dist.Rank() > 0) {
		return fmt.Errorf("at step %d: %w", step, err)
	}
	path, saveErr := r.checkpoint(step < r.Steps)
	switch {
	case saveErr != nil || err != nil:
		return errors.Join(err, saveErr)
	case dist.Rank() > 0:
	case step < r.Steps:
		return fmt.Errorf("%w at step %d; go on with %s", errInterrupted, step, r.resumeFlags(path))
	case r.Export != "":
		return r.export()
	}
	return err
}

func (r *runner) checkpoint(interrupted bool) (path string, err error) {
	if r.latest != "" && r.saved == r.trainer.Steps() {
		return r.latest, nil
	}
	stem := filepath.Join(r.Out, fmt.Sprintf("%s_%d", r.stem, r.trainer.Steps()))
	path = stem + ".safetensors"
	if norm := ops.Norms(nn.Params(r.config.Model)).Sum().Item(); math.IsNaN(norm) || math.IsInf(norm, 0) {
		return "", errDiverged
	}
	if err := r.trainer.Save(path); err != nil {
		return "", err
	}
	if r.saved, r.latest = r.trainer.Steps(), path; dist.Rank() > 0 {
		return path, nil
	}
	_ = r.bar.Clear()
	fmt.Fprintln(os.Stderr, "saved", path)
	if r.save != nil {
		err = r.save(r, stem, interrupted)
	}
	return path, err
}

// averaged runs f with the average of the weights, if one is kept.
func (r *runner) averaged(f func()) {
	if ema := r.trainer.EMA(); ema != nil {
		ema.Use(f)
	} else {
		f()
	}
}
