// Package screentest records what tests display.
package screentest

import (
	"context"
	"io"
	"sync"
	"testing"

	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

// A Front keeps what is sent to it.
type Front struct {
	medium  wire.Medium
	mu      sync.Mutex
	outputs []wire.Output
}

// Install makes a new Front the screen's, for the length of a test.
func Install(t testing.TB, medium wire.Medium) *Front {
	f := &Front{medium: medium}
	screen.Install(f, func(func()) {}) // as in a cell that keeps the turn
	t.Cleanup(screen.Reset)
	return f
}

// Medium implements [wire.Front].
func (f *Front) Medium() wire.Medium { return f.medium }

// Input implements [wire.Front].
func (f *Front) Input(context.Context) (string, error) { return "", io.EOF }

// Send implements [wire.Front].
func (f *Front) Send(output wire.Output) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outputs = append(f.outputs, output)
}

// Sent returns the outputs of one type that f has been sent.
func Sent[T wire.Output](f *Front) []T {
	f.mu.Lock()
	defer f.mu.Unlock()
	var found []T
	for _, output := range f.outputs {
		if t, ok := output.(T); ok {
			found = append(found, t)
		}
	}
	return found
}
