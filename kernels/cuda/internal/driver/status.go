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

	eccUncorrectable Status = 214
	illegalAddress   Status = 700
	launchTimeout    Status = 702
	contextDestroyed Status = 709
	assertFailed     Status = 710
	firstException   Status = 714
	lastException    Status = 719
)

func (s Status) Error() string { return fmt.Sprintf("CUDA error %d", int32(s)) }

// Fatal reports whether the context can never be used again.
func (s Status) Fatal() bool {
	switch s {
	case eccUncorrectable, illegalAddress, launchTimeout, contextDestroyed, assertFailed:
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
		_, _, _ = purego.SyscallN(describe, uintptr(status), addressOf(&c.out[0]))
	}
	return fmt.Errorf("%s (%w in %s)", unix.BytePtrToString(pointerIn[byte](&c.out[0])), status, call)
}
