package ops

import "kiln/ops/internal/pool"

// Discard gives tensors up now, sooner than the collector would find them. It is
// never needed: a temporary that nothing can reach costs no memory.
// Views and values saved for Backward are not affected. Using a discarded tensor
// is an error; discarding it again, or discarding nil, does nothing.
func Discard(tensors ...*Tensor) {
	for _, t := range tensors {
		if t != nil && t.store != nil && !t.discarded.Swap(true) {
			backend.Release(&t.store.Buffer)
		}
	}
}

// MemoryInUse returns the bytes of all the tensors that can still be reached.
func MemoryInUse() int64 {
	needDevice("MemoryInUse")
	backend.Memory((*pool.Pool).Collect)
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
	stats := MemoryStats{Capacity: device.Capacity()}
	backend.Memory(func(p *pool.Pool) { stats.InUse, stats.Peak, stats.Reserved = p.Stats() })
	return stats
}

// ResetPeakMemory starts a new measurement of MemoryStats.Peak.
func ResetPeakMemory() {
	needDevice("ResetPeakMemory")
	backend.Memory(func(p *pool.Pool) {
		p.Collect()
		p.ResetPeak()
	})
}

// EmptyCache gives idle memory back to the device, for other programs to use.
func EmptyCache() {
	needDevice("EmptyCache")
	backend.Memory((*pool.Pool).Empty)
}
