//go:build cu

package driver

// #include <cuda.h>
import "C"

import "unsafe"

// The cu build has cuda.h at hand, so it checks the structs that this package mirrors.
// Each line compiles only if its index is 0.
var (
	same [1]bool

	_ = same[unsafe.Sizeof(launchConfig{})-C.sizeof_CUlaunchConfig]
	_ = same[unsafe.Offsetof(launchConfig{}.stream)-unsafe.Offsetof(C.CUlaunchConfig{}.hStream)]
	_ = same[unsafe.Offsetof(launchConfig{}.attributeCount)-unsafe.Offsetof(C.CUlaunchConfig{}.numAttrs)]
	_ = same[unsafe.Sizeof(launchAttribute{})-C.sizeof_CUlaunchAttribute]
	_ = same[unsafe.Offsetof(launchAttribute{}.value)-unsafe.Offsetof(C.CUlaunchAttribute{}.value)]
	_ = same[unsafe.Sizeof(nodeParams{})-C.sizeof_CUDA_KERNEL_NODE_PARAMS_v2]
	_ = same[unsafe.Offsetof(nodeParams{}.parameters)-unsafe.Offsetof(C.CUDA_KERNEL_NODE_PARAMS_v2{}.kernelParams)]
)
