package queue

import (
	"errors"
	"fmt"
	"runtime/metrics"
	"slices"

	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// flush launches the batch and empties it, even if that fails. The queue is locked.
func (q *Queue) flush() {
	b := &q.batch
	if q.stepState = inForward; b.records == 0 {
		b.mostUnplaced = 0
		return
	}
	defer func() {
		for _, buffer := range b.buffers[1:] {
			if buffer.within == 0 && buffer.id != 0 {
				q.pool.Unpin(buffer.id)
			}
		}
		b.reset()
	}()
	if q.unfused || b.records == 1 || q.usesLost() {
		q.runInTurn()
		return
	}
	if q.needsCollection() {
		q.findDead()
	}
	if p := q.planned(); p == nil || !q.runPlan(p) {
		q.runInTurn()
	}
}

func (q *Queue) usesLost() bool {
	return slices.ContainsFunc(q.batch.buffers, func(b buffer) bool { return q.pool.Entry(b.id).Lost != nil })
}

// collectAboveCount is the number of results, however small, from which a collection costs less than storing them.
const collectAboveCount = 1500

// needsCollection reports whether much of what the batch computes may be dead. Otherwise every
// result that was not released counts as alive, so the plan does not depend on when Go last collected.
func (q *Queue) needsCollection() bool {
	count, bytes := 0, 0
	for _, b := range q.batch.buffers[1:] {
		if e := q.pool.Entry(b.id); !b.existing && !e.Dead() {
			count, bytes = count+1, bytes+e.Bytes
		}
	}
	share := max(float64(bytes)/float64(q.settings.CollectAbove), float64(count)/collectAboveCount)
	return count >= 2 && share >= 1 && share >= heapFactor()
}

// findDead runs Go's collector, which finds the batch's results that nothing can reach.
func (q *Queue) findDead() {
	for _, b := range q.batch.buffers[1:] {
		q.pool.Weaken(b.id)
	}
	q.pool.Collect()
}

// heapFactor is about how many times longer a collection takes than in a fresh session, rounded down.
// A collection must promise that many times more to be worth it.
func heapFactor() float64 {
	const fresh = 64 << 20
	sample := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64() / fresh)
}

// runInTurn makes the calls as they were recorded, each buffer having memory from its first use to its
// last. If one fails, those that do not need its result still run, and the first failure is raised at the end.
func (q *Queue) runInTurn() {
	b := &q.batch
	records, lastUse := decode(b.tape, b.records), make([]int, len(b.buffers))
	for i, r := range records {
		for _, o := range r.Operands {
			lastUse[o.Buffer] = i
		}
	}
	q.replayer.addrs, q.replayer.words = make([]kernels.Addr, len(b.buffers)), b.words
	var first *kernels.DeviceError
	for i, r := range records {
		if failure := kernels.Attempt(func() { q.runRecord(r) }); failure != nil {
			if first == nil {
				first = failure
			}
			q.loseResults(r.Operands, failure)
		}
		for _, o := range r.Operands {
			if buffer := &b.buffers[o.Buffer]; buffer.id != 0 && !buffer.existing && lastUse[o.Buffer] == i {
				q.pool.Unpin(buffer.id)
				buffer.id = 0
			}
		}
	}
	if first != nil {
		q.raise(first)
	}
}

// raise panics with the first failure of a batch. An older tensor whose edit was skipped can
// still be read, so this error is the only word of it.
func (q *Queue) raise(failure *kernels.DeviceError) {
	if q.batch.skippedEdit {
		failure.Err = fmt.Errorf("%w\nsome of the latest edits in place, such as an optimizer's step, may not have been made", failure.Err)
	}
	panic(failure)
}

func (q *Queue) runRecord(r *plan.Record) {
	for _, o := range r.Operands {
		b := q.batch.buffers[o.Buffer]
		q.replayer.addrs[o.Buffer] = q.real(kernels.Addr(b.id)<<offsetBits + kernels.Addr(b.offset))
	}
	defer q.time(r.Sources)()
	q.call(r)
}

// loseResults marks the new buffers that a failed step was to write, so that using one is an error.
// A buffer that had values keeps them.
func (q *Queue) loseResults(operands []plan.Operand, cause *kernels.DeviceError) {
	for _, o := range operands {
		if o.Use&plan.Write == 0 || o.Buffer >= len(q.batch.buffers) {
			continue
		}
		if q.hadValues(o.Buffer) {
			q.batch.skippedEdit = true
			continue
		}
		err := cause.Err
		if !errors.Is(err, errLost) {
			err = fmt.Errorf("%w: %w", errLost, err)
		}
		q.pool.Lose(q.batch.buffers[o.Buffer].id, err)
	}
}

// hadValues reports whether a buffer of the batch, or one that its plan adds, was written before the batch.
func (q *Queue) hadValues(buffer int) bool {
	all := q.batch.buffers
	return buffer < len(all) && all[buffer].existing && !q.pool.Entry(all[buffer].id).Blank
}

var errLost = errors.New("its values were never computed")

func (q *Queue) call(r *plan.Record) {
	if r.Kind == foreign {
		addrs := make([]kernels.Addr, len(r.Operands))
		for i := range addrs {
			addrs[i] = addressOf(&r.Operands[i], q.replayer.addrs)
		}
		if err := q.batch.foreign[r.Flags[0]](addrs); err != nil {
			panic(&kernels.DeviceError{Call: "a recorded call", Err: err})
		}
		return
	}
	q.retry(!changesInput(r.Operands), func() { q.replayer.replay(r) })
}

// changesInput reports whether a call writes to a buffer that it reads, and so cannot be made a second time.
func changesInput(operands []plan.Operand) bool {
	return slices.ContainsFunc(operands, func(w plan.Operand) bool {
		return w.Use&plan.Write != 0 && slices.ContainsFunc(operands, func(r plan.Operand) bool { return r.Use&plan.Read != 0 && r.Buffer == w.Buffer })
	})
}

// retry calls launch. If that lacks working memory and can be repeated, it is called again after idle memory is given up.
func (q *Queue) retry(repeatable bool, launch func()) {
	failure := kernels.Attempt(launch)
	if failure != nil && repeatable && errors.Is(failure, kernels.ErrOutOfMemory) {
		q.pool.Empty()
		failure = kernels.Attempt(launch)
	}
	if failure == nil {
		return
	}
	if errors.Is(failure, kernels.ErrOutOfMemory) {
		failure.Err = q.pool.OutOfMemory(0)
	}
	panic(failure)
}
