package terminal

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"kiln/repl/internal/cell"
)

// maxLineBytes is the length of the longest line of piped code.
const maxLineBytes = 64 << 20

// An input reads standard input in a way that can be cancelled.
type input struct {
	interactive bool
	holdsCode   bool                          // the pipe carries the script, so it is read by lines, and a cell gets only those that it asks for
	typedAhead  func() (key byte, empty bool) // keys that the line editor read and did not use; may be nil

	turn  sync.Mutex
	piped func() <-chan string
	err   error // why piped has closed
}

func newInput() *input {
	in := &input{interactive: IsInteractive()}
	in.piped = sync.OnceValue(func() <-chan string {
		pieces := make(chan string)
		go func() {
			defer close(pieces)
			if in.holdsCode {
				in.err = sendLines(pieces)
			} else {
				in.err = sendBytes(pieces)
			}
		}()
		return pieces
	})
	return in
}

// IsInteractive reports whether standard input is a terminal.
func IsInteractive() bool { return term.IsTerminal(unix.Stdin) }

func sendLines(lines chan<- string) error {
	scanner := bufio.NewScanner(cell.Decode(os.Stdin))
	scanner.Buffer(nil, maxLineBytes)
	for scanner.Scan() {
		lines <- scanner.Text() + "\n"
	}
	return cmp.Or(scanner.Err(), io.EOF)
}

func sendBytes(pieces chan<- string) error {
	for buffer := make([]byte, 64<<10); ; {
		n, err := os.Stdin.Read(buffer)
		if err != nil {
			return err
		}
		pieces <- string(buffer[:n])
	}
}

// next returns a line with its newline, or, of a pipe that holds no code, the bytes that have come.
func (in *input) next(ctx context.Context) (string, error) {
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.interactive {
		return readTyped(keyboard{ctx, in.typedAhead})
	}
	select {
	case piece, ok := <-in.piped():
		if !ok {
			return "", in.err
		}
		return piece, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func readTyped(keys keyboard) (string, error) {
	var line strings.Builder
	for key := make([]byte, 1); ; line.Write(key) {
		if _, err := keys.Read(key); err != nil && (line.Len() == 0 || !errors.Is(err, io.EOF)) {
			return "", err
		} else if err != nil || key[0] == '\n' || key[0] == '\r' {
			return line.String() + "\n", nil
		}
	}
}

// A keyboard reads the terminal a byte at a time, so that it takes nothing meant for the next prompt.
type keyboard struct {
	ctx        context.Context
	typedAhead func() (key byte, empty bool)
}

func (k keyboard) Read(p []byte) (int, error) {
	if k.typedAhead != nil {
		if key, empty := k.typedAhead(); !empty {
			p[0] = key
			return 1, nil
		}
	}
	for !keyWithin(20 * time.Millisecond) {
		if err := k.ctx.Err(); err != nil {
			return 0, err
		}
	}
	if err := k.ctx.Err(); err != nil {
		return 0, err
	}
	return os.Stdin.Read(p[:1])
}

// keyWithin waits for standard input to be readable. It uses select, since macOS cannot poll a terminal.
func keyWithin(wait time.Duration) bool {
	var stdin unix.FdSet
	stdin.Set(unix.Stdin)
	timeout := unix.NsecToTimeval(wait.Nanoseconds())
	n, _ := unix.Select(unix.Stdin+1, &stdin, nil, nil, &timeout)
	return n > 0
}
