package engine

import (
	"context"
	"sync"
	"time"

	"kiln/repl/internal/engine/vm"
)

// A Body joins pieces of code that run one at a time into the body of one
// function: the statements of piped code, or the Go around a cell's magics.
type Body struct {
	mu       sync.Mutex // an interrupted piece that was left in a blocking call may end at any time
	deferred []func()
	returned bool
}

// Returned reports whether a piece has ended in a return statement.
func (b *Body) Returned() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.returned
}

func (b *Body) hold(deferred []func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deferred = append(b.deferred, deferred...)
}

func (b *Body) noteReturn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.returned = true
}

// Finish makes the calls that the pieces of a body have deferred. If ctx is
// already cancelled they get a second, as the deferred calls of an interrupted cell do.
func (e *Engine) Finish(ctx context.Context, b *Body) error {
	b.mu.Lock()
	deferred := b.deferred
	b.deferred = nil
	b.mu.Unlock()
	if len(deferred) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
	}
	return e.Call(ctx, func() { vm.RunDeferred(deferred) })
}

// OnGoroutineFailure returns a context in which a cell's goroutine tells handle if it panics,
// or calls os.Exit after the cell has ended. Otherwise these are only reported.
func OnGoroutineFailure(ctx context.Context, handle func(error)) context.Context {
	return vm.OnGoroutineFailure(ctx, handle)
}
