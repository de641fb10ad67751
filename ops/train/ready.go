package train

import (
	"slices"

	"kiln/ops"
	"kiln/ops/nn"
)

// ready refuses to train where what happened since the last call would spoil the run in silence.
func (t *Trainer) ready(op string) {
	t.requireLoss(op)
	if t.scheduled && t.schedule == nil {
		panic(ops.Errorf(op, "the saved session could not keep the Schedule; give it again with SetSchedule, or nil for a constant rate"))
	}
	if t.ema != nil && t.ema.InUse() {
		panic(ops.Errorf(op, "cannot train inside EMA.Use, which would undo the steps"))
	}
	t.surveyParams(op)
	if t.next == Backward && t.loss == nil { // a saved session keeps no tape
		t.abandon()
	}
	t.connected = false
}

func (t *Trainer) requireLoss(op string) {
	if t.lossFunc == nil {
		panic(ops.Errorf(op, "the saved session could not keep the Loss; give it again with SetLoss"))
	}
}

// surveyParams finds the parameters that the optimizer lacks. It refuses one that was put into the
// model later, and would never be trained.
func (t *Trainer) surveyParams(op string) {
	known := map[*ops.Tensor]bool{}
	for _, p := range t.config.Optimizer.Params() {
		known[p] = true
	}
	t.unoptimized = slices.DeleteFunc(slices.Clone(t.params), func(p *ops.Tensor) bool { return known[p] })
	for _, p := range t.unoptimized {
		known[p] = true
	}
	for _, p := range nn.NamedParams(t.config.Model) {
		if !known[p.Tensor] && p.Tensor.RequiresGrad() {
			panic(ops.Errorf(op, "%s is newer than the trainer, and its optimizer lacks it; "+
				"make both again, add it with AddGroup, or freeze it", p.Name))
		}
	}
}

// requireGradient catches a Loss that calls a model made since the trainer was,
// which would otherwise train nothing in silence.
func (t *Trainer) requireGradient() {
	t.connected = slices.ContainsFunc(t.config.Optimizer.Params(), func(p *ops.Tensor) bool {
		grad := p.Grad()
		ops.Discard(grad)
		return grad != nil
	})
	if !t.connected {
		panic(ops.Errorf("train", "the Loss depends on none of the optimizer's parameters; if the model was made again, make the trainer again too"))
	}
}
