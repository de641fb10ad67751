package train_test

import (
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/internal/interrupt"
	"kiln/internal/turn"
	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
	"kiln/ops/train"
)

// config is a run that uses all the state that a trainer has.
func config(t *testing.T) train.Config {
	expect.Precision(t, ops.FP32)
	net := nn.Sequential{nn.NewLinear(3, 8, nn.NoBias()), nn.NewBatchNorm(8), nn.NewTanh(), nn.NewDropout(0.1), nn.NewLinear(8, 1)}
	x := ops.Randn(40, 3)
	training, held := dataset.FromTensors(x, x.Sum(1).Sin().Unsqueeze(1)).Split(0.25)
	return train.Config{
		Model: net, Data: dataset.NewLoader(training, 4), Validation: dataset.NewLoader(held, 4), ValidateEvery: 5,
		Loss:      func(x, y *ops.Tensor) *ops.Tensor { return ops.MSE(net.Forward(x), y) },
		Optimizer: optim.NewAdamW(nn.Params(net), 0.02), Schedule: optim.Cosine(3, 30, 0.1),
		Accumulate: 2, ClipNorm: 1, EMA: 0.9,
	}
}

// outcome is all that a run of 12 steps leaves.
func outcome(trainer *train.Trainer) string {
	losses := trainer.History().Current().Losses
	return fmt.Sprint(trainer.Steps(), losses[len(losses)-4:], trainer.Validate(), trainer.EMA().Averages()[0].Floats())
}

func unbroken(t *testing.T) string {
	trainer := train.New(config(t))
	trainer.Run(12)
	return outcome(trainer)
}

// interrupted runs f as a cell that is interrupted at its nth poll.
func interrupted(n int, f func()) {
	done := make(chan bool)
	go func() {
		defer close(done)
		defer interrupt.Enable(func() {
			if n--; n == 0 {
				runtime.Goexit()
			}
		})()
		f()
	}()
	<-done
}

func TestEveryWayToDriveGivesTheSameRun(t *testing.T) {
	want := unbroken(t)
	for name, drive := range map[string]func(*train.Trainer){
		"by phase": func(trainer *train.Trainer) {
			for trainer.Steps() < 12 {
				trainer.Advance()
				ops.Randn(3)
			}
		},
		"mixed, under NoGrad": func(trainer *train.Trainer) {
			ops.NoGrad(func() {
				trainer.Advance()
				trainer.Run(5)
				trainer.Step()
				trainer.Run(0)
				trainer.Run(6)
			})
		},
		"with conditions and observers": func(trainer *train.Trainer) {
			trainer.StopOn(train.NaN(), train.Spike(100))
			trainer.Every(2, func(train.Progress) { trainer.EMA().Use(func() { ops.Randn(3) }) })
			trainer.Run(12)
		},
		"interrupted": func(trainer *train.Trainer) {
			for polls := 1; trainer.Steps() < 12; polls++ {
				interrupted(polls, func() { trainer.Run(12 - trainer.Steps()) })
			}
		},
		"in the background": func(trainer *train.Trainer) {
			trainer.Start(12)
			trainer.Wait()
		},
		"rewound": func(trainer *train.Trainer) {
			trainer.Run(4)
			trainer.Advance()
			trainer.Advance()
			snapshot := trainer.Snapshot()
			for _, rate := range []float64{1, 0} {
				trainer.Optimizer().SetRate(rate)
				trainer.Run(3)
				trainer.Rewind(snapshot)
			}
			trainer.Run(8)
			expect.Equal(t, "the branches", len(trainer.History().Branches), "3")
			expect.Equal(t, "the last one's start", trainer.History().Current().Start, "4")
		},
	} {
		trainer := train.New(config(t))
		drive(trainer)
		expect.Equal(t, "the run "+name, outcome(trainer), want)
	}
}

func TestATrainerIsThePlainLoop(t *testing.T) {
	build := func() train.Config {
		c := config(t)
		c.Model.(nn.Sequential)[3] = nn.NewDropout(0)
		return c
	}
	trainer, c := train.New(build()), build()
	report := trainer.Run(8)
	for step, got := range trainer.History().Current().Losses {
		c.Optimizer.ZeroGrad()
		loss := c.Loss(c.Data.NextLabeled()).Add(c.Loss(c.Data.NextLabeled())).Scale(0.5)
		loss.Backward()
		norm, head := ops.ClipGradNorm(nn.Params(c.Model), 1).Item(), c.Model.(nn.Sequential)[0].(*nn.Linear).Weight
		before := head.Detach().Clone()
		c.Optimizer.SetRate(0.02 * c.Schedule(step))
		c.Optimizer.Step()
		expect.Near(t, "the loss", got, loss.Item(), 1e-4)
		if step == 7 {
			expect.Near(t, "the gradient norm", report.GradNorm, norm, 1e-4)
			expect.Near(t, "the rate", report.Rate, c.Optimizer.Rate(), 1e-12)
			expect.Near(t, "the update ratio", report.Layers[0].UpdateRatio, head.Sub(before).Norm().Item()/before.Norm().Item(), 1e-3)
		}
	}
}

