package stdio

import (
	"context"
	"errors"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"kiln/repl/wire"
)

// How often a running cell is looked at to see whether it waits for input: soon
// after a line, since more usually follow, and then less and less.
const (
	shortestPause = 500 * time.Microsecond
	longestPause  = 25 * time.Millisecond
)

// stopDelay lets the engine see an interrupt before a blocked read returns, so
// that the cell stops there and does not go on with empty input.
const stopDelay = 10 * time.Millisecond

// A cell that has read this many lines is reading a file, and is given the rest
// without being waited for. What it leaves stays in the pipe for later cells.
const typedLines = 500

// An input is the pipe on descriptor 0. Its end is a closed pipe, and the next
// cell gets a new one on the same descriptor, so a bufio.Reader outlives it.
type input struct {
	*standard

	mu sync.Mutex
	w  *os.File // nil after the end
}

// Begin starts a cell. If stdin is true, a read of standard input asks the
// front for a line; otherwise, and once ctx is cancelled, it finds the end.
// The function returned ends the cell, and sends the last of its output.
func (c *Console) Begin(ctx context.Context, origin wire.Origin, stdin bool) (end func(), err error) {
	c.mu.Lock()
	c.drain()
	c.latest = origin
	delete(c.printed, origin)
	c.mu.Unlock()
	if err := errors.Join(c.standard[1].reopenIfClosed(1), c.standard[2].reopenIfClosed(2)); err != nil {
		return nil, err
	}
	w, err := c.input.open()
	if err != nil {
		return nil, err
	}
	if !stdin {
		c.input.end(w)
		return c.Flush, nil
	}
	unwatch := context.AfterFunc(ctx, func() {
		time.Sleep(stopDelay)
		c.input.end(w)
	})
	ctx, cancel := context.WithCancel(ctx)
	// Input is served after a short delay, so that quick cells never pay for it.
	serving := time.AfterFunc(4*shortestPause, func() { c.serve(ctx, w) })
	return func() {
		if !unwatch() {
			// The pipe is closed at once, or the next cell could be given it.
			c.input.end(w)
		}
		serving.Stop()
		cancel()
		c.Flush()
	}, nil
}

// serve gives standard input a piece each time that a reader waits for one.
func (c *Console) serve(ctx context.Context, w *os.File) {
	for pieces := 0; pieces >= typedLines && c.Medium() != wire.Jupyter || c.input.await(ctx); pieces++ {
		text, err := c.Input(ctx)
		if err == nil {
			_, err = w.WriteString(text)
		}
		if err != nil {
			// The pipe is closed only once a read is waiting, or later cells would lose the text that is still in it.
			if c.input.await(ctx) {
				c.input.end(w)
			}
			return
		}
	}
}

// Input asks the front for input, below all that has been printed.
func (c *Console) Input(ctx context.Context) (string, error) {
	c.Flush()
	return c.Front.Input(ctx)
}

// ReadLine reads a line of standard input as a cell would, and no further.
func (c *Console) ReadLine() (string, error) {
	var line []byte
	for next := make([]byte, 1); ; line = append(line, next...) {
		if _, err := c.input.file.Read(next); err != nil && len(line) == 0 {
			return "", err
		} else if err != nil || next[0] == '\n' {
			return string(line), nil
		}
	}
}

func (in *input) capture(s *standard) error {
	p, err := newPipe()
	if err != nil {
		return err
	}
	defer p.r.Close()
	in.standard, in.w = s, p.w
	return s.capture(0, p.r)
}

func (in *input) open() (*os.File, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.reopenIfClosed(0); err != nil || in.w != nil {
		return in.w, err
	}
	p, err := newPipe()
	if err != nil {
		return nil, err
	}
	defer p.r.Close()
	in.w = p.w
	closed := in.control(func(fd int) {
		err = errors.Join(unix.Dup2(int(p.r.Fd()), 0), unix.Dup2(0, fd))
		unix.CloseOnExec(fd)
	})
	return p.w, errors.Join(err, closed)
}

// end closes w, unless it is closed already.
func (in *input) end(w *os.File) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.w == w {
		w.Close()
		in.w = nil
	}
}

// await waits until a reader is starved, and reports false if ctx ends first.
// It must be seen twice: once may be a read that is just returning.
func (in *input) await(ctx context.Context) bool {
	seen := false
	for pause := shortestPause; ; {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
		starved := in.starved()
		if starved && seen {
			return true
		}
		if seen = starved; !starved {
			pause = min(2*pause, longestPause)
		}
	}
}

// starved reports whether a goroutine is reading standard input, which is empty.
func (in *input) starved() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !beingRead(in.file) {
		return false
	}
	n, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, 0)
	return n == 0 && err == nil
}

// beingRead looks at the lock that a File holds during a read. The system does
// not tell a writer that a reader waits, and os.Stdin can only be a File.
func beingRead(f *os.File) bool {
	const readLocked = 1 << 1 // mutexRLock of package internal/poll
	state := reflect.ValueOf(f).Elem().FieldByName("pfd").FieldByName("fdmu").FieldByName("state")
	return atomic.LoadUint64((*uint64)(state.Addr().UnsafePointer()))&readLocked != 0
}
