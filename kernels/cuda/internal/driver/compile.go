package driver

import (
	"runtime"

	"golang.org/x/sync/errgroup"
)

// CompileAll compiles PTX modules on several threads, and returns the named kernel of each.
func (c *Context) CompileAll(texts []string, name string) ([]Function, error) {
	functions := make([]Function, len(texts))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, text := range texts {
		group.Go(func() error {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			own := &Context{Properties: c.Properties, library: c.library, handle: c.handle, symbols: map[string]uintptr{}}
			if err := own.MakeCurrent(); err != nil {
				return err
			}
			module, err := own.Load([]byte(text))
			if err == nil {
				functions[i], err = own.Function(module, name)
			}
			return err
		})
	}
	return functions, group.Wait()
}
