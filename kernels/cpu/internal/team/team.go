// Package team runs the tasks of a kernel on all processors.
//
// A training step is thousands of kernels, many shorter than the time it takes
// to wake a thread. So helpers spin for a moment before they sleep, and the
// caller works too and waits only for tasks that a helper has begun.
package team

import (
	"runtime"
	"sync/atomic"
	"time"
)

// spinTime is how long a member spins before it sleeps.
const spinTime = 100 * time.Microsecond

// A Team is its caller, who is member 0, and helpers that start on first use.
type Team struct {
	size     int
	helpers  []*helper
	current  atomic.Pointer[job]
	finished chan struct{} // from a helper that ends a job's last task
}

type helper struct {
	asleep atomic.Bool
	wake   chan struct{}
}

type job struct {
	work           func(member, task int)
	tasks          int64
	claimed, ended atomic.Int64
	failure        atomic.Pointer[any]
}

// New returns a team of size members.
func New(size int) *Team { return &Team{size: size, finished: make(chan struct{}, 1)} }

// Run calls work for each task below tasks, and returns when all have ended. If
// one panics, those not yet begun are dropped and Run panics likewise. Calls
// of Run must not overlap.
func (t *Team) Run(tasks int, work func(member, task int)) {
	wanted := min(tasks, t.size) - 1
	if wanted <= 0 {
		for task := range tasks {
			work(0, task)
		}
		return
	}
	j := &job{work: work, tasks: int64(tasks)}
	t.current.Store(j)
	t.rouse(wanted)
	if !j.join(0) {
		spin(func() bool { return len(t.finished) > 0 })
		<-t.finished
	}
	t.current.Store(nil)
	if failure := j.failure.Load(); failure != nil {
		panic(*failure)
	}
}

func (t *Team) rouse(helpers int) {
	for len(t.helpers) < helpers {
		h := &helper{wake: make(chan struct{}, 1)}
		t.helpers = append(t.helpers, h)
		go t.serve(h, len(t.helpers))
	}
	for _, h := range t.helpers[:helpers] {
		if h.asleep.Load() && h.asleep.CompareAndSwap(true, false) {
			h.wake <- struct{}{}
		}
	}
}

func (t *Team) serve(h *helper, member int) {
	var j *job
	found := func() bool {
		j = t.current.Load()
		return j != nil && j.claimed.Load() < j.tasks
	}
	for {
		if !spin(found) {
			h.asleep.Store(true)
			// A job may have come just before the flag was up.
			if !found() || !h.asleep.CompareAndSwap(true, false) {
				<-h.wake
			}
		} else if j.join(member) {
			t.finished <- struct{}{}
		}
	}
}

// join works until no task is left to begin, and reports whether the job ended with that.
func (j *job) join(member int) (last bool) {
	var done int64
	for task := j.claimed.Add(1) - 1; task < j.tasks; task = j.claimed.Add(1) - 1 {
		if j.failure.Load() == nil {
			j.attempt(member, int(task))
		}
		done++
	}
	return done > 0 && j.ended.Add(done) == j.tasks
}

func (j *job) attempt(member, task int) {
	defer func() {
		if failure := recover(); failure != nil {
			j.failure.CompareAndSwap(nil, new(failure))
		}
	}()
	j.work(member, task)
}

// spin reports whether ready came true before spinTime ran out.
func spin(ready func() bool) bool {
	var start time.Time
	for {
		for range 4096 {
			if ready() {
				return true
			}
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > spinTime {
			return false
		}
		runtime.Gosched()
	}
}
