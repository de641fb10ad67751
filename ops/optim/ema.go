package optim

import (
	"fmt"
	"slices"

	"kiln/internal/turn"
	"kiln/ops"
)

// EMA is an exponential moving average of parameters. Diffusion models sample
// better from it than from their latest weights.
type EMA struct {
	// Decay is the share of the average that an Update keeps.
	Decay float64

	params, averages []*ops.Tensor
	uses             int `save:"-"` // the calls of Use under way
}

// NewEMA returns an average that starts at the present values of params.
func NewEMA(params []*ops.Tensor, decay float64) *EMA {
	requireRange("optim.NewEMA", "a decay", decay, 1)
	return &EMA{Decay: decay, params: slices.Clone(params), averages: clones(params)}
}

// Update moves the average towards the parameters. Call it after each step.
func (e *EMA) Update() { ops.LerpAll(e.averages, e.params, 1-e.Decay) }

// Averages returns the average of each parameter, in their order.
func (e *EMA) Averages() []*ops.Tensor { return slices.Clone(e.averages) }

// Apply overwrites the parameters with their averages.
func (e *EMA) Apply() { ops.NoGrad(func() { ops.LerpAll(e.params, e.averages, 1) }) }

// Use runs f with the averages in place of the parameters, and then puts the
// parameters back, even if f panics or is interrupted.
func (e *EMA) Use(f func()) {
	defer turn.Keep()()
	saved := clones(e.params)
	e.uses++
	defer func() {
		e.uses--
		ops.NoGrad(func() {
			// Not LerpAll, which does nothing after f has met a bad index.
			for i, p := range e.params {
				p.CopyFrom(saved[i])
			}
		})
		ops.Discard(saved...)
	}()
	e.Apply()
	f()
}

// InUse reports whether a call of Use is under way, whose end would undo any training.
func (e *EMA) InUse() bool { return e.uses > 0 }

// String describes the average.
func (e *EMA) String() string {
	return fmt.Sprintf("EMA(%d tensors, decay %g)", len(e.params), e.Decay)
}

// clones lays each copy out as its original, which updates in one launch need.
func clones(tensors []*ops.Tensor) []*ops.Tensor {
	copies := make([]*ops.Tensor, len(tensors))
	ops.NoGrad(func() {
		for i, t := range tensors {
			copies[i] = ops.ZerosLike(t).CopyFrom(t)
		}
	})
	return copies
}
