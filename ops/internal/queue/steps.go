package queue

// Batches end where steps do, so that they repeat and one plan serves them all.

// Step runs f, and then ends a step: what f recorded is one batch, if that can be.
func (q *Queue) Step(f func()) {
	count := func(change int) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.steps += change
	}
	count(1)
	func() {
		defer count(-1)
		f()
	}()
	q.mu.Lock()
	q.endStepOrUnlock()
	q.mu.Unlock()
}

// A plain loop does not say where its steps end. One ends at the first call after an
// optimizer's update, by when the gradients have usually been dropped. If the loop
// updates by other means, it ends at the first op with a gradient after a backward pass.
type stepState uint8

const (
	inForward stepState = iota
	afterBackward
	afterUpdate
)

// NoteBackward says that a backward pass has ended.
func (q *Queue) NoteBackward() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stepState = afterBackward
}

// NoteForward says that an op which needs a gradient is being called, for the first time since NoteBackward.
func (q *Queue) NoteForward() {
	q.mu.Lock()
	if q.stepState == afterBackward && q.steps == 0 {
		q.endStepOrUnlock()
	}
	q.mu.Unlock()
}

// endStepOrUnlock calls flushOrUnlock, unless the batch needs a collection that would take longer than
// the device's work. Then the next step joins the batch. A batch with a foreign call always runs, since
// other ranks may be waiting for that call.
func (q *Queue) endStepOrUnlock() {
	b := &q.batch
	if q.seconds() < q.settings.LeastSeconds && b.records <= mostRecords/2 && len(b.foreign) == 0 && q.needsCollection() {
		q.stepState = inForward
		return
	}
	q.flushOrUnlock()
}