func TestPhases(t *testing.T) {
	trainer := train.New(config(t))
	var seen []string
	for range 7 {
		r := trainer.Advance()
		seen = append(seen, fmt.Sprint(r.Step, " ", r.Phase, " ", r.Inputs.Dim(0), r.Loss > 0, len(r.Layers)))
	}
	expect.Equal(t, "the phases", strings.Join(seen, ", "), "1 batch 8 false 0, 1 forward 8 true 0, 1 backward 8 true 3, "+
		"1 forward 8 true 0, 1 backward 8 true 3, 1 update 8 true 3, 2 batch 8 false 0")
}

func TestAConditionStopsBeforeTheUpdate(t *testing.T) {
	for poison, condition := range map[float64]train.Condition{math.NaN(): train.NaN(), 1000: train.Spike(20)} {
		c, targets := config(t), ops.Rand(120, 1)
		targets.Set(poison, 101, 0)
		c.Data = dataset.NewLoader(dataset.FromTensors(ops.Randn(120, 3), targets), 4, dataset.InOrder())
		trainer := train.New(c)
		trainer.StopOn(condition)
		trainer.Run(12)
		before := trainer.Validate()
		for _, report := range []train.Report{trainer.Run(5), trainer.Step()} {
			expect.Equal(t, "the stop", []any{report.Step, report.Stopped, report.Labels.At(5, 0)}, fmt.Sprint([]any{13, condition.Reason, poison}))
			expect.Near(t, "the validation loss after it", trainer.Validate(), before, 0)
		}
		if stops := trainer.History().Current().Stops; len(stops) != 1 || stops[0].Step != 13 || stops[0].Loss < poison {
			t.Errorf("the history's stops are %v", stops)
		}
		trainer.Skip()
		expect.Equal(t, "the run after Skip", []any{trainer.Run(2).Stopped, trainer.Steps()}, "[ 14]")
	}
}

// keeper keeps its output, which is a buffer when made without gradients.
type keeper struct {
	*nn.Linear
	last *ops.Tensor
}

func (k *keeper) loss(x, _ *ops.Tensor) *ops.Tensor {
	k.last = k.Forward(x)
	return k.last.Square().Mean()
}

func TestRewindIgnoresWhatALayerKeeps(t *testing.T) {
	c, k := config(t), &keeper{Linear: nn.NewLinear(3, 1)}
	c.Model, c.Loss, c.Optimizer = k, k.loss, nil
	trainer := train.New(c)
	without, want := trainer.Snapshot(), trainer.Validate()
	for _, snapshot := range []*train.Snapshot{trainer.Snapshot(), without} {
		for _, steps := range []int{1, 5} {
			trainer.Run(steps)
			trainer.Rewind(snapshot)
			expect.Near(t, "the validation loss", trainer.Validate(), want, 0)
		}
	}
}

// tracker has a running mean that it replaces at each call, and keeps its input twice.
type tracker struct {
	*nn.Linear
	mean, input *ops.Tensor
	seen        map[string]*ops.Tensor
}

func trackerRun(t *testing.T) (*tracker, *train.Trainer) {
	c, k := config(t), &tracker{Linear: nn.NewLinear(3, 1), mean: ops.Zeros(1), seen: map[string]*ops.Tensor{}}
	c.Model, c.Loss, c.Optimizer = k, k.loss, nil
	c.Validation, c.Accumulate = nil, 1
	return k, train.New(c)
}

func (k *tracker) loss(x, _ *ops.Tensor) *ops.Tensor {
	k.input, k.seen["input"], k.mean = x, x, k.mean.Add(x.Mean())
	return k.Forward(x.Sub(k.mean)).Square().Mean()
}

func TestRestoringLeavesKeptInputsAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.safetensors")
	k, trainer := trackerRun(t)
	trainer.Run(3)
	expect.OK(t, trainer.Save(path))
	snapshot, want, mine := trainer.Snapshot(), trainer.Run(2).Loss, ops.Ones(4, 3)
	k.loss(mine, nil)
	trainer.Rewind(snapshot)
	expect.Near(t, "the caller's input", mine.Mean().Item(), 1, 0)
	expect.Near(t, "the loss after Rewind", trainer.Run(2).Loss, want, 0)

	_, fresh := trackerRun(t)
	expect.OK(t, fresh.Load(path))
	expect.Near(t, "the loss after Load", fresh.Run(2).Loss, want, 0)
	expect.Equal(t, "the history after Load", fresh.History().Current().Losses, fmt.Sprint(trainer.History().Branches[0].Losses))
}

func TestALayerPutInLater(t *testing.T) {
	c := config(t)
	trainer, head := train.New(c), nn.NewLinear(8, 1)
	c.Model.(nn.Sequential)[4] = head
	expect.Panic(t, "4.weight is newer than the trainer", func() { trainer.Run(1) })
	c.Optimizer.(*optim.AdamW).AddGroup(nn.Params(head))
	snapshot, want := trainer.Snapshot(), trainer.Run(3).Loss
	trainer.Rewind(snapshot)
	expect.Near(t, "the loss after Rewind", trainer.Run(3).Loss, want, 0)
}

func TestARunWithALaterLayerLoadsItsOwnCheckpoint(t *testing.T) {
	c, path := config(t), filepath.Join(t.TempDir(), "run.safetensors")
	trainer := train.New(c)
	c.Optimizer.(*optim.AdamW).AddGroup(nn.Params(nn.LoRA(c.Model, 2)))
	trainer.Run(2)
	expect.OK(t, trainer.Save(path))
	want := trainer.Run(3).Loss
	expect.OK(t, trainer.Load(path))
	expect.Near(t, "the loss after Load", trainer.Run(3).Loss, want, 0)
}

func TestAStepIsTakenBackFromALaterBatchNorm(t *testing.T) {
	c, norm := config(t), nn.NewBatchNorm(8, nn.Affine(false))
	trainer := train.New(c)
	c.Model.(nn.Sequential)[2] = norm
	trainer.StopOn(train.Condition{Reason: "it is the second step", Met: func(c train.Check) bool { return c.Step == 1 }})
	trainer.Run(3)
	expect.Equal(t, "the batches of one step", norm.NumBatchesTracked.Item(), "2")
}

func TestAParameterThatOnlyTheOptimizerHasGetsAWarning(t *testing.T) {
	c, scale := config(t), ops.Ones(1).RequireGrad()
	trainer := train.New(c)
	c.Optimizer.(*optim.AdamW).AddGroup([]*ops.Tensor{scale})
	expect.Equal(t, "the warning while the loss does not use it", stderrOf(func() { trainer.Run(1) }), "")
	trainer.SetLoss(func(x, y *ops.Tensor) *ops.Tensor { return c.Loss(x, y).Mul(scale) })
	if said := stderrOf(func() { trainer.Run(2) }); strings.Count(said, "snapshots and checkpoints lack them") != 1 {
		t.Errorf("it said %q", said)
	}
}

func TestAWeightTiedThroughATransposeCanBeFrozen(t *testing.T) {
	encoder, decoder, x := nn.NewLinear(4, 3), nn.NewLinear(3, 4), ops.Randn(5, 4)
	decoder.Weight = encoder.Weight.T()
	net := nn.Sequential{encoder, decoder}
	trainer := train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor { return ops.MSE(net.Forward(x), x) }})
	nn.Freeze(encoder)
	snapshot := trainer.Snapshot()
	trainer.Run(2)
	trainer.Rewind(snapshot)
	nn.Unfreeze(encoder)
	trainer.Run(2)
	expect.Close(t, "the decoder's weight", decoder.Weight, encoder.Weight.T(), 0)
}

func TestNoStepRunsWhileTheModelIsBorrowed(t *testing.T) {
	trainer := train.New(config(t))
	defer turn.Take()()
	trainer.EMA().Use(func() { expect.Panic(t, "inside EMA.Use", func() { trainer.Run(1) }) })
	trainer.Start(1 << 30)
	nap := func() { turn.Yield(func() { time.Sleep(10 * time.Millisecond) }) }
	trainer.EMA().Use(nap)
	nn.Profile(nil, nap)
	ops.Capture(func() *ops.Tensor { nap(); return nil }).Run()
	expect.Equal(t, "the steps meanwhile", trainer.Steps(), "0")
	for trainer.Steps() == 0 {
		nap()
	}
	trainer.Stop()
	trainer.Wait()
}

