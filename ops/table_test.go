package ops_test

import (
	"slices"

	"kiln/ops"
)

type tensor = *ops.Tensor

// A row of the op table is an op, its float64 twin, and inputs for both.
// TestOps checks values and gradients in each precision and layout.
type row struct {
	name   string
	inputs []input
	op     func(t []tensor) tensor
	want   func(a []array) array
}

func in(inputs ...input) []input { return inputs }

func table() []row {
	return slices.Concat(elementwiseRows(), reductionRows(), shapeRows(), productRows(), convRows(), attentionRows(), normRows(), imageRows(), lossRows(),
		activationRows(), positionRows(), arrangementRows(), selectionRows(), orderRows(), windowRows(), moreLossRows(), einsumRows(), linalgRows())
}
