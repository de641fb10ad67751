//go:build !simulator

package driver

import "github.com/ebitengine/purego"

// Simulated is set in the build whose driver is package simulator.
const Simulated = false

func openLibrary() (uintptr, error) {
	return purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_GLOBAL)
}

// lookUp returns the address of a function, or 0 if the driver lacks it.
func lookUp(library uintptr, name string) uintptr {
	address, _ := purego.Dlsym(library, name)
	return address
}

func callDriver(function uintptr, args ...uintptr) Status {
	status, _, _ := purego.SyscallN(function, args...)
	return Status(status)
}
