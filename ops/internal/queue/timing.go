package queue

import (
	"runtime"
	"slices"
	"time"

	"kiln/kernels"
)

// A Span is the calls of one op, to be timed. Timing does not change how they are fused.
type Span struct {
	Label   string
	kernels []*Kernel
}

// A Kernel is a launch that did work for some spans.
type Kernel struct {
	ID uint64
	// Spans are in the order of their calls.
	Spans      []*Span
	start, end kernels.Mark
}

// SetSpan counts the calls that follow under s, which may be nil.
func (q *Queue) SetSpan(s *Span) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.span = s
}

// Kernels launches all that was recorded, and returns the kernels that did s's work.
func (q *Queue) Kernels(s *Span) []*Kernel {
	defer q.drain()()
	return s.kernels
}

// Elapsed waits for the kernel, and returns the time that the device took.
func (k *Kernel) Elapsed() time.Duration {
	defer runtime.KeepAlive(k)
	return k.end.Since(k.start)
}

// time starts the clock of a launch that does the work of the given records, if any has a span.
func (q *Queue) time(sources []int) (stop func()) {
	var spans []*Span
	for _, i := range sources {
		if i < len(q.batch.spans) && q.batch.spans[i] != nil && !slices.Contains(spans, q.batch.spans[i]) {
			spans = append(spans, q.batch.spans[i])
		}
	}
	if spans == nil {
		return func() {}
	}
	q.timed++
	k := &Kernel{ID: q.timed, Spans: spans}
	k.start = k.mark(q.device)
	return func() {
		k.end = k.mark(q.device)
		for _, s := range spans {
			s.kernels = append(s.kernels, k)
		}
	}
}

func (k *Kernel) mark(device kernels.Device) kernels.Mark {
	m := device.Mark()
	runtime.AddCleanup(k, func(m kernels.Mark) { _ = kernels.Attempt(m.Close) }, m) // A failed device must not end the process.
	return m
}
