package driver

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Status is a CUresult.
type Status int32

// The statuses that callers tell apart.
const (
	OutOfMemory    Status = 2   // CUDA_ERROR_OUT_OF_MEMORY
	UnsupportedPTX Status = 222 // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
	stubLibrary    Status = 34  // CUDA_ERROR_STUB_LIBRARY
	noDevice       Status = 100 // CUDA_ERROR_NO_DEVICE

	eccUncorrectable Status = 214 // CUDA_ERROR_ECC_UNCORRECTABLE
	contained        Status = 226 // CUDA_ERROR_CONTAINED
	illegalAddress   Status = 700 // CUDA_ERROR_ILLEGAL_ADDRESS
	launchTimeout    Status = 702 // CUDA_ERROR_LAUNCH_TIMEOUT
	contextDestroyed Status = 709 // CUDA_ERROR_CONTEXT_IS_DESTROYED
	assertFailed     Status = 710 // CUDA_ERROR_ASSERT
	firstException   Status = 714 // CUDA_ERROR_HARDWARE_STACK_ERROR
	lastException    Status = 719 // CUDA_ERROR_LAUNCH_FAILED
	tensorMemoryLeak Status = 721 // CUDA_ERROR_TENSOR_MEMORY_LEAK
	mpsTerminated    Status = 810 // CUDA_ERROR_MPS_CLIENT_TERMINATED
	externalDevice   Status = 911 // CUDA_ERROR_EXTERNAL_DEVICE
)

func (s Status) Error() string { return fmt.Sprintf("CUDA error %d", int32(s)) }

// Fatal reports whether the context can never be used again.
func (s Status) Fatal() bool {
	switch s {
	case eccUncorrectable, contained, illegalAddress, launchTimeout, contextDestroyed, assertFailed, tensorMemoryLeak, mpsTerminated, externalDevice:
		return true
	}
	return s >= firstException && s <= lastException
}

// failure words a call's status as the driver does, and is nil for success.
func (c *Context) failure(call string, status Status) error {
	if status == 0 {
		return nil
	}
	c.out[0] = 0
	if describe := c.symbol("cuGetErrorString"); describe != 0 {
		_ = callDriver(describe, uintptr(status), addressOf(&c.out[0]))
	}
	return fmt.Errorf("%s (%w in %s)", unix.BytePtrToString(pointerIn[byte](&c.out[0])), status, call)
}
