// Package simulator stands in for NVIDIA's driver, so that the CUDA back end can be
// tested on a machine with no GPU. The build tag simulator selects it.
//
// It has the limits of an sm_86 card, and it interprets PTX, so results are real. It
// is strict where hardware is lenient, to make mistakes show:
//   - An access outside an allocation, or one that is misaligned, loses the context.
//   - Fresh memory holds NaN, as does the target of a cp.async until it is waited for.
//   - A graph runs its nodes as far out of order as their dependencies allow.
//   - A warp runs until it must wait, and warps take turns in changing order.
//
// It has none of Hopper's instructions, says nothing of speed, and knows only the PTX
// instructions that kiln's kernels use. Any other is an error when a kernel is looked up.
package simulator

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The simulated card and its driver.
const (
	capability      = 86
	multiprocessors = 4
	memoryBytes     = 2 << 30
	driverVersion   = 12000
	newestPTX       = "8.0"

	mostThreads        = 1024
	mostParameterBytes = 4096
	// A block gets more than defaultSharedBytes only if its kernel has asked.
	defaultSharedBytes, mostSharedBytes = 48 << 10, 99 << 10
)

// A failure is an error with its CUresult.
type failure struct {
	status int32
	text   string
}

func (f *failure) Error() string { return f.text }

// The values of CUresult that the simulator returns.
const (
	invalidValue   = 1
	outOfMemory    = 2
	invalidPTX     = 218
	unsupportedPTX = 222
	notFound       = 500
	illegalAddress = 700
	launchFailed   = 719
)

// fail ends the driver call that is under way.
func fail(status int32, format string, args ...any) {
	panic(&failure{status, fmt.Sprintf(format, args...)})
}

// A device is the state of the simulated GPU.
type device struct {
	memory
	objects map[uintptr]any
	handles uintptr
	// lastError is the C string that cuGetErrorString gives.
	lastError []byte
	// lost is the failure of a kernel, which every later call repeats.
	lost *failure
	// registers is reused from launch to launch.
	registers []register
}

var (
	mu  sync.Mutex
	gpu = &device{objects: map[uintptr]any{}}
)

// Symbol returns what [Call] knows a function of the driver by, or 0 if it has none of that name.
func Symbol(name string) uintptr { return uintptr(slices.Index(names, name) + 1) }

var names = slices.Sorted(maps.Keys(calls))

// Call calls a function of the driver with the arguments that C would get, and returns its CUresult.
func Call(symbol uintptr, args ...uintptr) (status int32) {
	mu.Lock()
	defer mu.Unlock()
	name := names[symbol-1]
	defer func() {
		if r := recover(); r != nil {
			err, _ := r.(error)
			f, ok := errors.AsType[*failure](err)
			if !ok {
				panic(r)
			}
			if status, gpu.lastError = f.status, append([]byte(f.text), 0); status >= illegalAddress {
				gpu.lost = f
			}
		}
	}()
	if gpu.lost != nil && name != "cuGetErrorString" {
		panic(gpu.lost)
	}
	calls[name](gpu, args)
	return 0
}

// at turns an argument back into the pointer that it was.
func at[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

func hostBytes(address, n uintptr) []byte { return unsafe.Slice(at[byte](address), n) }

func addressOf[T any](values []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(values))) }

// create stores a handle to a new object where result points.
func (d *device) create(result uintptr, object any) {
	d.handles++
	d.objects[d.handles], *at[uintptr](result) = object, d.handles
}

func find[T any](d *device, handle uintptr) *T {
	object, ok := d.objects[handle].(*T)
	if !ok {
		fail(invalidValue, "%d is no handle of a %T", handle, object)
	}
	return object
}

func destroy[T any](d *device, a []uintptr) {
	find[T](d, a[0])
	delete(d.objects, a[0])
}

// gives is a call whose only effect is a constant result.
func gives[T any](value T) func(*device, []uintptr) {
	return func(_ *device, a []uintptr) { *at[T](a[0]) = value }
}

func nothing(*device, []uintptr) {}

