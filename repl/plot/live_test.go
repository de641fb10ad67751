package plot

import (
	"runtime"
	"slices"
	"strconv"
	"testing"
	"weak"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/nn"
	"kiln/ops/train"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/screen/screentest"
	"kiln/repl/wire"
)

func newTrainer() *train.Trainer {
	ops.Seed(1)
	model := nn.NewSequential(nn.NewFlatten(), nn.NewDropout(0.1), nn.NewLinear(1024, 10))
	data, held := dataset.FashionMNIST().Split(0.01)
	return train.New(train.Config{
		Model: model, Data: dataset.NewLoader(data, 32), Validation: dataset.NewLoader(held, 32), ValidateEvery: 10,
		Loss: func(x, labels *ops.Tensor) *ops.Tensor { return ops.CrossEntropy(model.Forward(x), labels) },
	})
}

// onScreen returns the latest text of each display, in the order in which they appeared.
func onScreen(front *screentest.Front) (texts []string) {
	var ids []string
	for _, d := range screentest.Sent[wire.Display](front) {
		if !d.Update {
			ids, texts = append(ids, d.ID), append(texts, "")
		}
		texts[slices.Index(ids, d.ID)] = string(d.Data[wire.Text])
	}
	return texts
}

func TestLiveFollowsTrainingWithoutChangingIt(t *testing.T) {
	front := screentest.Install(t, wire.Jupyter)
	plain, watched := newTrainer(), newTrainer()
	var samples []float64
	Live(watched).Samples(func() *ops.Tensor {
		images := ops.Randn(2, 1, 4, 4)
		samples = append(samples, images.Sum().Item())
		return images
	}, 20)
	plain.Run(30)
	watched.Run(30)
	expectFloats(t, watched.History().Current().Losses, plain.History().Current().Losses...)
	expectFloats(t, samples, samples[0], samples[0]) // at step 20 and at the end, of the same noise
	expectParts(t, onScreen(front), "30/30", "run 1, rate 0.001: 30 points", "validation: 3 points", "samples at step 30")

	snapshot := watched.Snapshot()
	watched.Run(10)
	Live(watched)
	watched.Rewind(snapshot)
	watched.Optimizer().SetRate(0.01)
	watched.Start(5)
	watched.Wait()
	shown := onScreen(front)
	expectParts(t, shown[:3], "40/40", "samples at step 40")
	expectParts(t, shown[3:], "35/35", "run 1, rate 0.001: 40 points", "run 2, rate 0.01: 5 points")
	expectFloats(t, History(watched).chart.Panels[0].Series[2].X, 31, 32, 33, 34, 35)
}

func TestLiveJoinsARunUnderWayAndSaysWhyItStopped(t *testing.T) {
	front, trainer := screentest.Install(t, wire.PlainText), newTrainer()
	var joined train.Progress
	trainer.Every(40, func(p train.Progress) {
		joined = p
		Live(trainer)
	})
	trainer.Every(41, func(train.Progress) { trainer.Record("score", 3) })
	trainer.Every(42, func(train.Progress) { trainer.StopBecause("it is enough") })
	trainer.Run(84)
	expectParts(t, onScreen(front), "▕██████████          ▏ 42/84", "because it is enough", "score")
	if joined.Pace > joined.Elapsed || joined.Remaining != 44*joined.Pace {
		t.Errorf("after 40 steps the progress is %+v", joined)
	}
}

func TestLiveKeepsNoTrainerAlive(t *testing.T) {
	screentest.Install(t, wire.PlainText)
	trainer := newTrainer()
	Live(trainer)
	trainer.Run(3)
	screen.Flush()
	left := weak.Make(trainer)
	if runtime.GC(); left.Value() != nil {
		t.Error("the trainer is still reachable")
	}
}

func TestReportsShowEachPhase(t *testing.T) {
	trainer := newTrainer()
	for _, parts := range [][]string{{"step 1", "<img", "[32 1 32 32]"}, {"loss"}, {"gradient norm", "<table"}, {"update / weight", "rate"}} {
		expectParts(t, string(drawn(trainer.Advance(), wire.Jupyter).Data[render.HTMLType]), parts...)
	}
	trainer.StopOn(train.Condition{Reason: "a < b", Met: func(train.Check) bool { return true }})
	expectParts(t, string(drawn(trainer.Run(5), wire.Jupyter).Data[render.HTMLType]), "stopped because a &lt; b", "<img")
}

func BenchmarkStep(b *testing.B) {
	for name, watch := range map[string]func(*train.Trainer){"plain": func(*train.Trainer) {}, "live": func(t *train.Trainer) { Live(t) }} {
		b.Run(name, func(b *testing.B) {
			screentest.Install(b, wire.Jupyter)
			trainer := newTrainer()
			watch(trainer)
			trainer.Run(b.N)
		})
	}
}

// BenchmarkStepByHand should give the same time for both lengths of history.
func BenchmarkStepByHand(b *testing.B) {
	for _, steps := range []int{100, 300_000} {
		screentest.Install(b, wire.Jupyter)
		w := ops.Ones(1).RequireGrad()
		trainer := train.New(train.Config{Model: []*ops.Tensor{w}, Loss: func(_, _ *ops.Tensor) *ops.Tensor { return w.Square() }})
		trainer.Run(steps)
		Live(trainer)
		b.Run(strconv.Itoa(steps), func(b *testing.B) {
			for b.Loop() {
				trainer.Step()
			}
		})
	}
}
