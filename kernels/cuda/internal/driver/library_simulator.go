//go:build simulator

package driver

import (
	"os"

	"kiln/kernels/cuda/internal/library"
	"kiln/kernels/cuda/internal/simulator"
)

// Simulated is set in the build whose driver is package simulator.
const Simulated = true

// openLibrary turns cuBLASLt and cuDNN off, since they would call the real driver.
func openLibrary() (uintptr, error) { return 0, os.Setenv(library.Setting, "none") }

func lookUp(_ uintptr, name string) uintptr { return simulator.Symbol(name) }

func callDriver(function uintptr, args ...uintptr) Status {
	return Status(simulator.Call(function, args...))
}
