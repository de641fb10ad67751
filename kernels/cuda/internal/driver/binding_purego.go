//go:build !cu

package driver

// Binding names the package that memory, modules and launches go through.
const Binding = "purego"

// Launches are cheaper on a stream that keeps order with no other.
const workStreamFlags = streamNonBlocking

// Alloc returns device memory.
func (c *Context) Alloc(bytes int) (uint64, error) {
	addr, err := c.get("cuMemAlloc_v2", uintptr(bytes))
	return uint64(addr), err
}

// Free returns memory that no work is using.
func (c *Context) Free(addr uint64) error { return c.call("cuMemFree_v2", uintptr(addr)) }

// Download copies to the host from memory that no work is writing.
func (c *Context) Download(dst []byte, src uint64) error {
	return c.call("cuMemcpyDtoH_v2", c.pin(dst), uintptr(src), uintptr(len(dst)))
}

// Wait returns when the stream's work is done.
func (c *Context) Wait(s Stream) error { return c.call("cuStreamSynchronize", uintptr(s)) }

// Load makes a module of a cubin or of PTX.
func (c *Context) Load(image []byte) (Module, error) {
	module, err := c.get("cuModuleLoadData", c.pin(append(image, 0)))
	return Module(module), err
}

// Function finds a kernel in a module.
func (c *Context) Function(m Module, name string) (Function, error) {
	function, err := c.get("cuModuleGetFunction", uintptr(m), c.pin([]byte(name+"\x00")))
	return Function(function), err
}

// Launch starts a kernel.
func (c *Context) Launch(s Stream, l *Launch, args []byte) error {
	return c.launchWithAttributes(s, l, args)
}
