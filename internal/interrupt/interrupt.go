// Package interrupt lets long work be stopped. Built-ins call [Poll] wherever it
// is safe to leave, and code that calls a user's functions on a goroutine of its
// own calls them inside [Run].
package interrupt

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"kiln/internal/scope"
)

var (
	polls   = scope.NewKey[func()]()
	runners = scope.NewKey[Runner]()
)

// Enable has [Poll] call poll, on the calling goroutine and those that it starts,
// until disable is called. To stop the work, poll panics or calls runtime.Goexit.
func Enable(poll func()) (disable func()) { return polls.Enter(poll) }

// Poll does not return if the calling goroutine's work was asked to stop.
// Deferred calls run.
func Poll() {
	if poll := polls.Get(); poll != nil {
		poll()
	}
}

// Await receives from c, and polls while it waits.
func Await[T any](c <-chan T) T {
	for {
		select {
		case value := <-c:
			return value
		case <-time.After(10 * time.Millisecond):
			Poll()
		}
	}
}

// A Runner implements [Run].
type Runner func(ctx context.Context, f func()) error

// Delegate has [Run] call runner, on the calling goroutine and those that it
// starts, until restore is called. The interpreter does so for every cell.
func Delegate(runner Runner) (restore func()) { return runners.Enter(runner) }

// Run calls f on a new goroutine, in the caller's scope, and waits for it. Once
// ctx is cancelled, f ends as by runtime.Goexit at the next [Poll]; the code of
// cells also ends in a loop, a sleep, a channel operation or a lock. Nothing
// else stops f, not even an interrupt of the cell that called Run.
//
// The error is nil if f returned, matches [context.Canceled] if it was stopped,
// and otherwise describes its panic. If a cell's code is blocked in a call that
// cannot be cut short, such as a read from the network, Run returns without it,
// and f's deferred calls run when that call returns.
func Run(ctx context.Context, f func()) error {
	if runner := runners.Get(); runner != nil {
		return runner(ctx, f)
	}
	if ctx.Err() != nil {
		return context.Canceled
	}
	done := make(chan error)
	go func() {
		err := context.Canceled
		defer func() {
			switch value := recover().(type) {
			case nil:
			case error:
				err = fmt.Errorf("panic: %w", value)
			default:
				err = fmt.Errorf("panic: %v", value)
			}
			done <- err
		}()
		Enable(func() {
			if ctx.Err() != nil {
				runtime.Goexit()
			}
		})
		f()
		err = nil
	}()
	return <-done
}
