// Package kernels is the contract between tensors and the devices that compute
// on them. Packages cpu and cuda implement it. It is not meant for programs:
// they use package ops.
//
// A [Backend] works on [View] values over memory that its caller owns. Package
// ops has checked every argument and chosen every layout, so a back end
// validates nothing but indices, which only it can see.
//
// Unless a method says otherwise:
//   - It overwrites its outputs, which do not overlap its inputs.
//   - No output is empty, and no input either.
//   - "Float" is Float32 or BFloat16, and arithmetic is in float32 or better.
//   - An optional operand is absent when its Addr is 0.
//   - Addresses are aligned only to the element size, and offsets need 64 bits.
//   - It may return before the work is done. Work happens in the order of the calls.
//   - It may be called from any goroutine, and from several at once.
//   - It panics with a [*DeviceError] when the device fails. If that wraps
//     [ErrOutOfMemory], it lacked working memory, and can be called again.
//
// Images are (N, C, H, W) in Shape and channels-last in memory: dense in the
// order N, H, W, C. Filters (K, C/groups, R, S) lie the same way.
package kernels

import "time"

// Backend is a device with its kernels.
type Backend interface {
	Device
	Elementwise
	Indexing
	Rows
	Norms
	Products
	Imaging
	Optimizing
	Fusing
}

// Device manages memory and the order of work.
type Device interface {
	// Name is what KILN_DEVICE would say, "cpu" or "cuda:0", and Description is for people.
	Name() string
	Description() string

	// Alloc returns uninitialized memory aligned to 256 bytes, or an error that
	// wraps ErrOutOfMemory. It may be slow: the caller caches.
	Alloc(bytes int) (Addr, error)
	// Free returns memory from Alloc, once earlier work is done with it.
	Free(addr Addr, bytes int)
	// Capacity is the device's memory in bytes.
	Capacity() int64
	// Available is about how many more bytes Alloc can give now. It may be slow.
	Available() int64

	// Upload copies src to the device without waiting for earlier work. The
	// caller may reuse src at once.
	Upload(dst Addr, src []byte)
	// Download waits for earlier work and copies into dst.
	Download(dst []byte, src Addr)
	// CopyAll makes hundreds of copies within the device for the cost of one launch.
	CopyAll(copies []Transfer)
	// Sync waits for earlier work.
	Sync()
	// TakeFault returns and clears the first bad index that finished work met,
	// or nil. It is called after waiting, and costs next to nothing.
	TakeFault() *IndexFault

	// Mark notes this point in the order of work, for timing.
	Mark() Mark
	// NewGraph returns an empty graph.
	NewGraph() Graph
}

// A Transfer is a copy between two addresses from Alloc, or 256-byte aligned within them.
type Transfer struct {
	Dst, Src Addr
	Bytes    int
}

// A Mark is a point in a device's work.
type Mark interface {
	// Since waits for the mark and returns the device time from start to it.
	Since(start Mark) time.Duration
	// Close releases the mark.
	Close()
}

// A Graph speeds up a sequence of calls that repeats. Between Begin and End the
// back end may hold calls back. If they match the last run's it replays them as
// one launch, with whatever scalars, addresses or uploaded bytes have changed.
// The result is always that of the calls that were made this time.
//
// Whatever must wait (Download, Sync, Free, Mark) first runs the calls held so
// far. Graphs do not nest.
type Graph interface {
	Begin()
	// Repeat begins the next section of a run. If the caller promises that its calls
	// are the same as in the last run, the graph may repeat those and report true.
	// Otherwise the caller makes them.
	Repeat(same bool) bool
	End()
	// Close releases what the graph keeps on the device.
	Close()
}

// Compiler is a Backend that runs kernels written by users.
type Compiler interface {
	// Compile builds source, whose errors are reported against name, and
	// returns its kernels.
	Compile(name, source string) ([]UserKernel, error)
}

// A UserKernel is one __global__ function.
type UserKernel interface {
	Name() string
	// Params gives each parameter's C type, such as "const float *" or "int".
	Params() []string
	// Check returns the error that Launch would give for these sizes.
	Check(grid, block [3]int, sharedBytes int) error
	// Launch takes each argument as the little-endian bytes of its parameter.
	Launch(grid, block [3]int, sharedBytes int, args [][]byte) error
}
