package dist_test

import (
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/internal/ranks"
	"kiln/internal/turn"
	"kiln/kernels"
	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/dist"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
	"kiln/ops/train"
)

// config has no random draws or batch statistics, and batches that neither 2 nor 3 ranks can share evenly.
func config(muon bool) train.Config {
	ops.Seed(1)
	net := nn.Sequential{nn.NewConv2D(2, 3, 3), nn.NewTanh(), nn.NewFlatten(), nn.NewLinear(48, 8), nn.NewTanh(), nn.NewLinear(8, 1)}
	x := ops.Randn(60, 2, 4, 4)
	data, held := dataset.FromTensors(x, x.Mean(1, 2, 3).Unsqueeze(1)).Split(0.15)
	c := train.Config{
		Model: net, Data: dataset.NewLoader(data, 7), Validation: dataset.NewLoader(held, 4), ValidateEvery: 4,
		Loss: func(x, y *ops.Tensor) *ops.Tensor {
			train.Metric("target", y)
			return ops.MSE(net.Forward(x), y)
		},
		Optimizer: optim.NewAdamW(nn.Params(net), 0.01), Schedule: optim.Cosine(2, 20, 0.1), Accumulate: 2, ClipNorm: 0.3, EMA: 0.9,
	}
	if muon {
		c.Optimizer, c.Accumulate = optim.NewMuon(nn.Params(net), 0.01), 1
	}
	return c
}

const steps = 12

// outcome is the losses, metrics and validations of a trainer's last steps.
func outcome(trainer *train.Trainer) *ops.Tensor {
	var values []float32
	b := trainer.HistorySince(steps - 5)
	for i, loss := range b.Losses {
		values = append(values, float32(loss), float32(b.Metrics["target"][i].Value))
	}
	for i, p := range b.Validation {
		values = append(values, float32(p.Loss), float32(b.ValidationMetrics["target"][i].Value))
	}
	return ops.New(values, len(values))
}

// alone has the outcome of one process, with Muon or without.
var alone map[bool]*ops.Tensor

func runAlone() map[bool]*ops.Tensor {
	outcomes := map[bool]*ops.Tensor{}
	for _, muon := range []bool{false, true} {
		trainer := train.New(config(muon))
		trainer.Run(steps)
		outcomes[muon] = outcome(trainer)
	}
	return outcomes
}

func requireAsAlone(t *testing.T, what string, trainer *train.Trainer) {
	t.Helper()
	_, muon := trainer.Optimizer().(*optim.Muon)
	expect.Close(t, what, outcome(trainer), alone[muon], 2e-4)
	requireSame(t, what, append(nn.Params(trainer.Model()), trainer.EMA().Averages()[0], outcome(trainer))...)
}

func TestEveryWayToDriveGivesTheLossesOfOneProcess(t *testing.T) {
	path := sharedPath(t)
	ways := map[string]func(*train.Trainer){
		"in a run": func(trainer *train.Trainer) { trainer.Run(steps) },
		"by phase": func(trainer *train.Trainer) {
			for trainer.Steps() < steps {
				requireSame(t, "the report", ops.Scalar(trainer.Advance().Loss))
			}
		},
		"rewound and resumed": func(trainer *train.Trainer) {
			trainer.Run(3)
			snapshot := trainer.Snapshot()
			trainer.Run(2)
			trainer.Rewind(snapshot)
			trainer.Run(2)
			expect.OK(t, trainer.Save(path))
			trainer.Run(2)
			expect.OK(t, trainer.Load(path))
			trainer.Run(steps - 5)
		},
		"in the background, between cells": func(trainer *train.Trainer) {
			inTurn := func(f func()) {
				defer turn.Take()()
				expect.Equal(t, "the cell's error", cell(f), "")
			}
			inTurn(func() { trainer.Start(steps) })
			for i := range 5 {
				time.Sleep(time.Duration(i*dist.Rank()) * time.Millisecond)
				inTurn(func() { requireSame(t, "the step that a cell sees", ops.Scalar(float64(trainer.Steps()))) })
			}
			inTurn(func() { trainer.Wait() })
		},
	}
	for _, name := range slices.Sorted(maps.Keys(ways)) {
		for variant := range 3 {
			c := config(variant == 2)
			c.ShardOptimizer = variant > 0
			trainer := train.New(c)
			ways[name](trainer)
			requireAsAlone(t, fmt.Sprint("the run ", name, ", variant ", variant), trainer)
		}
	}
}

