//go:build cu

package driver

// #include <cuda.h>
import "C"

import "unsafe"

// The cu build has cuda.h at hand, so it checks what this package assumes of it.
// Each line compiles only if its index is 0.
var (
	same [1]bool

	_ = same[attributeMultiprocessors-C.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT]
	_ = same[attributeMajor-C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR]
	_ = same[attributeMinor-C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR]
	_ = same[attributeSharedOptIn-C.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN]
	_ = same[maxThreadsPerBlock-C.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK]
	_ = same[maxDynamicSharedBytes-C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES]
	_ = same[programmaticStreamSerialization-C.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION]
	_ = same[streamNonBlocking-C.CU_STREAM_NON_BLOCKING]
	_ = same[eventDisableTiming-C.CU_EVENT_DISABLE_TIMING]
	_ = same[hostAllocDeviceMap-C.CU_MEMHOSTALLOC_DEVICEMAP]
	_ = same[captureRelaxed-C.CU_STREAM_CAPTURE_MODE_RELAXED]
	_ = same[setDependencies-C.CU_STREAM_SET_CAPTURE_DEPENDENCIES]

	_ = same[OutOfMemory-C.CUDA_ERROR_OUT_OF_MEMORY]
	_ = same[stubLibrary-C.CUDA_ERROR_STUB_LIBRARY]
	_ = same[noDevice-C.CUDA_ERROR_NO_DEVICE]
	_ = same[eccUncorrectable-C.CUDA_ERROR_ECC_UNCORRECTABLE]
	_ = same[illegalAddress-C.CUDA_ERROR_ILLEGAL_ADDRESS]
	_ = same[launchTimeout-C.CUDA_ERROR_LAUNCH_TIMEOUT]
	_ = same[contextDestroyed-C.CUDA_ERROR_CONTEXT_IS_DESTROYED]
	_ = same[assertFailed-C.CUDA_ERROR_ASSERT]
	_ = same[firstException-C.CUDA_ERROR_HARDWARE_STACK_ERROR]
	_ = same[lastException-C.CUDA_ERROR_LAUNCH_FAILED]

	_ = same[unsafe.Sizeof(launchConfig{})-C.sizeof_CUlaunchConfig]
	_ = same[unsafe.Offsetof(launchConfig{}.stream)-unsafe.Offsetof(C.CUlaunchConfig{}.hStream)]
	_ = same[unsafe.Offsetof(launchConfig{}.attributeCount)-unsafe.Offsetof(C.CUlaunchConfig{}.numAttrs)]
	_ = same[unsafe.Sizeof(launchAttribute{})-C.sizeof_CUlaunchAttribute]
	_ = same[unsafe.Offsetof(launchAttribute{}.value)-unsafe.Offsetof(C.CUlaunchAttribute{}.value)]
	_ = same[unsafe.Sizeof(nodeParams{})-C.sizeof_CUDA_KERNEL_NODE_PARAMS_v2]
	_ = same[unsafe.Offsetof(nodeParams{}.parameters)-unsafe.Offsetof(C.CUDA_KERNEL_NODE_PARAMS_v2{}.kernelParams)]
)
