// Package nccl is the part of NCCL 2.18 and later that kiln uses.
//
// Its functions need a thread with the CUDA context. With the build tag simulator, package simulator takes the library's place.
package nccl

import "unsafe"

// Values of ncclDataType_t.
const (
	Uint8   = 1
	Uint32  = 3
	Int64   = 4
	Float32 = 7
)

// Values of ncclRedOp_t.
const (
	Sum = 0
	Max = 2
	Min = 3
)

// inProgress is the one ncclResult_t beside 0 that is no failure.
const inProgress = 7

// An ID tells the ranks of a job where to find each other.
type ID struct{ Bytes [128]byte }

// NewID starts listening for the other ranks. If NCCL_COMM_ID is set it only reads the address there.
func (l *Library) NewID() (ID, error) {
	id := new(ID)
	err := l.call("ncclGetUniqueId", uintptr(unsafe.Pointer(id)))
	return *id, err
}

// A Comm is an ncclComm_t.
type Comm struct {
	lib    *Library
	handle uintptr
}

// Join returns once all ranks have called it.
func (l *Library) Join(id ID, rank, size int) (*Comm, error) {
	c := &Comm{lib: l}
	return c, l.join(&c.handle, size, id, rank)
}

// Duplicate returns another communicator of the same ranks. All call it.
func (c *Comm) Duplicate(rank int) (*Comm, error) {
	other := &Comm{lib: c.lib}
	return other, c.lib.call("ncclCommSplit", c.handle, 0, uintptr(rank), uintptr(unsafe.Pointer(&other.handle)), 0)
}

// AllReduce queues a reduction in place.
func (c *Comm) AllReduce(data uintptr, count int, element, op, stream uintptr) error {
	return c.lib.call("ncclAllReduce", data, data, uintptr(count), element, op, c.handle, stream)
}

// AllGather queues the gathering at all of so many bytes from each rank's own.
func (c *Comm) AllGather(own, all uintptr, bytes int, stream uintptr) error {
	return c.lib.call("ncclAllGather", own, all, uintptr(bytes), Uint8, c.handle, stream)
}

// Broadcast queues a broadcast in place.
func (c *Comm) Broadcast(data uintptr, bytes, root int, stream uintptr) error {
	return c.lib.call("ncclBroadcast", data, data, uintptr(bytes), Uint8, uintptr(root), c.handle, stream)
}

// Err returns a failure of the network or of another rank, if NCCL has noticed one.
func (c *Comm) Err() error {
	status := new(int32)
	if err := c.lib.call("ncclCommGetAsyncError", c.handle, uintptr(unsafe.Pointer(status))); err != nil || *status == inProgress {
		return err
	}
	return c.lib.failure("NCCL", *status)
}

// Abort ends the communicator's kernels, which then leave their results unfinished, and frees it.
func (c *Comm) Abort() { _ = c.lib.call("ncclCommAbort", c.handle) }

// Destroy frees the communicator, once all that it has sent is on its way.
func (c *Comm) Destroy() error { return c.lib.call("ncclCommDestroy", c.handle) }