func TestStopAll(t *testing.T) {
	trainer := train.New(config(t))
	trainer.Start(1 << 30)
	train.StopAll()
	expect.Equal(t, "the reason", trainer.Wait().Stopped, "Stop was called")
}

func TestObservers(t *testing.T) {
	trainer := train.New(config(t))
	var seen []string
	remove := trainer.OnStep(func(p train.Progress) { seen = append(seen, fmt.Sprint(p.Step, "/", p.Target, " ", p.Done)) })
	trainer.Every(3, func(train.Progress) { trainer.Stop() })
	report := trainer.Run(10)
	remove()
	trainer.Run(2)
	expect.Equal(t, "the calls", strings.Join(seen, ", "), "1/10 false, 2/10 false, 3/10 false, 3/10 true")
	b := trainer.History().Current()
	expect.Equal(t, "the report", []any{report.Step, report.Stopped, report.Loss}, fmt.Sprint([]any{3, "Stop was called", b.Losses[2]}))
	expect.Equal(t, "the validations", b.Validation, fmt.Sprint([]train.Point{{Step: 5, Loss: trainer.Validate()}}))
}

func TestCellsTakeTurnsWithTheBackground(t *testing.T) {
	want, trainer := unbroken(t), train.New(config(t))
	cell := func(f func()) {
		defer turn.Take()()
		f()
	}
	cell(func() {
		trainer.Start(1 << 30)
		trainer.Every(12, func(train.Progress) { trainer.Stop() })
		expect.Panic(t, "already running", func() { trainer.Run(1) })
		ops.SetPrecision(ops.BF16)
	})
	for running := true; running; {
		cell(func() {
			steps := trainer.Steps()
			ops.Seed(steps)
			trainer.Validate()
			expect.Equal(t, "what a cell sees", []any{trainer.Steps(), ops.CurrentModes().Precision}, fmt.Sprint([]any{steps, ops.BF16}))
			running = trainer.Running()
		})
	}
	cell(func() {
		ops.SetPrecision(ops.FP32)
		expect.Equal(t, "the reason", trainer.Wait().Stopped, "Stop was called")
		expect.Equal(t, "the run", outcome(trainer), want)
	})
}

func TestAnErrorInTheBackgroundEndsOnlyTheRun(t *testing.T) {
	trainer, ended := train.New(config(t)), make(chan string)
	remove := trainer.OnStep(func(p train.Progress) {
		if p.Done {
			ended <- p.Stopped
		} else {
			trainer.Wait()
		}
	})
	trainer.Start(5)
	expect.Error(t, fmt.Errorf("%s", <-ended), "cannot wait for a run from inside it")
	trainer.Wait()
	remove()
	expect.Equal(t, "the next run", trainer.Run(2).Step, "3")
}

func TestMemoryIsFlat(t *testing.T) {
	trainer := train.New(config(t))
	var inUse []int64
	for range 3 {
		trainer.Run(50)
		inUse = append(inUse, ops.MemoryInUse())
	}
	if slices.Max(inUse) > inUse[0] {
		t.Errorf("the memory in use grows: %v", inUse)
	}
}

func TestMisuse(t *testing.T) {
	with := func(change func(*train.Config)) func() {
		c := config(t)
		change(&c)
		return func() { train.New(c).Run(2) }
	}
	for want, f := range map[string]func(){
		"needs a Loss":        with(func(c *train.Config) { c.Loss = nil }),
		"is not in the Model": with(func(c *train.Config) { c.Model = nn.NewLinear(1, 1) }),
		"take its Mean":       with(func(c *train.Config) { c.Loss = func(x, _ *ops.Tensor) *ops.Tensor { return x } }),
		"make the trainer again": with(func(c *train.Config) {
			c.Loss = func(x, _ *ops.Tensor) *ops.Tensor { return nn.NewLinear(3, 1).Forward(x).Mean() }
		}),
		"a learning rate": with(func(c *train.Config) { c.Schedule = func(int) float64 { return -1 } }),
	} {
		expect.Panic(t, want, f)
	}
}

func TestReportsOneStepOfLayersThatTheOptimizerLacks(t *testing.T) {
	expect.Precision(t, ops.FP32)
	body, head := ops.Ones(1).RequireGrad(), ops.Ones(1).RequireGrad()
	trainer := train.New(train.Config{
		Model: []*ops.Tensor{body, head}, Optimizer: optim.NewSGD([]*ops.Tensor{head}, 0.1),
		Loss: func(_, _ *ops.Tensor) *ops.Tensor { return body.Scale(3).Add(head) },
	})
	expect.Equal(t, "the body's gradient norm", trainer.Run(5).Layers[0].GradNorm, "3")
}
