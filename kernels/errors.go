package kernels

import (
	"errors"
	"fmt"
)

// ErrOutOfMemory means that the device has no room for a request.
var ErrOutOfMemory = errors.New("out of memory")

// A DeviceError is a failure of the device or of its driver.
type DeviceError struct {
	Call string
	Err  error
	// Lost is set when nothing on the device can be used again by this process.
	Lost bool
}

func (e *DeviceError) Error() string { return fmt.Sprintf("%s: %v", e.Call, e.Err) }

// Unwrap returns the cause.
func (e *DeviceError) Unwrap() error { return e.Err }

// Attempt calls work, and returns the device error that it panics with, or nil. Any other panic goes on.
// A nil result must not be stored in an error, which would then not be nil.
func Attempt(work func()) (failure *DeviceError) {
	defer func() {
		value := recover()
		if failure, _ = value.(*DeviceError); failure == nil && value != nil {
			panic(value)
		}
	}()
	work()
	return nil
}

// An IndexFault is an index outside [0, Limit). The kernel that meets one skips
// that element, writing zero where it must write, and keeps the first fault
// for [Device.TakeFault].
type IndexFault struct {
	// Site is the number that the caller passed, to tell which op it was.
	Site         int
	Index, Limit int64
}
