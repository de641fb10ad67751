package library

import (
	"fmt"
	"sync"

	"github.com/ebitengine/purego"
)

// A Caller calls the functions of a library that return a status, 0 for success.
type Caller struct {
	library *Library
	symbols sync.Map
}

// Caller returns a way to call the library's functions by name.
func (l *Library) Caller() *Caller { return &Caller{library: l} }

// Value calls a function and returns its result as it is.
//
//go:uintptrescapes
func (c *Caller) Value(name string, args ...uintptr) (uintptr, error) {
	function, known := c.symbols.Load(name)
	if !known {
		address, err := c.library.Symbol(name)
		if err != nil {
			return 0, err
		}
		function, _ = c.symbols.LoadOrStore(name, address)
	}
	result, _, _ := purego.SyscallN(function.(uintptr), args...)
	return result, nil
}

// Call calls a function and turns its status into an error. An argument written
// as uintptr(unsafe.Pointer(p)) stays valid through the call.
//
//go:uintptrescapes
func (c *Caller) Call(name string, args ...uintptr) error {
	status, err := c.Value(name, args...)
	if err == nil && int32(status) != 0 {
		err = fmt.Errorf("%s: status %d", name, int32(status))
	}
	return err
}
