package ops

import (
	"sync"
	"sync/atomic"

	"kiln/kernels"
	"kiln/ops/internal/pool"
	"kiln/ops/internal/queue"
)

// A storage is the memory that a tensor shares with its views. Each handle
// counts as one of its holders.
type storage struct {
	pool.Buffer
	id uint64
	// version counts writes in place.
	version atomic.Uint64
	// learned is set for a parameter's storage, which may have a shadow.
	learned atomic.Bool

	// whole is the exact value of a Scalar that is a whole number, or nil.
	whole *float64

	mu sync.Mutex
	// shadow is a bfloat16 copy of all the elements, kept so that a step in BF16
	// casts no weights. Optimizers write both.
	shadow      *storage
	shadowFresh bool
}

var storageCount atomic.Uint64

func (c *call) newStorage(bytes int, shape []int) *storage {
	s := &storage{id: storageCount.Add(1)}
	s.Bytes, s.Op, s.Shape = bytes, c.op, shape
	if err := backend.Take(&s.Buffer); err != nil {
		c.failf("%v", err)
	}
	return s
}

// addr is the virtual address by which the back end knows s.
func (s *storage) addr() kernels.Addr { return queue.Address(&s.Buffer) }

// wrote notes a write in place. keptShadow says that it went to a fresh shadow too.
func (s *storage) wrote(keptShadow bool) {
	if s.version.Add(1); !s.learned.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shadow != nil {
		s.shadow.version.Add(1)
		s.shadowFresh = s.shadowFresh && keptShadow
	}
}

// shadowOf returns t, a float32 parameter or a view of one, as bfloat16.
func (c *call) shadowOf(t *Tensor) *Tensor {
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shadow == nil {
		s.shadow = c.newStorage(s.Bytes/2, s.Shape)
	}
	if !s.shadowFresh {
		all, unit := []int{s.Bytes / 4}, []int{1}
		backend.Map(kernels.Map{
			Op:  kernels.Copy,
			Dst: kernels.View{Addr: s.shadow.addr(), DType: BFloat16, Shape: all, Strides: unit},
			A:   kernels.View{Addr: s.addr(), DType: Float32, Shape: all, Strides: unit},
		})
		s.shadowFresh = true
	}
	return c.own(s.shadow.handle(BFloat16, t.geometry))
}

// shadowAddr returns where t lies in its storage's shadow, or 0 if that is not fresh.
func (t *Tensor) shadowAddr() kernels.Addr {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	if !t.store.shadowFresh {
		return 0
	}
	return t.store.shadow.addr() + kernels.Addr(2*t.offset)
}
