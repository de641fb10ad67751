package kernel

import (
	"context"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"
)

const parentPoll = 250 * time.Millisecond

// firstParent is read as the program starts, before the parent has had much chance to end.
var firstParent = os.Getppid()

// watchParent returns a channel that closes when the process that started the kernel ends, lest the GPU's memory
// stay taken. Jupyter names itself in JPY_PARENT_PID, which sees through wrapper scripts; VS Code does not.
func watchParent(ctx context.Context) <-chan struct{} {
	server, _ := strconv.Atoi(os.Getenv("JPY_PARENT_PID"))
	watchServer := server > 0 && exists(server) // From inside a container it cannot be seen.
	orphaned := make(chan struct{})
	go func() {
		for os.Getppid() == firstParent && (!watchServer || exists(server)) {
			select {
			case <-time.After(parentPoll):
			case <-ctx.Done():
				return
			}
		}
		close(orphaned)
	}()
	return orphaned
}

func exists(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