// attributes are by CUdevice_attribute. The others are 0.
var attributes = map[uintptr]int32{
	16: multiprocessors, 75: capability / 10, 76: capability % 10, 97: mostSharedBytes,
}

// calls has the driver's functions. Work is done at once, unless its stream is capturing.
var calls = map[string]func(d *device, a []uintptr){
	"cuInit":                   nothing,
	"cuCtxSetCurrent":          nothing,
	"cuDriverGetVersion":       gives[int32](driverVersion),
	"cuDeviceGetCount":         gives[int32](1),
	"cuDeviceGet":              gives[int32](0),
	"cuDeviceTotalMem_v2":      gives[int64](memoryBytes),
	"cuDevicePrimaryCtxRetain": gives[uintptr](1),
	"cuDeviceGetName":          func(_ *device, a []uintptr) { copy(hostBytes(a[0], a[1]), "Simulated GPU") },
	"cuDeviceGetUuid_v2":       func(_ *device, a []uintptr) { copy(hostBytes(a[0], 16), "simulated") },
	"cuDeviceGetAttribute":     func(_ *device, a []uintptr) { *at[int32](a[0]) = attributes[a[1]] },
	"cuGetErrorString":         func(d *device, a []uintptr) { *at[uintptr](a[1]) = addressOf(d.lastError) },

	"cuMemGetInfo_v2": func(d *device, a []uintptr) { *at[int](a[0]), *at[int](a[1]) = memoryBytes-d.used, memoryBytes },
	"cuMemAlloc_v2":   func(d *device, a []uintptr) { *at[uint64](a[0]) = d.allocate(int(a[1])).start },
	"cuMemFree_v2":    func(d *device, a []uintptr) { d.free(uint64(a[0])) },
	"cuMemHostAlloc":  func(d *device, a []uintptr) { *at[uintptr](a[0]) = addressOf(d.allocate(int(a[1])).data) },
	"cuMemHostGetDevicePointer_v2": func(d *device, a []uintptr) {
		i := slices.IndexFunc(d.allocations, func(m allocation) bool { return addressOf(m.data) == a[1] })
		*at[uint64](a[0]) = d.allocations[i].start
	},
	"cuMemcpyDtoH_v2": func(d *device, a []uintptr) { copy(hostBytes(a[0], a[2]), d.global(uint64(a[1]), int(a[2]))) },
	"cuMemcpyHtoDAsync_v2": func(d *device, a []uintptr) {
		find[stream](d, a[3]).mustNotCapture()
		copy(d.global(uint64(a[0]), int(a[2])), hostBytes(a[1], a[2]))
	},

	"cuStreamCreate":             func(d *device, a []uintptr) { d.create(a[0], new(stream)) },
	"cuStreamCreateWithPriority": func(d *device, a []uintptr) { d.create(a[0], new(stream)) },
	"cuStreamQuery":              func(d *device, a []uintptr) { find[stream](d, a[0]).mustNotCapture() },
	"cuStreamSynchronize":        func(d *device, a []uintptr) { find[stream](d, a[0]).mustNotCapture() },
	"cuEventCreate":              func(d *device, a []uintptr) { d.create(a[0], new(time.Time)) },
	"cuEventRecord":              func(d *device, a []uintptr) { *find[time.Time](d, a[0]) = time.Now() },
	"cuEventSynchronize":         func(d *device, a []uintptr) { find[time.Time](d, a[0]) },
	"cuEventDestroy_v2":          destroy[time.Time],
	"cuEventElapsedTime": func(d *device, a []uintptr) {
		*at[float32](a[0]) = float32(find[time.Time](d, a[2]).Sub(*find[time.Time](d, a[1])).Seconds() * 1e3)
	},

	"cuModuleLoadData": func(d *device, a []uintptr) { d.create(a[0], parseModule(unix.BytePtrToString(at[byte](a[1])))) },
	"cuModuleGetFunction": func(d *device, a []uintptr) {
		d.create(a[0], find[module](d, a[1]).compile(unix.BytePtrToString(at[byte](a[2])), &d.memory))
	},
	"cuFuncGetAttribute": func(d *device, a []uintptr) {
		k := find[kernel](d, a[2])
		*at[int32](a[0]) = int32([]int{k.mostThreads, k.staticShared}[a[1]])
	},
	"cuFuncSetAttribute": func(d *device, a []uintptr) { find[kernel](d, a[0]).allowShared(int(a[2])) },
	"cuFuncGetParamInfo": func(d *device, a []uintptr) {
		p := find[kernel](d, a[0]).parameters[a[1]]
		*at[int](a[2]), *at[int](a[3]) = p.offset, p.size
	},
	"cuOccupancyMaxActiveBlocksPerMultiprocessor": gives[int32](2),
	"cuLaunchKernelEx":                            (*device).launch,

	"cuStreamBeginCapture_v2":           (*device).beginCapture,
	"cuStreamEndCapture":                (*device).endCapture,
	"cuStreamGetCaptureInfo_v2":         (*device).captureInfo,
	"cuStreamUpdateCaptureDependencies": (*device).setDependencies,
	"cuGraphInstantiateWithFlags":       (*device).instantiate,
	"cuGraphExecKernelNodeSetParams_v2": (*device).patch,
	"cuGraphLaunch":                     (*device).launchGraph,
	"cuGraphDestroy":                    destroy[graph],
	"cuGraphExecDestroy":                destroy[graph],
}

