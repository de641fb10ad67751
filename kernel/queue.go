package kernel

import (
	"sync"
	"time"
)

const (
	// quickCell is how long after a cell was sent other requests still wait for it, so that a
	// completion sees what a short cell declares but is not held up by a long one.
	quickCell = 200 * time.Millisecond

	// burstGap is the pause that ends a client's burst of cells, as from Run All. A cell here can fail
	// before the next has even arrived, and that one must still be aborted.
	burstGap = 50 * time.Millisecond
)

// A cellQueue holds the execute requests that wait their turn.
type cellQueue struct {
	waiting chan queuedCell

	mu     sync.Mutex
	newest queuedCell
}

type queuedCell struct {
	*request
	arrived time.Time
	done    chan struct{}
}

func newCellQueue() *cellQueue { return &cellQueue{waiting: make(chan queuedCell, laneDepth)} }

func (q *cellQueue) add(r *request) {
	cell := queuedCell{request: r, arrived: time.Now(), done: make(chan struct{})}
	q.mu.Lock()
	q.newest = cell
	q.mu.Unlock()
	q.waiting <- cell
}

func (q *cellQueue) latest() queuedCell {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.newest
}

// barrier returns a function that waits until the cells queued so far are done, or have proved slow.
func (q *cellQueue) barrier() func() {
	cell := q.latest()
	return func() {
		select {
		case <-cell.done:
		case <-time.After(time.Until(cell.arrived.Add(quickCell))):
		}
	}
}

// settle waits for the end of a burst, or for a second at most, and returns how many cells are queued.
func (q *cellQueue) settle() int {
	for range time.Second / burstGap {
		left := time.Until(q.latest().arrived.Add(burstGap))
		if left <= 0 {
			break
		}
		time.Sleep(left)
	}
	return len(q.waiting)
}
