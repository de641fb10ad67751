package train

import (
	"errors"
	"fmt"
	"log"
	"slices"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/nn"
)

// ready refuses to train where what happened since the last call would spoil the run in silence.
func (t *Trainer) ready(op string) {
	t.requireLoss(op)
	if t.scheduled && t.schedule == nil {
		panic(ops.Errorf(op, "the saved session could not keep the Schedule; give it again with SetSchedule, or nil for a constant rate"))
	}
	if t.insideUse() {
		panic(ops.Errorf(op, "cannot train inside EMA.Use, which would undo the steps"))
	}
	t.surveyParams(op)
	t.surveyBatchNorms(op)
	if t.next == Backward && t.loss == nil || t.next == Forward && t.part > 0 && t.metrics == nil { // a saved session keeps no tape
		t.abandon()
	}
	t.align()
	t.connected = false
}

func (t *Trainer) insideUse() bool { return t.ema != nil && t.ema.InUse() }

// idle returns an error unless the trainer's state may be replaced now, as Rewind and Load do.
func (t *Trainer) idle() error {
	if t.awaitStop(); t.current.Load() != nil {
		return errors.New("a run is under way; call Stop or Wait first")
	}
	if t.insideUse() {
		return errors.New("the end of EMA.Use would put the present weights back; do it outside")
	}
	return nil
}

// Outdate gives the trainer a warning to print whenever it starts to train. An empty warning removes it.
// A session calls it when the variable of the trainer's model is declared again.
func (t *Trainer) Outdate(warning string) { t.outdated, t.warnedOutdated = warning, false }

// warnIfOutdated prints the warning for every run, but only once for a series of steps that are taken by hand.
func (t *Trainer) warnIfOutdated(byHand bool) {
	if t.outdated != "" && (!byHand || !t.warnedOutdated) {
		fmt.Fprintln(log.Writer(), t.outdated)
	}
	t.warnedOutdated = byHand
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
	t.surveyed, t.optimized = nil, len(t.config.Optimizer.Params())
	for _, p := range nn.NamedParams(t.config.Model) {
		if known[p.Tensor] {
			t.surveyed = append(t.surveyed, p.Tensor)
			delete(known, p.Tensor)
		} else if p.Tensor.RequiresGrad() {
			panic(ops.Errorf(op, "%s is newer than the trainer, and its optimizer lacks it; "+
				"make both again, add it with AddGroup, or freeze it", p.Name))
		}
	}
	for _, p := range t.config.Optimizer.Params() {
		if known[p] { // It was added to the optimizer later, and is not in the model.
			t.surveyed = append(t.surveyed, p)
		}
	}
}

// requireGradient catches a Loss that calls a model made since the trainer was,
// which would otherwise train nothing in silence.
func requireGradient(optimized []*ops.Tensor) {
	if slices.ContainsFunc(optimized, (*ops.Tensor).HasGrad) {
		return
	}
	advice := "if the model was made again, make the trainer again too"
	if !slices.ContainsFunc(optimized, (*ops.Tensor).RequiresGrad) {
		advice = "all are frozen, which nn.Unfreeze undoes"
	}
	panic(ops.Errorf("train", "the Loss depends on none of the optimizer's parameters; %s", advice))
}

// warnOfParamsOutsideModel warns, once, of two mistakes. The loss may miss some of the model's parameters and reach
// others in their place, as it does when one part of the model was made again. Or it may reach one that only the optimizer has.
func (t *Trainer) warnOfParamsOutsideModel() {
	if t.connected = true; t.warned {
		return
	}
	reached, others := t.loss.Leaves(t.surveyed)
	remaining := map[*ops.Tensor]bool{} // those that were reached, less those that the model has
	for _, p := range reached {
		remaining[p] = true
	}
	for _, p := range nn.NamedParams(t.config.Model) {
		if others > 0 && len(reached) > 0 && p.Tensor.RequiresGrad() && !remaining[p.Tensor] {
			fmt.Fprintf(log.Writer(), "train: the Loss does not depend on %s, but on %d parameters outside the Model, which are "+
				"not trained; if a part of the model was made again, make the trainer again too\n", p.Name, others)
			t.warned = true
			return
		}
		delete(remaining, p.Tensor)
	}
	if len(remaining) > 0 {
		fmt.Fprintf(log.Writer(), "train: %d of the optimizer's parameters are not in the Model, so they are trained, "+
			"but snapshots and checkpoints lack them; put them into the Model\n", len(remaining))
		t.warned = true
	}
}

// requireSameClasses refuses validation data in which a label stands for another class than in training.
func requireSameClasses(op string, data, validation *dataset.Loader) {
	if data == nil || validation == nil {
		return
	}
	trained, held := data.Set().Classes(), validation.Set().Classes()
	for label := range min(len(trained), len(held)) {
		if trained[label] != held[label] && (slices.Contains(trained, held[label]) || slices.Contains(held, trained[label])) {
			panic(ops.Errorf(op, "label %d is %q in the Data, but %q in the Validation; renumber that set with WithClasses", label, trained[label], held[label]))
		}
	}
}
