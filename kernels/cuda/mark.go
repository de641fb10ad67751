package cuda

import (
	"time"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

type mark struct {
	b     *Backend
	event driver.Event
}

// Mark notes this point in the order of work, for timing.
func (b *Backend) Mark() kernels.Mark {
	defer b.enter().leave()
	b.flush()
	event := must(b.gpu.NewEvent(true))
	check(b.gpu.Record(event, b.stream))
	return &mark{b, event}
}

func (m *mark) Since(start kernels.Mark) time.Duration {
	defer m.b.enter().leave()
	from := start.(*mark).event
	check(m.b.gpu.WaitEvent(from))
	check(m.b.gpu.WaitEvent(m.event))
	return must(m.b.gpu.Elapsed(from, m.event))
}

func (m *mark) Close() {
	defer m.b.enter().leave()
	if m.event != 0 {
		_ = m.b.gpu.DestroyEvent(m.event) // It fails only on a lost device, which has no events.
		m.event = 0
	}
}
