package queue

import (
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
	if failure := attempt(func() { q.launch(p, copies) }); failure != nil {
		p.closeGraph()
		for i := range p.Steps {
			q.loseResults(p.Steps[i].Operands(), failure)
		}
		panic(failure)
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

func (q *Queue) launch(p *prepared, copies []kernels.Transfer) {
	var graph kernels.Graph
	if p.runs++; q.settings.Replays && p.runs > 1 && len(q.batch.spans) == 0 {
		if p.graph == nil {
			p.graph, p.last = q.device.NewGraph(), make([][]uint64, len(p.Steps))
		}
		graph = p.graph
		graph.Begin()
		defer graph.End()
	}
	for i := range p.Steps {
		step := &p.Steps[i]
		if graph != nil {
			q.inputs = q.appendInputs(q.inputs[:0], step)
			same := slices.Equal(q.inputs, p.last[i]) && (step.Call == nil || step.Call.Kind != foreign)
			if graph.Repeat(same) {
				continue
			}
			p.last[i] = append(p.last[i][:0], q.inputs...)
		}
		q.runStep(p, step)
	}
	if len(copies) > 0 {
		if graph != nil {
			graph.Repeat(false)
		}
		q.device.CopyAll(copies)
	}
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
