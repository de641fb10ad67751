package train

import (
	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/temps"
	"kiln/ops/optim"
)

// Advance runs the next phase: it draws a batch, computes the loss, computes
// the gradients, or updates the weights. The report shows what is known so far.
func (t *Trainer) Advance() Report {
	report := func() Report {
		defer t.claim()()
		t.warnIfOutdated(true)
		t.ready("Trainer.Advance")
		return t.advance()
	}()
	if report.Phase == Update {
		t.validateIfDue()
	}
	if report.Phase == Update || report.Stopped != "" {
		step := t.Steps()
		t.notify(Progress{Step: step, Start: step, Target: step, Loss: report.Loss, Rate: report.Rate, Done: true,
			Stopped: report.Stopped, stepped: report.Phase == Update})
	}
	return report
}

// Step runs the phases that are left of a step, and reports on it layer by layer.
func (t *Trainer) Step() Report { return untilUpdate(t.Advance) }

func untilUpdate(advance func() Report) Report {
	for {
		if report := advance(); report.Phase == Update || report.Stopped != "" {
			return report
		}
	}
}

// Skip passes over the batch of the next step, such as one that stopped a run.
func (t *Trainer) Skip() {
	defer t.claim()()
	t.abandon()
	p := t.place()
	p.Data.Batch += t.config.Accumulate
	p.Random.Seed++
	t.goTo(p)
}

// advance is Advance without validation or observers.
func (t *Trainer) advance() (report Report) {
	t.attempt(func() {
		switch t.next {
		case Batch:
			t.fetch()
			report = t.report(Batch)
		case Forward:
			t.forward()
			report = t.report(Forward)
		case Backward:
			t.backward(false)
			report = t.report(Backward)
		case Update:
			report = t.reportedUpdate()
		}
	})
	t.setLast(report)
	return report
}

// attempt runs f in the trainer's own modes, and takes the step back if f does not return.
func (t *Trainer) attempt(f func()) {
	ops.WithModes(ops.Modes{Precision: ops.CurrentModes().Precision, Seed: t.random.Seed + seedOffset(), Counter: t.random.Counter}, func() {
		returned := false
		defer func() {
			own := ops.CurrentModes()
			t.random = stream{own.Seed - seedOffset(), own.Counter}
			if !returned || t.rejected != "" {
				t.abandon()
			}
		}()
		f()
		returned = true
	})
}

// place returns where the step under way began, or where the next will.
func (t *Trainer) place() place {
	if t.next != Batch {
		return t.start
	}
	p := place{Random: t.random}
	if data := t.loader(); data != nil {
		p.Data = data.Position()
	}
	return p
}

// abandon takes back the step under way, if any.
func (t *Trainer) abandon() {
	if t.next != Batch {
		t.zeroGrad()
		for _, b := range t.buffers {
			b.live.CopyFrom(b.saved)
		}
		t.goTo(t.start)
	}
}

// zeroGrad also clears the gradients that the optimizer does not use, which reports show.
func (t *Trainer) zeroGrad() {
	t.config.Optimizer.ZeroGrad()
	for _, p := range t.unoptimized {
		p.ZeroGrad()
	}
}

func (t *Trainer) goTo(p place) {
	t.next, t.random, t.rejected = Batch, p.Random, ""
	t.loss, t.total = nil, nil
	if data := t.loader(); data != nil {
		_ = data.Seek(p.Data) // fails only on a damaged position, which Load refuses
	}
}

func (t *Trainer) fetch() {
	interrupt.Poll()
	t.start = t.place()
	for _, b := range t.buffers {
		b.saved.CopyFrom(b.live)
	}
	t.shared, t.team.summed = t.team.group != nil, false
	t.next, t.part, t.total, t.batches = Forward, 0, nil, make([]batch, t.config.Accumulate)
	for i := range t.batches {
		if data := t.loader(); data != nil {
			t.batches[i].inputs, t.batches[i].labels = data.NextLabeled()
		}
	}
}

// lossOf calls the Loss, whose calls of Metric add to metrics.
func (t *Trainer) lossOf(b batch, metrics *means) *ops.Tensor {
	interrupt.Poll()
	defer measuring.Enter(metrics)()
	loss := t.lossFunc(b.inputs, b.labels)
	if loss == nil {
		panic(ops.Errorf("train", "the Loss returned nil"))
	}
	if loss.Len() != 1 {
		panic(ops.Errorf("train", "the Loss must return a single value, got shape %v; take its Mean", loss.Shape()))
	}
	return loss
}

func (t *Trainer) forward() {
	if t.part == 0 {
		t.zeroGrad()
		t.metrics = &means{}
	}
	t.loss = t.lossOf(t.batches[t.part], t.metrics)
	if weight := t.share() / float64(len(t.batches)); weight != 1 {
		t.loss = t.loss.Scale(weight)
	}
	var tmp temps.List
	defer tmp.Discard()
	value := tmp.Keep(tmp.Keep(t.loss.Detach()).To(ops.Float32)).Reshape(1)
	if t.total != nil {
		value = tmp.Keep(t.total).Add(tmp.Keep(value))
	}
	t.total, t.next = value, Backward
}

// backward differentiates the loss. transient says that the gradients are dropped as soon as the update has used them.
func (t *Trainer) backward(transient bool) {
	if len(t.config.Optimizer.Params()) != t.optimized { // A callback has added a group.
		t.surveyParams("train")
		t.surveyBatchNorms("train")
		t.connected = false
	}
	if !t.connected {
		t.warnOfParamsOutsideModel()
	}
	if t.team.group != nil && t.part+1 == len(t.batches) {
		// An optimizer of the user's might keep a gradient.
		_, builtIn := t.config.Optimizer.(optim.Shardable)
		t.backwardOnAllRanks(transient && builtIn)
	} else if t.loss.RequiresGrad() {
		t.loss.BackwardTo(t.surveyed)
	}
	if t.part+1 < len(t.batches) {
		t.loss, t.part, t.next = nil, t.part+1, Forward
		return
	}
	requireGradient(t.config.Optimizer.Params())
	t.loss, t.next = nil, Update
}

// rate is the learning rate of the next update.
func (t *Trainer) rate() float64 {
	if t.schedule == nil {
		return t.config.Optimizer.Rate()
	}
	return t.config.Optimizer.Rate() * t.schedule(t.steps)
}

// update applies the gradients at the given rate. Nothing in it can be interrupted.
func (t *Trainer) update(rate float64) {
	optimizer := t.config.Optimizer
	defer optimizer.SetRate(optimizer.Rate())
	optimizer.SetRate(rate)
	if t.config.ClipNorm > 0 {
		ops.Discard(ops.ClipGradNorm(optimizer.Params(), t.config.ClipNorm))
	}
	t.stepOptimizer()
	if t.ema != nil {
		// A young average forgets quickly, so that the random start does not linger.
		t.ema.Decay = min(t.config.EMA, float64(t.steps+1)/float64(t.steps+10))
		t.ema.Update()
	}
	t.setSteps(t.steps + 1)
	t.next = Batch
}

// wholeStep is the phases after Batch in one call, which can be captured. It
// returns the loss, and waits for the device only if there are conditions to check.
func (t *Trainer) wholeStep(rate *float64) *ops.Tensor {
	for t.next != Update {
		t.forward()
		t.backward(true)
	}
	if *rate, t.rejected = t.agreeOnUpdate(*rate, t.check()); t.rejected == "" {
		t.update(*rate)
		// Gradients that outlived the step would have to be written to memory.
		t.zeroGrad()
	}
	return t.total
}