func TestSaveWaitsForTheFileOnAllRanksOrRunsOnOne(t *testing.T) {
	trainer, path := train.New(config(false)), sharedPath(t)
	trainer.Run(1)
	if dist.Rank() == 0 {
		time.Sleep(50 * time.Millisecond)
	}
	expect.OK(t, trainer.Save(path))
	expect.OK(t, nn.Load(path, trainer.Model()))
	expect.Error(t, trainer.Save(path+"/below a file"), "not a directory")
	if dist.Rank() == 0 {
		expect.OK(t, trainer.Save(path))
	}
	trainer.Run(steps - 1)
	requireAsAlone(t, "the run", trainer)
}

func TestRanksWithOtherDataAreToldOnce(t *testing.T) {
	var said strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&said)
	train.New(config(false)).Run(1)
	c := config(false)
	ops.Seed(dist.Rank())
	c.Data = dataset.NewLoader(dataset.FromTensors(ops.Randn(9, 2, 4, 4), ops.Zeros(9, 1)), 7)
	trainer := train.New(c)
	trainer.Run(1)
	trainer.Run(1)
	if dist.Rank() == 0 {
		expect.Equal(t, "the number of warnings", strings.Count(said.String(), "has other data than rank 0"), fmt.Sprint(min(dist.Size()-1, 1)))
	}
}

// A sumCounter counts the all-reduces that are started.
type sumCounter struct {
	kernels.Communicator
	sums int
}

func (c *sumCounter) Start(collective kernels.Collective) error {
	if collective.Kind == kernels.AllSum {
		c.sums++
	}
	return c.Communicator.Start(collective)
}

func TestBucketsLeaveDuringTheLastBackwardPassOfAStep(t *testing.T) {
	counter, want := &sumCounter{}, "[0 0 0] 0"
	if g := ranks.Joined(); g != nil {
		counter.Communicator, g.Communicator, want = g.Communicator, counter, "[0 0 1] 2"
		defer func() { g.Communicator = counter.Communicator }()
	}
	var sentBeforeTheFirstLayer []int
	model := []*ops.Tensor{ops.Ones(1).RequireGrad(), ops.Ones(7 << 20).RequireGrad()} // a bucket for each
	trainer := train.New(train.Config{Model: model, Optimizer: optim.NewSGD(model, 1), Accumulate: 3, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		hidden := model[0].Scale(2)
		hidden.OnGrad(func(*ops.Tensor) {
			ops.Synchronize()
			sentBeforeTheFirstLayer = append(sentBeforeTheFirstLayer, counter.sums)
		})
		return model[1].Mul(hidden).Mean()
	}})
	trainer.Step()
	expect.Equal(t, "the buckets sent in each pass, and in all", fmt.Sprint(sentBeforeTheFirstLayer, counter.sums), want)
}

func TestShardsHoldTheStateOnce(t *testing.T) {
	c := config(false)
	c.ShardOptimizer = true
	trainer := train.New(c)
	holders := func() *ops.Tensor {
		var held []float32
		for _, p := range nn.Params(c.Model) {
			held = append(held, float32(min(len(c.Optimizer.State(p)), 1)))
		}
		return dist.AllReduce(ops.New(held, len(held)))
	}
	trainer.Run(2)
	expect.Close(t, "the ranks that hold each state", holders(), ops.Ones(6), 0)
	optim.GatherAll()
	expect.Close(t, "those once it is gathered", holders(), ops.Full(float64(dist.Size()), 6), 0)
	requireSame(t, "the state", c.Optimizer.State(nn.Params(c.Model)[0])["exp_avg"])
}

func TestRanksDrawDifferentNoiseAndKeepTheSameWeights(t *testing.T) {
	var noise *ops.Tensor
	build := func() *train.Trainer {
		ops.Seed(dist.Rank()) // so that the models start apart
		net := nn.Sequential{nn.NewLinear(3, 4), nn.NewBatchNorm(4), nn.NewLinear(4, 1)}
		return train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
			noise = ops.Randn(4+dist.Rank(), 3)
			return net.Forward(noise).Square().Mean()
		}})
	}
	trainer, resumed, path := build(), build(), sharedPath(t)
	trainer.Run(3)
	if drawn := dist.AllGather(noise.Select(0, 0).Select(0, 0)).Floats(); len(slices.Compact(drawn)) != dist.Size() {
		t.Errorf("the ranks drew %v", drawn)
	}
	expect.OK(t, trainer.Save(path))
	expect.OK(t, resumed.Load(path))
	expect.Near(t, "the resumed loss", resumed.Run(3).Loss, trainer.Run(3).Loss, 1e-5)
	if last() {
		nn.Params(trainer.Model())[0].Detach().Fill(1)
		trainer.Optimizer().SetRate(0.5)
	}
	trainer.Run(2)
	state := nn.State(trainer.Model())
	for _, name := range slices.Sorted(maps.Keys(state)) {
		requireSame(t, name, state[name])
	}
}

