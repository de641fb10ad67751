//go:build cu

package driver

import (
	"reflect"
	"unsafe"

	"gorgonia.org/cu"
)

// Binding names the package that memory, modules and launches go through.
const Binding = "gorgonia.org/cu"

// Work keeps order with the default stream, on which users of cu launch.
const workStreamFlags = 0

// recast converts between a handle and cu's struct around it, whose field is hidden.
func recast[To, From any](from From) To { return *(*To)(unsafe.Pointer(&from)) }

// translate gives an error of cu, whose type is a hidden CUresult, as [Context.call] would.
func (c *Context) translate(call string, err error) error {
	if value := reflect.ValueOf(err); err != nil && value.CanInt() {
		return c.failure(call, Status(value.Int()))
	}
	return err
}

// Alloc returns device memory.
func (c *Context) Alloc(bytes int) (uint64, error) {
	addr, err := cu.MemAlloc(int64(bytes))
	return uint64(addr), c.translate("cuMemAlloc", err)
}

// Free returns memory that no work is using.
func (c *Context) Free(addr uint64) error {
	return c.translate("cuMemFree", cu.MemFree(cu.DevicePtr(addr)))
}

// Download copies to the host from memory that no work is writing.
func (c *Context) Download(dst []byte, src uint64) error {
	return c.translate("cuMemcpyDtoH", cu.MemcpyDtoH(unsafe.Pointer(&dst[0]), cu.DevicePtr(src), int64(len(dst))))
}

// Wait returns when the stream's work is done.
func (c *Context) Wait(s Stream) error {
	return c.translate("cuStreamSynchronize", recast[cu.Stream](s).Synchronize())
}

// Load makes a module of a cubin or of PTX.
func (c *Context) Load(image []byte) (Module, error) {
	module, err := cu.LoadData(string(image))
	return recast[Module](module), c.translate("cuModuleLoadData", err)
}

// Function finds a kernel in a module.
func (c *Context) Function(m Module, name string) (Function, error) {
	function, err := recast[cu.Module](m).Function(name)
	return recast[Function](function), c.translate("cuModuleGetFunction", err)
}

// Launch starts a kernel, and ignores Early unless the kernel has clusters. cu copies 8 bytes for
// each parameter and lays them end to end, so a struct arrives whole if it is passed word by word.
func (c *Context) Launch(s Stream, l *Launch, args []byte) error {
	if l.Cluster > 1 { // cu cannot launch clusters.
		return c.launchWithAttributes(s, l, args)
	}
	words := make([]unsafe.Pointer, len(args)/WordBytes)
	for i := range words {
		words[i] = unsafe.Pointer(&args[i*WordBytes])
	}
	return c.translate("cuLaunchKernel", recast[cu.Function](l.Function).Launch(
		int(l.Grid[0]), int(l.Grid[1]), int(l.Grid[2]), int(l.Block[0]), int(l.Block[1]), int(l.Block[2]),
		int(l.SharedBytes), recast[cu.Stream](s), words))
}
