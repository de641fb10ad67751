// Package await waits for work that can only be polled, as the collectives of MPI and NCCL are.
package await

import (
	"fmt"
	"syscall"
	"time"
)

// Until polls done until it reports true or an error, or until timeout has passed, unless that is 0. It polls without
// pause for the time spin, and then less and less often, so that a rank which waits leaves its core to the others.
func Until(timeout, spin time.Duration, done func() (bool, error)) error {
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		switch waited := time.Since(start); {
		case timeout > 0 && waited > timeout:
			return Timeout(timeout)
		case waited < spin:
			_, _, _ = syscall.Syscall(syscall.SYS_SCHED_YIELD, 0, 0, 0)
		default:
			time.Sleep(min(waited/32, 5*time.Millisecond))
		}
	}
}

// Timeout is the error of a rank that has waited too long.
func Timeout(waited time.Duration) error {
	return fmt.Errorf("another rank did not answer within %v: it has died, is stuck, or needs a longer KILN_RANK_TIMEOUT", waited)
}

// Call runs f, which may block for ever, and stops waiting for it after timeout, unless that is 0.
func Call(timeout time.Duration, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case err := <-done:
		return err
	case <-expired:
		return Timeout(timeout)
	}
}
