package ops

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
