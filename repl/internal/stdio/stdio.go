// Package stdio connects the process's descriptors 0, 1 and 2 to a front, so
// that cells, their goroutines, C libraries and child processes all reach the user.
//
// Pipes cannot say which of two was written first, nor by which goroutine. So what
// cells usually print with (fmt, log, println and a few more) bypasses them and goes
// straight to the front, as displays do, each time after whatever the pipes hold.
package stdio

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"kiln/repl/wire"
)

// MaxOutput is how many bytes of text a cell may put in a notebook.
const MaxOutput = 64 << 20

// A Console is a front whose output stays in order with the standard descriptors.
type Console struct {
	wire.Front
	standard [3]standard
	input    input
	stopped  chan struct{}

	mu      sync.Mutex
	pipes   [2]pipe             // for 1 and 2
	ready   []unix.PollFd       // their read ends
	buffer  []byte              // as large as a pipe, so that one read empties it
	latest  wire.Origin         // the cell that gets what comes through the pipes, whose writers are unknown
	printed map[wire.Origin]int // bytes, since each cell began
}

// Open takes the standard descriptors over until Close.
func Open(front wire.Front) (*Console, error) {
	c := &Console{Front: front, stopped: make(chan struct{}), buffer: make([]byte, 64<<10), printed: map[wire.Origin]int{}}
	if err := c.input.capture(&c.standard[0]); err != nil {
		return nil, err
	}
	for i := range c.pipes {
		p, err := newPipe()
		if err != nil {
			return nil, err
		}
		r := int(p.r.Fd())
		if err := errors.Join(unix.SetNonblock(r, true), c.standard[i+1].capture(i+1, p.w)); err != nil {
			return nil, err
		}
		c.pipes[i], c.ready = p, append(c.ready, unix.PollFd{Fd: int32(r), Events: unix.POLLIN})
	}
	// Go prints a fatal error with all goroutines stopped, so only another process can read it from the pipes.
	if supervised, ok := front.(interface{ KeepOnCrash(stdout, stderr *os.File) }); ok {
		supervised.KeepOnCrash(c.pipes[0].r, c.pipes[1].r)
	}
	log.SetOutput(c.Stderr())
	go c.forward(slices.Clone(c.ready))
	return c, nil
}

// Close gives the descriptors back.
func (c *Console) Close() (err error) {
	if w, err := c.input.open(); err == nil {
		c.input.end(w)
	}
	for fd := range c.standard {
		err = errors.Join(err, c.standard[fd].release(fd))
	}
	log.SetOutput(os.Stderr)
	close(c.stopped)
	return errors.Join(err, c.pipes[0].w.Close(), c.pipes[1].w.Close())
}

// forward passes on what is written to the pipes, as it comes.
func (c *Console) forward(pipes []unix.PollFd) {
	for {
		_, _ = unix.Poll(pipes, -1) // a signal only makes us look early
		select {
		case <-c.stopped:
			return
		default:
			c.Flush()
		}
	}
}

// Flush sends all that has been written to the descriptors so far.
func (c *Console) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drain()
}

// Send sends output after all that has been written to the descriptors so far.
func (c *Console) Send(output wire.Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drain()
	c.send(output)
}

func (c *Console) drain() {
	for {
		if _, err := unix.Poll(c.ready, 0); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	// Standard output may have been written just after poll looked at it, and before standard error was.
	stderrReady := c.ready[1].Revents&unix.POLLIN != 0
	for i, p := range c.ready {
		if p.Revents&unix.POLLIN == 0 && !stderrReady {
			continue
		}
		if n, _ := unix.Read(int(p.Fd), c.buffer); n > 0 {
			c.send(wire.Stream{Stderr: i == 1, Text: string(c.buffer[:n]), Origin: c.latest})
		}
	}
}

// send drops text past MaxOutput where it would be kept. A terminal or a pipe gets everything.
func (c *Console) send(output wire.Output) {
	stream, ok := output.(wire.Stream)
	if !ok || c.Medium() < wire.Document {
		c.Front.Send(output)
		return
	}
	origin := cmp.Or(stream.Origin, c.latest)
	room := MaxOutput - c.printed[origin]
	c.printed[origin] += len(stream.Text)
	switch {
	case len(stream.Text) <= room:
		c.Front.Send(output)
	case room >= 0:
		c.Front.Send(wire.Stream{Stderr: stream.Stderr, Origin: origin, Text: strings.ToValidUTF8(stream.Text[:room], "")})
		c.Front.Send(wire.Stream{Stderr: true, Origin: origin, Text: fmt.Sprintf(
			"\nkiln: this cell has printed %d MiB, the limit. It goes on, but the rest of its text is dropped.\n", MaxOutput>>20)})
	}
}