// geometry is the size of a launch, as the driver's structs hold it.
type geometry struct {
	grid, block [3]uint32
	shared      uint32
}

func (g geometry) threads() int { return int(g.block[0]) * int(g.block[1]) * int(g.block[2]) }

// A launch is a kernel with a copy of its arguments.
type launch struct {
	*kernel
	geometry
	arguments []byte
}

// newLaunch checks the card's limits. pointers is the address of an array that points to each argument.
func newLaunch(k *kernel, g geometry, pointers uintptr) launch {
	switch {
	case slices.Min(g.grid[:]) == 0 || g.grid[0] > math.MaxInt32 || max(g.grid[1], g.grid[2]) > math.MaxUint16:
		fail(invalidValue, "%s has a grid of %v", k.name, g.grid)
	case g.threads() == 0 || g.threads() > k.mostThreads || g.block[2] > 64:
		fail(invalidValue, "%s has blocks of %v, and takes at most %d threads", k.name, g.block, k.mostThreads)
	case int(g.shared) > k.allowedShared:
		fail(invalidValue, "%s has %d bytes of dynamic shared memory, and is allowed %d", k.name, g.shared, k.allowedShared)
	}
	l := launch{k, g, make([]byte, k.parameterBytes)}
	for i, argument := range unsafe.Slice(at[uintptr](pointers), len(k.parameters)) {
		copy(l.arguments[k.parameters[i].offset:], hostBytes(argument, uintptr(k.parameters[i].size)))
	}
	return l
}

func (k *kernel) allowShared(bytes int) {
	if k.staticShared+bytes > mostSharedBytes {
		fail(invalidValue, "%s asks for %d bytes of shared memory, and the card has %d", k.name, k.staticShared+bytes, mostSharedBytes)
	}
	k.allowedShared = bytes
}

func (d *device) launch(a []uintptr) {
	config := at[struct { // a CUlaunchConfig
		geometry
		stream, attributes uintptr
		attributeCount     uint32
	}](a[0])
	if config.attributeCount > 0 {
		fail(invalidValue, "an sm_%d card takes none of Hopper's launch attributes", capability)
	}
	s, l := find[stream](d, config.stream), newLaunch(find[kernel](d, a[1]), config.geometry, a[2])
	d.submit(s, func(d *device) { d.run(l) })
}

// submit does work at once, or makes it a node of the graph that the stream is capturing.
func (d *device) submit(s *stream, work func(*device)) {
	if s.capturing == nil {
		work(d)
		return
	}
	s.capturing.nodes = append(s.capturing.nodes, node{work, s.ends})
	s.ends = []int{len(s.capturing.nodes)}
}
