package optim

import (
	"fmt"
	"slices"

	"kiln/internal/claim"
	"kiln/internal/turn"
	"kiln/ops"
	"kiln/ops/internal/buffers"
)

// EMA is an exponential moving average of parameters. Diffusion models sample
// better from it than from their latest weights.
type EMA struct {
	// Decay is the share of the average that an Update keeps.
	Decay float64

	params, averages []*ops.Tensor
	holders          []any // the layers of the model that have buffers
	uses             int   `save:"-"` // the calls of Use under way
}

// NewEMA returns an average that starts at the present values of params, such as nn.Params(model).
// It is float32, whatever their type.
func NewEMA(params []*ops.Tensor, decay float64) *EMA {
	requireRange("optim.NewEMA", "a decay", decay, 1)
	return &EMA{Decay: decay, params: slices.Clone(params), averages: float32Copies(params), holders: buffers.Holders(params)}
}

// Update moves the average towards the parameters. Call it after each step.
func (e *EMA) Update() {
	if !(e.Decay >= 0 && e.Decay <= 1) {
		panic(ops.Errorf("EMA.Update", "needs a Decay from 0 to 1, got %v", e.Decay))
	}
	for i, average := range e.averages {
		if average.DType() != ops.Float32 { // from a session of format 1
			e.averages[i] = float32Copy(average)
		}
	}
	ops.LerpAll(e.averages, e.params, 1-e.Decay)
}

// Averages returns the average of each parameter, in their order.
func (e *EMA) Averages() []*ops.Tensor { return slices.Clone(e.averages) }

// Apply overwrites the parameters with their averages.
func (e *EMA) Apply() { ops.NoGrad(func() { ops.LerpAll(e.params, e.averages, 1) }) }

// Use runs f with the averages in place of the parameters. It then puts back the parameters, and the
// model's buffers such as running statistics, even if f panics or is interrupted. A trainer of the
// model that runs in another goroutine waits meanwhile.
func (e *EMA) Use(f func()) {
	switch {
	case e == nil:
		panic(ops.Errorf("EMA.Use", "there is no average; a trainer keeps one only if its Config sets EMA"))
	case f == nil:
		panic(ops.Errorf("EMA.Use", "needs a function, got nil"))
	}
	defer claim.All(e.params)()
	defer turn.Keep()()
	defer buffers.Save("EMA.Use", append(buffers.Holders(e.params), e.holders...))()
	saved := float32Copies(e.params)
	e.uses++
	defer func() {
		e.uses--
		ops.NoGrad(func() {
			// The weights are copied back one by one, since LerpAll would do nothing if f has met a bad index on a GPU.
			for i, p := range e.params {
				p.CopyFrom(saved[i])
			}
		})
		ops.Discard(saved...)
	}()
	e.Apply()
	f()
}

// InUse reports whether the caller is inside Use, whose end would undo any training.
func (e *EMA) InUse() bool {
	defer claim.All(e.params)()
	return e.uses > 0
}

// String describes the average.
func (e *EMA) String() string {
	return fmt.Sprintf("EMA(%d tensors, decay %g)", len(e.params), e.Decay)
}

func float32Copies(tensors []*ops.Tensor) []*ops.Tensor {
	copies := make([]*ops.Tensor, len(tensors))
	for i, t := range tensors {
		copies[i] = float32Copy(t)
	}
	return copies
}
