package queue

import "kiln/ops/internal/pool"

// Take makes b, whose Bytes are set, a buffer with one holder. The error is a [*pool.OutOfMemory].
//
// A buffer usually gets its memory when its batch runs, if it needs any. Where that might
// fail it gets it now, so that the op which asks for too much is the one that is refused.
func (q *Queue) Take(b *pool.Buffer) error {
	q.mu.Lock()
	// The factor of 2 is because a plan may hold its temporaries and all its results at once.
	fits := func() bool {
		q.batch.mostUnplaced = max(q.batch.mostUnplaced, q.pool.Unplaced()+int64(b.Bytes))
		return q.pool.HasRoom(2*q.batch.mostUnplaced) && b.Bytes>>offsetBits == 0
	}
	if !fits() {
		q.flushOrUnlock()
	}
	defer q.mu.Unlock()
	roomy := fits()
	if q.pool.Add(b); roomy || b.Bytes == 0 {
		return nil
	}
	q.batch.mostUnplaced = 0
	err := q.pool.Place(b.ID)
	if q.pool.Entry(b.ID).Blank = true; err != nil {
		q.pool.Release(b.ID)
	}
	return err
}

// Release takes one holder from b.
func (q *Queue) Release(b *pool.Buffer) {
	if b.Leave() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.pool.Release(b.ID)
	}
}

// Memory launches all that was recorded, and calls use with the pool.
func (q *Queue) Memory(use func(*pool.Pool)) {
	defer q.drain()()
	use(q.pool)
}
