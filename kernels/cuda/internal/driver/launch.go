package driver

// Geometry is the size of a launch, laid out as the driver's structs have it.
type Geometry struct {
	Grid, Block [3]uint32
	SharedBytes uint32
}

// WordBytes divides the size of every launch's arguments.
const WordBytes = 8

// A Launch is a kernel call but for the bytes of its arguments.
type Launch struct {
	Function Function
	Geometry
	// Words is set if each word of the arguments is a parameter. Otherwise they
	// are all one parameter.
	Words bool
	// Early lets the kernel be scheduled while the one before it is finishing.
	// It must execute griddepcontrol.wait before it touches memory.
	Early bool
	// Cluster, if above 1, is how many blocks along x form a cluster. That needs sm_90.
	Cluster int
}

// launchConfig is a CUlaunchConfig.
type launchConfig struct {
	geometry       Geometry
	stream         Stream
	attributes     uintptr
	attributeCount uint32
}

// launchAttribute is a CUlaunchAttribute.
type launchAttribute struct {
	id, _ uint32
	value [16]int32
}

// nodeParams is a CUDA_KERNEL_NODE_PARAMS_v2.
type nodeParams struct {
	function   Function
	geometry   Geometry
	parameters uintptr
	_          [3]uintptr
}

const (
	clusterDimension                = 4 // CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
	programmaticStreamSerialization = 6 // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
	maxThreadsPerBlock              = 0 // CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
	staticSharedBytes               = 1 // CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
	maxDynamicSharedBytes           = 8 // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
)

// launchState is the memory that the driver reads during a launch.
type launchState struct {
	config     launchConfig
	attributes [2]launchAttribute
	node       nodeParams
	pointers   []uintptr
	after      []Node
}

// parameters returns the address of an array that points to each parameter.
func (c *Context) parameters(l *Launch, args []byte) uintptr {
	base := c.pin(args)
	pointers := append(c.launch.pointers[:0], base)
	for offset := WordBytes; l.Words && offset < len(args); offset += WordBytes {
		pointers = append(pointers, base+uintptr(offset))
	}
	c.launch.pointers = pointers
	return addressOf(&pointers[0])
}

// launchWithAttributes starts a kernel, with all that a Launch can ask for.
func (c *Context) launchWithAttributes(s Stream, l *Launch, args []byte) error {
	state := &c.launch
	attributes := state.attributes[:0]
	if l.Early {
		attributes = append(attributes, launchAttribute{id: programmaticStreamSerialization, value: [16]int32{1}})
	}
	if l.Cluster > 1 {
		attributes = append(attributes, launchAttribute{id: clusterDimension, value: [16]int32{int32(l.Cluster), 1, 1}})
	}
	state.config = launchConfig{l.Geometry, s, addressOf(&state.attributes[0]), uint32(len(attributes))}
	return c.call("cuLaunchKernelEx", addressOf(&state.config), uintptr(l.Function), c.parameters(l, args), 0)
}

// AllowShared raises a kernel's limit on dynamic shared memory.
func (c *Context) AllowShared(f Function, bytes int) error {
	return c.call("cuFuncSetAttribute", uintptr(f), maxDynamicSharedBytes, uintptr(bytes))
}

// ParameterSize returns the size of a kernel's first parameter, which drivers
// tell from CUDA 12.4 on.
func (c *Context) ParameterSize(f Function) (bytes int, known bool) {
	err := c.call("cuFuncGetParamInfo", uintptr(f), 0, addressOf(&c.out[1]), addressOf(&c.out[2]))
	return int(c.out[2]), err == nil
}

// MaxThreads returns the largest block that a kernel can be launched with.
func (c *Context) MaxThreads(f Function) (int, error) {
	threads, err := c.get("cuFuncGetAttribute", maxThreadsPerBlock, uintptr(f))
	return int(threads), err
}

// StaticShared returns the bytes of a kernel's __shared__ arrays of fixed size.
func (c *Context) StaticShared(f Function) (int, error) {
	bytes, err := c.get("cuFuncGetAttribute", staticSharedBytes, uintptr(f))
	return int(bytes), err
}

// Resident returns how many blocks of a kernel with no dynamic shared memory fit on a multiprocessor.
func (c *Context) Resident(f Function, threads int) (int, error) {
	blocks, err := c.get("cuOccupancyMaxActiveBlocksPerMultiprocessor", uintptr(f), uintptr(threads), 0)
	return int(blocks), err
}
