package queue

import (
	"cmp"
	"errors"
	"slices"

	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// runPlan launches a plan's steps. It reports false, having launched none, if there is no room for them.
func (q *Queue) runPlan(p *prepared) bool {
	addrs, copies, giveBack, err := q.place(p.Plan)
	defer giveBack()
	if err != nil {
		return false
	}
	q.replayer.addrs, q.replayer.words = addrs, q.batch.words
	p.runs++
	asGraph := q.settings.Replays && p.runs > 1 && len(q.batch.spans) == 0
	var ofStep *kernels.DeviceError
	ofAll := kernels.Attempt(func() { ofStep = q.launch(p, copies, asGraph) })
	if ofAll != nil { // Nothing says which steps the device was given.
		for i := range p.Steps {
			q.loseResults(p.Steps[i].Operands(), ofAll)
		}
	}
	if failure := cmp.Or(ofStep, ofAll); failure != nil {
		p.runs = 0 // The next run is no graph, so that if it fails too, it is known at which step.
		p.closeGraph()
		q.raise(failure)
	}
	return true
}

// place returns the address of each buffer, and the copies that take lasting ones out of the arena.
func (q *Queue) place(p *plan.Plan) (addrs []kernels.Addr, copies []kernels.Transfer, giveBack func(), err error) {
	var loans []func()
	giveBack = func() {
		for _, end := range loans {
			end()
		}
	}
	borrow := func(bytes int) (addr kernels.Addr) {
		if err == nil && bytes > 0 {
			var end func()
			if addr, end, err = q.pool.Borrow(bytes); err == nil {
				loans = append(loans, end)
			}
		}
		return addr
	}
	addrs = append(q.replayer.addrs[:0], make([]kernels.Addr, len(p.Homes))...)
	for i, b := range q.batch.buffers {
		if p.Homes[i].Lasting && err == nil {
			err = q.pool.Place(b.id)
		}
		addrs[i] = q.pool.Entry(b.id).Addr() + kernels.Addr(b.offset)
	}
	var arena kernels.Addr
	if !q.settings.Exact {
		arena = borrow(p.ArenaBytes)
	}
	for i, home := range p.Homes {
		if home.Bytes == 0 {
			continue
		}
		own := addrs[i]
		if addrs[i] = arena + kernels.Addr(home.Offset); q.settings.Exact {
			addrs[i] = borrow(home.Bytes)
		}
		if home.Lasting {
			copies = append(copies, kernels.Transfer{Dst: own, Src: addrs[i], Bytes: home.Bytes})
		}
	}
	return addrs, copies, giveBack, err
}

// launch runs a plan's steps, as a graph if asked to. If one fails, those that do not need its results
// still run, as in runInTurn, and the first failure is returned. It panics if it cannot tell which steps ran.
func (q *Queue) launch(p *prepared, copies []kernels.Transfer, asGraph bool) (first *kernels.DeviceError) {
	if asGraph {
		if p.graph == nil {
			p.graph, p.last = q.device.NewGraph(), make([][]uint64, len(p.Steps))
		}
		p.graph.Begin()
		defer p.graph.End()
	}
	var lost map[int]bool
	for i := range p.Steps {
		if asGraph && first == nil && q.repeatStep(p, i) {
			continue
		}
		step, failure := &p.Steps[i], first
		if first == nil || !slices.ContainsFunc(step.Operands(), func(o plan.Operand) bool { return lost[q.batch.whole(o.Buffer)] }) {
			failure = kernels.Attempt(func() { q.runStep(p, step) })
		}
		if failure == nil {
			continue
		}
		// A lack of working memory is the step's own. Any other failure may be that of a call which the graph held back.
		if asGraph && !errors.Is(failure, kernels.ErrOutOfMemory) {
			panic(failure)
		}
		if first == nil {
			first, lost = failure, map[int]bool{}
		}
		q.loseResults(step.Operands(), failure)
		for _, o := range step.Operands() {
			if o.Use&plan.Write != 0 && !q.hadValues(o.Buffer) {
				lost[q.batch.whole(o.Buffer)] = true
			}
		}
	}
	if len(copies) > 0 {
		if asGraph {
			p.graph.Repeat(false)
		}
		q.device.CopyAll(copies)
	}
	return first
}

// repeatStep has the graph repeat step i as it last ran, if nothing about it has changed, and reports whether it did.
func (q *Queue) repeatStep(p *prepared, i int) bool {
	step := &p.Steps[i]
	q.inputs = q.appendInputs(q.inputs[:0], step)
	same := slices.Equal(q.inputs, p.last[i]) && (step.Call == nil || step.Call.Kind != foreign)
	if p.graph.Repeat(same) {
		return true
	}
	p.last[i] = append(p.last[i][:0], q.inputs...)
	return false
}

// appendInputs appends all that can differ between two runs of a step.
func (q *Queue) appendInputs(inputs []uint64, step *plan.Step) []uint64 {
	operands := step.Operands()
	for i := range operands {
		inputs = append(inputs, uint64(q.replayer.addrs[operands[i].Buffer]))
	}
	for _, slot := range step.Slots {
		inputs = append(inputs, q.batch.words[slot])
	}
	if step.Call != nil {
		for _, s := range step.Call.Scalars {
			inputs = append(inputs, s.In(q.batch.words))
		}
	}
	return inputs
}

func (q *Queue) runStep(p *prepared, step *plan.Step) {
	defer q.time(step.Sources)()
	if step.Call != nil {
		q.call(step.Call)
		return
	}
	arrays, words := make([]kernels.Addr, len(step.Arrays)), make([]uint64, len(step.Slots))
	for i := range arrays {
		arrays[i] = addressOf(&step.Arrays[i], q.replayer.addrs)
	}
	for i, slot := range step.Slots {
		words[i] = q.batch.words[slot]
	}
	p.kernels[step.Program].Run(arrays, words)
}