// langevin is an optimizer that adds noise, of which each rank has its own.
type langevin struct{ optim.Optimizer }

func (o langevin) Step() {
	o.Optimizer.Step()
	for _, p := range o.Params() {
		p.Detach().AddInPlace(ops.Randn(p.Shape()...).Scale(0.01))
	}
}

func TestAnUpdateThatDiffersBetweenRanksLeavesTheWeightsTheSame(t *testing.T) {
	c := config(false)
	c.Optimizer = langevin{c.Optimizer}
	train.New(c).Run(3)
	requireSame(t, "the weights", nn.Params(c.Model)...)
}

func TestWeightsChangedOnOneRankDuringARunComeTogetherAgain(t *testing.T) {
	weight := ops.Ones(2).RequireGrad()
	trainer := train.New(train.Config{Model: []*ops.Tensor{weight}, Loss: func(_, _ *ops.Tensor) *ops.Tensor { return weight.Square().Sum() }})
	trainer.Every(90, func(train.Progress) {
		if last() {
			weight.Detach().Fill(5)
		}
	})
	trainer.Run(101)
	requireSame(t, "the weights", weight)
}

func TestOneRankStopsThemAll(t *testing.T) {
	trainer := train.New(config(false))
	trainer.StopOn(train.Condition{Reason: "the last rank says so", Met: func(c train.Check) bool { return last() && c.Step == 5 }})
	remove := trainer.Every(3, func(train.Progress) {
		if last() {
			trainer.StopBecause("it is late")
		}
	})
	expect.Equal(t, "the first stop", []any{trainer.Run(steps).Stopped, trainer.Steps()}, "[it is late 3]")
	remove()
	expect.Equal(t, "the second", []any{trainer.Run(steps).Stopped, trainer.Steps()}, "[the last rank says so 5]")
	trainer.StopOn()
	trainer.Run(steps - 5)
	requireAsAlone(t, "the run", trainer)
}

func TestAFailureOnOneRankTakesTheStepBackOnAll(t *testing.T) {
	failures := map[string]func(loss *ops.Tensor){
		"in the forward pass":  func(*ops.Tensor) { panic("in the forward pass") },
		"in the backward pass": func(loss *ops.Tensor) { loss.OnGrad(func(*ops.Tensor) { panic("in the backward pass") }) },
		"out of memory":        func(loss *ops.Tensor) { loss.OnGrad(func(*ops.Tensor) { ops.Rand(1 << 36).CumSum(0).Sum().Item() }) },
	}
	for _, cause := range slices.Sorted(maps.Keys(failures)) {
		for _, drive := range []func(*train.Trainer){
			func(trainer *train.Trainer) { trainer.Run(steps) },
			func(trainer *train.Trainer) {
				for range steps {
					trainer.Step()
				}
			},
			func(trainer *train.Trainer) { trainer.Start(steps); trainer.Wait() },
		} {
			c, calls := config(false), 0
			lossOf := c.Loss
			c.Loss = func(x, y *ops.Tensor) *ops.Tensor {
				loss := lossOf(x, y)
				if calls++; last() && calls == 6 {
					failures[cause](loss)
				}
				return loss
			}
			trainer := train.New(c)
			failure := cell(func() {
				defer turn.Take()()
				drive(trainer)
			})
			if !strings.Contains(failure, cause) || !last() && !strings.Contains(failure, fmt.Sprint("rank ", dist.Size()-1)) || trainer.Steps() != 2 {
				t.Errorf("after %d steps rank %d has the error %q, want one with %q", trainer.Steps(), dist.Rank(), failure, cause)
			}
			trainer.Run(steps - 2)
			requireAsAlone(t, "the run after a failure "+cause, trainer)
		}
	}
}

// A GPU reports a bad index late, and holds back updates until then.
func TestABadIndexOnOneRankLeavesTheWeightsTheSame(t *testing.T) {
	ops.Seed(1)
	table, calls := nn.NewEmbedding(4, 2), 0
	trainer := train.New(train.Config{Model: table, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		index := dist.Rank()
		if calls++; last() && calls == 6 {
			index = 9
		}
		return table.Forward(ops.NewInts([]int{index}, 1)).Square().Sum()
	}})
	expect.Error(t, fmt.Errorf("%s", cell(func() { trainer.Run(10) })), "index 9 is out of range")
	requireSame(t, "the weights", table.Weight)
	before := table.Weight.Floats()
	trainer.Run(3)
	if requireSame(t, "the weights afterwards", table.Weight); slices.Equal(before, table.Weight.Floats()) {
		t.Error("the next run changed nothing")
	}
}
