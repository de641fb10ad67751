// Package queue stands between ops and a back end. It records calls instead of making them, and
// runs them in batches. By the time a batch runs it is known which of its results are dead, so
// package plan can fuse its kernels and leave out the writes and the memory of temporaries.
//
// The views that ops pass have virtual addresses, made by [Address] from a buffer's number.
// A batch is run by anything that reads a value or waits, at the end of a step, and when
// it holds too much.
package queue

import (
	"sync"

	"kiln/kernels"
	"kiln/ops/internal/pool"
)

// A virtual address has a buffer's ID above the offset in it.
const offsetBits = 39

// Address returns the virtual address at which a buffer begins.
func Address(b *pool.Buffer) kernels.Addr { return kernels.Addr(b.ID) << offsetBits }

func split(addr kernels.Addr) (id pool.ID, offset int) {
	return pool.ID(addr >> offsetBits), int(addr & (1<<offsetBits - 1))
}

// Settings suit a queue to its device.
type Settings struct {
	// BytesPerSecond and FLOPS are about what the device reaches. A batch runs once
	// it holds MostSeconds of work, which bounds the delay of an interrupt.
	BytesPerSecond, FLOPS, MostSeconds float64
	// CollectAbove is how many bytes of results, of which it is unknown whether they are
	// dead, are worth a run of Go's collector to find out.
	CollectAbove int
	// LeastSeconds is how much work keeps the device busy while the collector runs. Steps that
	// need a collection share a batch until it holds that much.
	LeastSeconds float64
	// HeavyBytes is the traffic from which a batch is planned at first sight, and with
	// its reductions fused. A lighter one gives the same bits whether planned or not.
	HeavyBytes int
	// LightCalls is how many calls a lighter batch must have made in earlier runs to get a plan.
	LightCalls int
	// LaunchBound is the number of elements up to which a kernel takes no longer than its launch.
	LaunchBound int
	// Replays is set if the device runs a repeated batch faster as a graph.
	Replays bool
	// Exact gives each buffer memory of its own, of just its size, so that checkers see overruns.
	Exact bool
}

// A Queue has the methods of a kernels.Backend that compute. It is safe for several
// goroutines, whose calls it keeps in one order.
type Queue struct {
	Calls
	mu       sync.Mutex
	device   kernels.Backend
	settings Settings
	pool     *pool.Pool
	batch    batch
	plans    planCache
	// replayer makes the calls of a batch that runs.
	replayer Calls
	// inputs is kept only so that a replay need not allocate.
	inputs  []uint64
	unfused bool
	// steps counts the calls of Step under way. Inside one, an optimizer's update does not end the batch.
	steps int
	// stepState follows a plain training loop, to find where its steps end.
	stepState stepState
	// span is what calls are timed under, or nil.
	span *Span
	// timed counts the kernels that were timed.
	timed uint64
}

// New returns an empty queue.
func New(device kernels.Backend, settings Settings) *Queue {
	q := &Queue{device: device, settings: settings, pool: pool.New(device, settings.Exact)}
	q.Calls, q.replayer = Calls{queue: q}, Calls{device: device}
	q.batch.reset()
	return q
}

// SetFusion chooses between recording calls (true) and making each at once.
func (q *Queue) SetFusion(on bool) {
	defer q.drain()()
	q.unfused = !on
}

// Tune changes the settings, other than Exact, and forgets the plans that were made for the old ones.
func (q *Queue) Tune(change func(*Settings)) {
	defer q.drain()()
	change(&q.settings)
	for _, p := range q.plans.byHash {
		p.closeGraph()
	}
	q.plans = planCache{}
}

// drain takes the lock and runs the batch. The caller calls unlock, unless this panics.
func (q *Queue) drain() (unlock func()) {
	q.mu.Lock()
	q.flushOrUnlock()
	return q.mu.Unlock
}

// flushOrUnlock runs the batch. If that panics it unlocks the queue, for callers that have deferred no unlock.
func (q *Queue) flushOrUnlock() {
	flushed := false
	defer func() {
		if !flushed {
			q.mu.Unlock()
		}
	}()
	q.flush()
	flushed = true
}

// Flush launches all that was recorded, without waiting for it.
func (q *Queue) Flush() { q.drain()() }

// A batch runs when it has mostRecords records or, inside Step, four times as many.
const mostRecords = 8192

func (q *Queue) isFull() bool {
	limit := mostRecords
	if q.steps > 0 {
		limit *= 4
	}
	return q.unfused || q.batch.records >= limit || q.seconds() >= q.settings.MostSeconds
}

// seconds estimates how long the device needs for the batch.
func (q *Queue) seconds() float64 {
	return q.batch.bytes/q.settings.BytesPerSecond + q.batch.flops/q.settings.FLOPS
}
