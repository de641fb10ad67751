package cuda

import (
	"fmt"
	"math"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

// A kernel names a KERNEL in src/source.cu.
type kernel struct{ source, name string }

// floatKernels names the pair that FLOAT_KERNELS defines, indexed by DType.
func floatKernels(source, name string) [2]kernel {
	return [2]kernel{kernels.Float32: {source, name + "_f32"}, kernels.BFloat16: {source, name + "_bf16"}}
}

// A grid is the size of a launch: x·y·z blocks of so many threads, each with
// shared bytes of dynamic shared memory. On Hopper, runs of blocks along x may form
// clusters of a size. A y, z or cluster of 0 means 1.
type grid struct{ x, y, z, threads, shared, cluster int }

// mostInCluster is the size of the largest cluster that the GPU launches.
func (b *Backend) mostInCluster() int {
	if b.gpu.Capability == 90 {
		return 8
	}
	return 1
}

// reservedSharedBytes is the shared memory that the system keeps for each block.
const reservedSharedBytes = 1024

// sharedBytesPerBlock returns the most shared memory that each of so many blocks on one multiprocessor can have.
func sharedBytesPerBlock(gpu driver.Properties, resident int) int {
	return (gpu.SharedBytes+reservedSharedBytes)/resident - reservedSharedBytes
}

// maxGridYZ is the most that a grid's y or z may be.
const maxGridYZ = 65535

// A function is a loaded kernel.
type function struct {
	handle        driver.Function
	allowedShared int
}

// A command is one piece of work for the stream: a launch, with its arguments as
// data; a vendor's call, with its key as data; or an upload of data.
type command struct {
	launch   driver.Launch
	vendor   func(stream uintptr) error
	uploadTo kernels.Addr
	data     []byte
	// footprint is the memory that it may use. If empty, that is any.
	footprint []region
}

// launch queues a kernel of ours. A must have the layout of its parameter.
func launch[A any](b *Backend, k kernel, g grid, args *A) {
	b.launchBytes(k, g, bytesOf(args))
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func bytesOfSlice[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*int(unsafe.Sizeof(values[0])))
}

func (b *Backend) launchBytes(k kernel, g grid, args []byte) {
	if g.x > math.MaxInt32 || max(g.y, g.z) > maxGridYZ {
		check(fmt.Errorf("kernel %s needs %d×%d×%d blocks, more than a launch can have", k.name, g.x, max(g.y, 1), max(g.z, 1)))
	}
	f := b.functions[k]
	if f == nil {
		f = b.load(k, len(args))
	}
	b.allowShared(f, g.shared)
	b.arguments = append(b.arguments[:0], args...) // The copy lets args stay on the stack.
	b.submit(&command{data: b.arguments, launch: driver.Launch{
		Function: f.handle,
		Geometry: driver.Geometry{
			Grid:        [3]uint32{uint32(g.x), uint32(max(g.y, 1)), uint32(max(g.z, 1))},
			Block:       [3]uint32{uint32(g.threads), 1, 1},
			SharedBytes: uint32(g.shared),
		},
		Early: b.earlyLaunch, Cluster: g.cluster,
	}})
}

func (b *Backend) allowShared(f *function, bytes int) {
	if bytes > f.allowedShared {
		check(b.gpu.AllowShared(f.handle, bytes))
		f.allowedShared = bytes
	}
}

// enqueue queues a call into a vendor's library. issue must put the call on the
// stream that it is given, and may run later, twice, or never: a graph replays
// the last call in its place while key, which must not be empty, is the same.
// So key holds the plan's identity and every address and scalar.
func (b *Backend) enqueue(key []byte, issue func(stream uintptr) error) {
	b.arguments = append(b.arguments[:0], key...)
	b.submit(&command{vendor: issue, data: b.arguments})
}

func (b *Backend) submit(c *command) {
	if b.holder != nil {
		c.footprint = b.footprint
		b.holder.hold(c)
		return
	}
	check(b.issue(b.stream, c))
}

func (b *Backend) issue(stream driver.Stream, c *command) error {
	switch {
	case c.vendor != nil:
		return c.vendor(uintptr(stream))
	case c.uploadTo != 0:
		return b.staging.send(b.gpu, stream, c.uploadTo, c.data)
	}
	return b.gpu.Launch(stream, &c.launch, c.data)
}

// load finds a kernel on its first use.
func (b *Backend) load(k kernel, argumentBytes int) *function {
	module, loaded := b.modules[k.source]
	if !loaded {
		module = must(b.loadModule(k.source))
		b.modules[k.source] = module
	}
	handle, err := b.gpu.Function(module, k.name)
	if err != nil {
		check(fmt.Errorf("kernel %s: %w", k.name, err))
	}
	if bytes, known := b.gpu.ParameterSize(handle); known && bytes != argumentBytes {
		check(fmt.Errorf("kernel %s takes %d bytes, and Go passes %d", k.name, bytes, argumentBytes))
	}
	f := &function{handle: handle}
	b.functions[k] = f
	return f
}

// flag is a bool as a kernel's int.
func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}
