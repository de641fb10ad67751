package vm

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"kiln/repl/internal/engine/fault"
)

// A Machine runs the code of one session, and knows which of its goroutines are alive.
type Machine struct {
	stderr    io.Writer // nil for the process's
	promotion Promotion
	// leftovers is the run for callbacks from compiled code, such as an HTTP server, whose own run was interrupted.
	leftovers *run

	debugger  atomic.Pointer[Debugger]
	lastPanic atomic.Pointer[panicking]

	mu     sync.Mutex
	active map[*run]bool // those that have threads
	closed bool
}

// NewMachine returns a machine that reports the failures of goroutines to stderr.
func NewMachine(stderr io.Writer, promotion Promotion) *Machine {
	m := &Machine{stderr: stderr, promotion: promotion, active: map[*run]bool{}}
	m.leftovers = m.newRun(context.Background())
	m.leftovers.finished = true
	return m
}

// outside is the machine of goroutines that no cell has started, such as those of finalizers.
var outside = NewMachine(nil, PromoteHot)

// Execute calls f in a new goroutine and returns why it failed, or nil.
// Cancelling ctx stops f and the goroutines that it started; once Execute has
// returned they go on. While f waits, background training may run.
func (m *Machine) Execute(ctx context.Context, f func()) *fault.Error {
	r := m.newRun(ctx)
	r.yieldsTurn = true
	return r.execute(f)
}

// Inspect is Execute for code that the debugger must not see.
func (m *Machine) Inspect(ctx context.Context, f func()) *fault.Error {
	r := m.newRun(ctx)
	r.yieldsTurn, r.noDebugger = true, true
	return r.execute(f)
}

// runForCompiled implements interrupt.Run. Unlike Execute it does not yield the turn
// while f waits, since f may be in the middle of a training step that no cell should see.
func (m *Machine) runForCompiled(ctx context.Context, f func()) error {
	if err := m.newRun(ctx).execute(f); err != nil {
		return err
	}
	return nil
}

// Close stops every goroutine that runs the machine's code, now or later, and
// gives them a moment to run their deferred calls.
func (m *Machine) Close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.ForgetPanic()
	active := m.activeRuns()
	for _, r := range active {
		r.mu.Lock()
		r.stopLocked(fault.Interrupted())
		r.mu.Unlock()
	}
	awaitEnd(active...)
}

func (m *Machine) activeRuns() []*run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.active))
}

// setActive notes whether r has threads, and reports whether the machine is closed.
func (m *Machine) setActive(r *run, active bool) (closed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if active {
		m.active[r] = true
	} else {
		delete(m.active, r)
	}
	return m.closed
}

func (m *Machine) errorOutput() io.Writer {
	if m.stderr == nil {
		return os.Stderr
	}
	return m.stderr
}
