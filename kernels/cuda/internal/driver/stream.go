package driver

import (
	"errors"
	"math"
	"time"
	"unsafe"
)

const (
	streamNonBlocking  = 1 // CU_STREAM_NON_BLOCKING
	eventDisableTiming = 2 // CU_EVENT_DISABLE_TIMING
	hostAllocDeviceMap = 2 // CU_MEMHOSTALLOC_DEVICEMAP
)

// NewStream returns a stream for work.
func (c *Context) NewStream() (Stream, error) {
	stream, err := c.get("cuStreamCreate", workStreamFlags)
	return Stream(stream), err
}

// NewCaptureStream returns a stream that keeps order with no other.
func (c *Context) NewCaptureStream() (Stream, error) {
	stream, err := c.get("cuStreamCreate", streamNonBlocking)
	return Stream(stream), err
}

// NewUrgentStream returns a stream that keeps order with no other, and whose kernels go first.
func (c *Context) NewUrgentStream() (Stream, error) {
	highest := -100 // the driver takes the nearest priority that it has
	stream, err := c.get("cuStreamCreateWithPriority", streamNonBlocking, uintptr(highest))
	return Stream(stream), err
}

// Idle reports whether a stream has finished all its work.
func (c *Context) Idle(s Stream) (bool, error) {
	const notReady Status = 600 // CUDA_ERROR_NOT_READY
	err := c.call("cuStreamQuery", uintptr(s))
	if errors.Is(err, notReady) {
		return false, nil
	}
	return err == nil, err
}

// FreeMemory returns the bytes of device memory that no process holds.
func (c *Context) FreeMemory() (int64, error) {
	free, err := c.get("cuMemGetInfo_v2", addressOf(&c.out[1]))
	return int64(free), err
}

// AllocHost returns page-locked memory, and its address on the device.
func (c *Context) AllocHost(bytes int) ([]byte, uint64, error) {
	host, err := c.get("cuMemHostAlloc", uintptr(bytes), hostAllocDeviceMap)
	if err != nil {
		return nil, 0, err
	}
	memory := unsafe.Slice(pointerIn[byte](&c.out[0]), bytes)
	device, err := c.get("cuMemHostGetDevicePointer_v2", host, 0)
	return memory, uint64(device), err
}

// Upload queues a copy from memory that [Context.AllocHost] returned.
func (c *Context) Upload(s Stream, dst uint64, src []byte) error {
	return c.call("cuMemcpyHtoDAsync_v2", uintptr(dst), c.pin(src), uintptr(len(src)), uintptr(s))
}

// NewEvent returns an event, which is cheaper if it is not timed.
func (c *Context) NewEvent(timed bool) (Event, error) {
	flags := uintptr(eventDisableTiming)
	if timed {
		flags = 0
	}
	event, err := c.get("cuEventCreate", flags)
	return Event(event), err
}

// Record places an event after the stream's work so far.
func (c *Context) Record(e Event, s Stream) error {
	return c.call("cuEventRecord", uintptr(e), uintptr(s))
}

// WaitEvent returns when the work before the event is done.
func (c *Context) WaitEvent(e Event) error { return c.call("cuEventSynchronize", uintptr(e)) }

// Elapsed returns the time between two finished events.
func (c *Context) Elapsed(start, end Event) (time.Duration, error) {
	bits, err := c.get("cuEventElapsedTime", uintptr(start), uintptr(end))
	return time.Duration(float64(math.Float32frombits(uint32(bits))) * float64(time.Millisecond)), err
}

// DestroyEvent releases an event.
func (c *Context) DestroyEvent(e Event) error { return c.call("cuEventDestroy_v2", uintptr(e)) }
