package driver

import (
	"fmt"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Status is a CUresult.
type Status int32

// The statuses that callers tell apart.
const (
	OutOfMemory Status = 2
	stubLibrary Status = 34
	noDevice    Status = 100
)

func (s Status) Error() string { return fmt.Sprintf("CUDA error %d", int32(s)) }

// Fatal reports whether the context can never be used again: after an
// uncorrectable memory error, an illegal address, a timeout, a failed assertion
// or another exception in a kernel.
func (s Status) Fatal() bool {
	return s == 214 || s == 700 || s == 702 || s == 709 || s == 710 || s >= 714 && s <= 719
}

// failure words a call's status as the driver does, and is nil for success.
func (c *Context) failure(call string, status Status) error {
	if status == 0 {
		return nil
	}
	c.out[0] = 0
	if describe := c.symbol("cuGetErrorString"); describe != 0 {
		_, _, _ = purego.SyscallN(describe, uintptr(status), addressOf(&c.out[0]))
	}
	return fmt.Errorf("%s (%w in %s)", unix.BytePtrToString(pointerIn[byte](&c.out[0])), status, call)
}
