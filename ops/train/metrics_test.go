package train_test

import (
	"fmt"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/train"
)

// counting trains on the numbers 0 to 6 in order, two batches of two a step, and measures them.
func counting(board string) *train.Trainer {
	net, set := nn.NewLinear(1, 1), dataset.FromTensors(ops.Linspace(0, 6, 7).Reshape(7, 1), nil)
	return train.New(train.Config{
		Model: net, Data: dataset.NewLoader(set, 2, dataset.InOrder()), Accumulate: 2,
		Validation: dataset.NewLoader(set, 3), ValidateEvery: 2, TensorBoard: board,
		Loss: func(x, _ *ops.Tensor) *ops.Tensor {
			train.Metric("mean", x)
			train.Metric("large", x.Gt(ops.Scalar(5)))
			return net.Forward(x).Square().Mean()
		},
	})
}

func TestMetricsAreMeansOverTheExamples(t *testing.T) {
	trainer := counting("")
	trainer.Every(3, func(p train.Progress) { trainer.Record("score", float64(10*p.Step)) })
	trainer.Step()
	trainer.Run(3)
	b, now := trainer.History().Current(), trainer.Evaluate()
	expect.Equal(t, "the metrics", []any{b.Metrics["mean"], b.Metrics["score"]}, "[[{1 1.5} {2 2.5} {3 3.5} {4 1.5}] [{3 30}]]")
	expect.Equal(t, "those of validation", b.ValidationMetrics["mean"], "[{2 3} {4 3}]")
	expect.Near(t, "the share of large numbers", now["large"], 1.0/7, 1e-6)
	expect.Equal(t, "the loss", now["loss"], fmt.Sprint(b.Validation[1].Loss))
	news := trainer.HistorySince(3)
	expect.Equal(t, "the last step", []any{news.Start, len(news.Losses), len(news.Validation), news.Metrics}, "[3 1 1 map[large:[{4 0}] mean:[{4 1.5}]]]")
	expect.Panic(t, "not empty", func() { train.Metric("loss", ops.Ones(1)) })
}
