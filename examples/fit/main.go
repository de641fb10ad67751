// Command fit trains a small classifier of Fashion-MNIST from compiled Go.
package main

import (
	"fmt"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

func main() {
	fmt.Printf("accuracy on held-out images: %.0f%%\n", 100*fit(300))
}

// fit trains for so many steps, and returns the accuracy on images that it has not seen.
func fit(steps int) float64 {
	training, heldOut := dataset.FashionMNIST().Split(0.2)
	batches := dataset.NewLoader(training, 32)
	net := nn.NewSequential(
		nn.NewConv2D(1, 16, 3), nn.NewReLU(), nn.NewMaxPool2D(4),
		nn.NewFlatten(), nn.NewLinear(16*8*8, 10),
	)
	optimizer := optim.NewAdamW(nn.Params(net), 3e-3)
	for range steps {
		images, labels := batches.NextLabeled()
		ops.CrossEntropy(net.Forward(images), labels).Backward()
		optimizer.Step()
		optimizer.ZeroGrad()
	}

	images, labels := dataset.NewLoader(heldOut, heldOut.Len()).NextLabeled()
	return net.Forward(images).ArgMax(1).Eq(labels).Mean().Item()
}
