package ops

import (
	"slices"
	"sync"
	"sync/atomic"

	"kiln/kernels"
	"kiln/ops/internal/pool"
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
	if err := memory.Take(&s.Buffer); err != nil {
		c.failf("%v", err)
	}
	return s
}

// wrote notes a write in place. keptShadow says that it went to a fresh shadow too.
func (s *storage) wrote(keptShadow bool) {
	s.version.Add(1)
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
			Dst: kernels.View{Addr: s.shadow.Addr, DType: BFloat16, Shape: all, Strides: unit},
			A:   kernels.View{Addr: s.Addr, DType: Float32, Shape: all, Strides: unit},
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
	return t.store.shadow.Addr + kernels.Addr(2*t.offset)
}

// Discard gives tensors up now, sooner than the collector would find them. It is
// never needed, but lowers the peak memory of a layer with large temporaries.
// Views and values saved for Backward are not affected. Using a discarded tensor
// is an error; discarding it again, or discarding nil, does nothing.
func Discard(tensors ...*Tensor) {
	for _, t := range tensors {
		if t != nil && t.store != nil && !t.discarded.Swap(true) {
			memory.Release(&t.store.Buffer)
		}
	}
}

// MemoryInUse returns the bytes of all the tensors that can still be reached.
func MemoryInUse() int64 {
	needDevice("MemoryInUse")
	memory.Collect()
	return Memory().InUse
}

// MemoryStats describes the device's memory, in bytes.
type MemoryStats struct {
	// InUse is held by tensors, including dead ones that have not been found yet.
	// Peak is the most that it has been since ResetPeakMemory.
	InUse, Peak int64
	// Reserved is InUse and the idle blocks kept for new tensors.
	Reserved int64
	Capacity int64
}

// Memory describes the device's memory, without looking for dead tensors.
func Memory() MemoryStats {
	needDevice("Memory")
	inUse, peak, reserved := memory.Stats()
	return MemoryStats{inUse, peak, reserved, backend.Capacity()}
}

// ResetPeakMemory starts a new measurement of MemoryStats.Peak.
func ResetPeakMemory() {
	needDevice("ResetPeakMemory")
	memory.Collect()
	memory.ResetPeak()
}

// EmptyCache gives idle memory back to the device, for other programs to use.
func EmptyCache() {
	needDevice("EmptyCache")
	memory.Empty()
}

// Underlying returns all the memory that t is a view of, as a vector with no history,
// and where in it t begins. [Tensor.AsStrided] is the way back.
func (t *Tensor) Underlying() (all *Tensor, offset int) {
	c := begin("Underlying", t)
	defer c.end()
	return c.result(c.at(t, rowMajor([]int{t.store.Bytes / t.dtype.Size()}))), t.offset
}

// AsStrided returns a view, with no history, of t, which is a contiguous vector:
// element (i, j, ...) is t's element offset + i·strides[0] + j·strides[1] + ...
func (t *Tensor) AsStrided(offset int, shape, strides []int) *Tensor {
	c := begin("AsStrided", t)
	defer c.end()
	c.checkShape(shape)
	ok := t.rank() == 1 && t.liesLike(rowMajor(t.shape)) && len(shape) == len(strides) && offset >= 0
	empty, room := product(shape) == 0, t.count()-1-offset
	for axis := 0; ok && axis < len(shape); axis++ {
		steps := shape[axis] - 1
		ok = strides[axis] >= 0 && (empty || steps == 0 || strides[axis] <= room/steps)
		room -= steps * strides[axis]
	}
	if !ok || room < 0 && !empty {
		c.failf("shape %v with strides %v from %d does not lie within a contiguous vector of shape %v", shape, strides, offset, t.shape)
	}
	return c.result(c.at(t, geometry{t.offset + offset, slices.Clone(shape), slices.Clone(strides)}))
}

// Storage identifies the memory that t shares with its views, and gives its size.
func (t *Tensor) Storage() (id uint64, bytes int64) {
	if t.present("Storage").discarded.Load() {
		return t.store.id, 0
	}
	return t.store.id, int64(t.store.Bytes)
}
