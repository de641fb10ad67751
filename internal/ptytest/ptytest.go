// Package ptytest runs a program in a real pseudo-terminal, with an emulator for a screen, so that tests see what a user would.
package ptytest

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
)

// The size of the terminal.
const (
	Columns = 100
	Rows    = 24
)

const timeout = 90 * time.Second

// A Terminal has a program running in it.
type Terminal struct {
	t      *testing.T
	cmd    *exec.Cmd
	keys   *os.File
	closed chan struct{}

	mu     sync.Mutex
	screen *vt.Emulator
	raw    strings.Builder
}

// Start runs cmd in a plain 256-colour terminal, and kills it when the test ends.
func Start(t *testing.T, cmd *exec.Cmd) *Terminal {
	t.Helper()
	plain := []string{"TERM=xterm-256color", "COLORTERM=", "TERM_PROGRAM=", "LC_TERMINAL=", "KITTY_WINDOW_ID=", "NO_COLOR=", "INPUTRC=" + os.DevNull}
	cmd.Env = append(append(os.Environ(), plain...), cmd.Env...)
	keys, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: Columns, Rows: Rows})
	if err != nil {
		t.Fatal(err)
	}
	term := &Terminal{t: t, cmd: cmd, keys: keys, closed: make(chan struct{}), screen: vt.NewEmulator(Columns, Rows)}
	go io.Copy(keys, term.screen) //nolint:errcheck // It answers queries until the terminal closes.
	go func() {
		_, _ = io.Copy(term, keys) // It ends with an error when the program does.
		_ = cmd.Wait()
		close(term.closed)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-term.closed
		keys.Close()
	})
	return term
}

// Write draws the program's output.
func (term *Terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.raw.Write(p)
	return term.screen.Write(p)
}

// Type sends keys.
func (term *Terminal) Type(keys string) {
	term.t.Helper()
	if _, err := term.keys.WriteString(keys); err != nil {
		term.t.Fatal(err)
	}
}

// Paste sends text as terminals paste it.
func (term *Terminal) Paste(text string) {
	term.Type("\x1b[200~" + strings.ReplaceAll(text, "\n", "\r") + "\x1b[201~")
}

// Raw returns all that the program has written, control codes included.
func (term *Terminal) Raw() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.raw.String()
}

// Text returns what has scrolled away and what is on the screen, with no blanks at the ends of lines.
func (term *Terminal) Text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	var lines []string
	for _, line := range term.screen.Scrollback().Lines() {
		lines = append(lines, line.String())
	}
	lines = append(lines, strings.Split(term.screen.String(), "\n")...)
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " ")
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}

// Await waits until Text holds want.
func (term *Terminal) Await(want string) {
	term.t.Helper()
	for deadline := time.Now().Add(timeout); !strings.Contains(term.Text(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			term.t.Fatalf("no %q on the screen:\n%s", want, term.Text())
		}
	}
}

// Wait waits for the program to end, and returns its status.
func (term *Terminal) Wait() int {
	term.t.Helper()
	select {
	case <-term.closed:
	case <-time.After(timeout):
		term.t.Fatalf("the program has not ended:\n%s", term.Text())
	}
	return term.cmd.ProcessState.ExitCode()
}
