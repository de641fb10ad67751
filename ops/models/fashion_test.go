package models

import (
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/diffusion"
	"kiln/ops/internal/expect"
)

// The real image nearest to a sample should usually be of the class asked for.
func TestFashionUNetDrawsItsClasses(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net, schedule := FashionUNet()
	set := dataset.FashionMNIST()
	images, classes := dataset.NewLoader(set, set.Len()).NextLabeled()
	samples := diffusion.DDIM(diffusion.Guided(net, ops.Arange(10).To(ops.Int64), 2), schedule, ops.Randn(10, 1, 32, 32), 6)
	images, right := images.Flatten(1), 0
	distances := images.Square().Sum(1).Sub(ops.MatMul(samples.Flatten(1), images.T()).Scale(2))
	for asked, nearest := range ops.IndexSelect(classes, 0, distances.ArgMin(1)).Ints() {
		if nearest == asked {
			right++
		}
	}
	if right < 8 || len(fashionWeights) > 2_000_000 {
		t.Errorf("%d of 10 samples are of their class, from %d bytes of weights", right, len(fashionWeights))
	}
}
