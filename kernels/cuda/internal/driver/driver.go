// Package driver is the part of the CUDA driver API that kiln uses.
//
// libcuda is opened at run time, with no cgo. With the build tag cu, memory,
// modules and launches go through gorgonia.org/cu instead, on the same context.
// With the build tag simulator, package simulator takes libcuda's place.
package driver

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Handles of the driver's objects.
type (
	// Stream is a CUstream.
	Stream uintptr
	// Event is a CUevent.
	Event uintptr
	// Module is a CUmodule.
	Module uintptr
	// Function is a CUfunction.
	Function uintptr
)

// ErrNoDevice means that the machine has no NVIDIA driver, or no GPU for it.
var ErrNoDevice = errors.New("no NVIDIA GPU")

// Properties describe a GPU and its driver.
type Properties struct {
	Name string
	// Capability is 10·major + minor: 90 for an H100.
	Capability      int
	Multiprocessors int
	// SharedBytes is the most shared memory that a block can be given.
	SharedBytes int
	Memory      int64
	// Version is the newest CUDA that the driver runs, as 1000·major + 10·minor.
	Version int
	// Integrated is set if the GPU's memory is the system's.
	Integrated bool
	// Portable is set if kernels must be given as PTX, whatever the Capability.
	Portable bool
}

// portableSetting is the environment variable that, when it is 1, makes any GPU pass for
// an sm_86 that takes only PTX. A Hopper then runs the code that all other cards get.
const portableSetting = "KILN_CUDA_PORTABLE"

// A Context is a GPU's primary context. Its methods need the calling goroutine
// to be locked to its thread since [Context.MakeCurrent], and one caller at a time.
type Context struct {
	Properties
	library, handle uintptr
	symbols         map[string]uintptr

	// C reads and writes these, which being on the heap do not move. Reusing
	// them keeps calls free of allocation.
	words  [12]uintptr
	out    [3]uint64
	pinned []byte
	launch launchState

	tensorMap tensorMapState
}

// Open returns the primary context of a GPU.
func Open(ordinal int) (*Context, error) {
	library, err := openLibrary()
	if err != nil {
		return nil, fmt.Errorf("%w: the driver does not load: %w", ErrNoDevice, err)
	}
	c := &Context{library: library, symbols: map[string]uintptr{}}
	if err := c.call("cuInit", 0); errors.Is(err, noDevice) || errors.Is(err, stubLibrary) {
		return nil, fmt.Errorf("%w: %w", ErrNoDevice, err)
	} else if err != nil {
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w", err)
	}
	count, err := c.get("cuDeviceGetCount")
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= int(count) {
		return nil, fmt.Errorf("%w numbered %d: the driver sees %d", ErrNoDevice, ordinal, count)
	}
	device, err := c.get("cuDeviceGet", uintptr(ordinal))
	if err != nil {
		return nil, err
	}
	if err := c.describe(device); err != nil {
		return nil, err
	}
	c.handle, err = c.get("cuDevicePrimaryCtxRetain", device)
	return c, err
}

// Count returns the number of GPUs, which is 0 if the driver does not start.
func Count() int {
	library, err := openLibrary()
	c := &Context{library: library, symbols: map[string]uintptr{}}
	if err != nil || c.call("cuInit", 0) != nil {
		return 0
	}
	count, _ := c.get("cuDeviceGetCount")
	return int(count)
}

const (
	attributeMultiprocessors = 16 // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attributeIntegrated      = 18 // CU_DEVICE_ATTRIBUTE_INTEGRATED
	attributeMajor           = 75 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attributeMinor           = 76 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attributeSharedOptIn     = 97 // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
)

func (c *Context) describe(device uintptr) error {
	name := make([]byte, 256)
	failure := c.call("cuDeviceGetName", c.pin(name), uintptr(len(name)-1), device)
	number := func(call string, args ...uintptr) int {
		value, err := c.get(call, args...)
		failure = errors.Join(failure, err)
		return int(value)
	}
	attribute := func(which uintptr) int { return number("cuDeviceGetAttribute", which, device) }
	c.Properties = Properties{
		Name:            unix.ByteSliceToString(name),
		Capability:      10*attribute(attributeMajor) + attribute(attributeMinor),
		Multiprocessors: attribute(attributeMultiprocessors),
		SharedBytes:     attribute(attributeSharedOptIn),
		Memory:          int64(number("cuDeviceTotalMem_v2", device)),
		Version:         number("cuDriverGetVersion"),
		Integrated:      attribute(attributeIntegrated) != 0,
		Portable:        Simulated || os.Getenv(portableSetting) == "1",
	}
	if c.Portable {
		c.Capability, c.SharedBytes = min(c.Capability, 86), min(c.SharedBytes, 99<<10)
	}
	return failure
}

// UUID returns what tells the GPU with that number from all others, whichever of them a process can see.
func (c *Context) UUID(ordinal int) ([]byte, error) {
	device, err := c.get("cuDeviceGet", uintptr(ordinal))
	if err != nil {
		return nil, err
	}
	uuid := make([]byte, 16)
	return uuid, c.call("cuDeviceGetUuid_v2", c.pin(uuid), device)
}

// MakeCurrent binds the context to the calling thread.
func (c *Context) MakeCurrent() error { return c.call("cuCtxSetCurrent", c.handle) }

// symbol returns the address of a driver function, or 0 if the driver lacks it.
func (c *Context) symbol(name string) uintptr {
	address, known := c.symbols[name]
	if !known {
		address = lookUp(c.library, name)
		c.symbols[name] = address
	}
	return address
}

func (c *Context) call(name string, args ...uintptr) error {
	return c.invoke(name, copy(c.words[:], args))
}

// get calls a function whose first parameter receives its result.
func (c *Context) get(name string, args ...uintptr) (uintptr, error) {
	c.out[0] = 0
	c.words[0] = addressOf(&c.out[0])
	err := c.invoke(name, 1+copy(c.words[1:], args))
	return uintptr(c.out[0]), err
}

func (c *Context) invoke(name string, count int) error {
	function := c.symbol(name)
	if function == 0 {
		return fmt.Errorf("the NVIDIA driver is too old to have %s", name)
	}
	status := callDriver(function, c.words[:count]...)
	c.pinned = nil
	return c.failure(name, status)
}

// pin returns the address of data, which stays valid through the next call.
func (c *Context) pin(data []byte) uintptr {
	c.pinned = data
	return addressOf(unsafe.SliceData(data))
}

// addressOf is for memory that the Context keeps alive.
func addressOf[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// pointerIn reads a C pointer that a call left in word.
func pointerIn[T any](word *uint64) *T { return *(**T)(unsafe.Pointer(word)) }
