package train_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/train"
)

func stderrOf(f func()) string {
	var said strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&said)
	f()
	return said.String()
}

func TestTrainersInGoroutinesGetTheLossesThatTheyGetAlone(t *testing.T) {
	for _, oneLoader := range []bool{false, true} {
		build := func() (trainers []*train.Trainer) {
			data := config(t).Data
			for i := range 3 {
				c := config(t)
				if ops.Seed(i); oneLoader {
					c.Data = data
				}
				trainers = append(trainers, train.New(c))
			}
			return trainers
		}
		together := build()
		var all sync.WaitGroup
		for _, trainer := range together {
			all.Go(func() { trainer.Run(60) })
		}
		all.Wait()
		for i, trainer := range together {
			alone := build()[i]
			alone.Run(60)
			expect.Equal(t, "the run", outcome(trainer), outcome(alone))
		}
	}
}

func TestGoroutinesBesideATrainerDisturbNothing(t *testing.T) {
	alone := train.New(config(t))
	alone.Run(30)
	for _, drive := range []func(*train.Trainer){
		func(trainer *train.Trainer) { trainer.Run(30) },
		func(trainer *train.Trainer) { trainer.Start(30); trainer.Wait() },
	} {
		c := config(t)
		trainer, net, path := train.New(c), c.Model.(nn.Sequential), filepath.Join(t.TempDir(), "run.safetensors")
		var all sync.WaitGroup
		for _, look := range []func(){
			func() { ops.NoGrad(func() { ops.Eval(func() { ops.Seed(3); net[2].Forward(ops.Randn(5, 8)) }) }) },
			func() { trainer.EMA().Use(func() { net.Forward(ops.Randn(5, 3)) }) },
			func() { _ = trainer.History().String() },
			func() { trainer.Snapshot(); trainer.Validate(); _ = trainer.Save(path) },
		} {
			all.Go(func() {
				for trainer.Steps() < 30 {
					look()
				}
			})
		}
		drive(trainer)
		all.Wait()
		expect.Equal(t, "the run", outcome(trainer), outcome(alone))
		if m := ops.CurrentModes(); m.NoGrad || m.Eval {
			t.Errorf("the modes are left at %+v", m)
		}
	}
}

func TestATrainerLeavesOtherModelsAlone(t *testing.T) {
	body, head := nn.NewLinear(2, 2), nn.NewLinear(2, 1)
	model := nn.Sequential{body, head}
	trainer := train.New(train.Config{Model: model, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		return head.Forward(body.Forward(ops.Ones(1, 2))).Sum()
	}})
	trainer.Every(2, func(train.Progress) { body, head = nn.NewLinear(2, 2), nn.NewLinear(2, 1) })
	expect.Panic(t, "make the trainer again", func() { trainer.Run(9) })
	expect.Equal(t, "the steps, and the new model's gradient", []any{trainer.Steps(), head.Weight.HasGrad()}, "[2 false]")

	body = model[0].(*nn.Linear)
	if said := stderrOf(func() { trainer.Step() }); !strings.Contains(said, "does not depend on 1.weight, but on 2 parameters outside") || head.Weight.HasGrad() {
		t.Errorf("with a new head it said %q, and gave that the gradient %v", said, head.Weight.Grad())
	}
	nn.Freeze([]any{model, head})
	expect.Panic(t, "all are frozen", func() { trainer.Step() })
}

func TestStopBecause(t *testing.T) {
	trainer := train.New(config(t))
	trainer.Start(1 << 30)
	trainer.StopBecause("it is late")
	expect.Equal(t, "the reason", trainer.Wait().Stopped, "it is late")
	if text := trainer.String(); !strings.HasSuffix(text, "; stopped because it is late") {
		t.Errorf("the trainer is %q", text)
	}
}

func TestAnOutdatedTrainerSaysSo(t *testing.T) {
	trainer := train.New(config(t))
	trainer.Outdate("old")
	expect.Equal(t, "the warnings", stderrOf(func() {
		trainer.Step()
		trainer.Step()
		trainer.Run(1)
		trainer.Step()
		trainer.Outdate("")
		trainer.Run(1)
	}), "old\nold\nold\n")
}

func TestRewindAndLoadRefuse(t *testing.T) {
	c, path := config(t), filepath.Join(t.TempDir(), "run.safetensors")
	trainer := train.New(c)
	snapshot := trainer.Snapshot()
	expect.OK(t, trainer.Save(path))
	expect.Panic(t, "of another trainer", func() { train.New(c).Rewind(snapshot) })
	refusals := func(want string) {
		expect.Panic(t, want, func() { trainer.Rewind(snapshot) })
		expect.Error(t, trainer.Load(path), want)
	}
	trainer.EMA().Use(func() { refusals("EMA.Use") })
	remove := trainer.Every(1, func(train.Progress) { refusals("a run is under way") })
	trainer.Run(1)
	remove()
	trainer.Start(1 << 30)
	refusals("a run is under way")
	trainer.Stop()
	trainer.Rewind(snapshot)
	expect.Equal(t, "the step", trainer.Steps(), "0")
}

func TestCallbacksGetTheLossOfTheirStep(t *testing.T) {
	trainer := train.New(config(t))
	var seen, third []float64
	trainer.Every(3, func(p train.Progress) { third = append(third, p.Loss, p.Rate) })
	trainer.Run(10)
	trainer.OnStep(func(p train.Progress) { seen = append(seen, p.Loss) })
	trainer.Run(20)
	b := trainer.History().Current()
	expect.Equal(t, "the losses", seen, fmt.Sprint(append(slices.Clone(b.Losses[10:]), b.Losses[29])))
	expect.Equal(t, "those of steps 3 and 6", third[:4], fmt.Sprint([]float64{b.Losses[2], b.Rates[2], b.Losses[5], b.Rates[5]}))
}

func TestABranchIsNamedByTheRateThatItUsed(t *testing.T) {
	c := config(t)
	c.Schedule = nil
	trainer := train.New(c)
	var names []string
	for _, steps := range []int{1, 1, 9} {
		trainer.Run(steps)
		trainer.Optimizer().SetRate(0.001)
		names = append(names, trainer.History().Current().Name)
	}
	expect.Equal(t, "the names", strings.Join(names, "; "), "run 1, rate 0.02; run 1, rates 0.001 to 0.02; run 1, mostly rate 0.001")
}

func TestSetDataGoesOnFromTheSameExample(t *testing.T) {
	c, set := config(t), dataset.FromTensors(ops.Linspace(0, 99, 100).Reshape(100, 1).Expand(100, 3), ops.Zeros(100, 1))
	c.Data = dataset.NewLoader(set, 4, dataset.InOrder())
	trainer := train.New(c)
	trainer.Run(2)
	trainer.Advance()
	trainer.SetData(dataset.NewLoader(set, 3, dataset.InOrder()), nil)
	expect.Equal(t, "the batches", trainer.Step().Inputs.Select(1, 0).Ints(), "[16 17 18 19 20 21]")
}

func TestValidationWithOtherClassNumbersIsRefused(t *testing.T) {
	c, full, lacking := config(t), photos(t), photos(t)
	expect.OK(t, os.Remove(lacking+"/bee"))
	for dir, loader := range map[string]**dataset.Loader{full: &c.Data, lacking: &c.Validation} {
		set, err := dataset.ImageFolder(dir, 1)
		expect.OK(t, err)
		*loader = dataset.NewLoader(set, 1)
	}
	expect.Panic(t, `label 1 is "bee" in the Data, but "cow"`, func() { train.New(c) })
}
