// Package terminal is the front for a shell: an interactive prompt ([Interact]), piped code ([RunPiped]),
// and notebooks run from start to end ([RunNotebook]). It uses the process's standard streams, and takes SIGINT.
package terminal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"

	"kiln/repl/notebook"
	"kiln/repl/wire"
	"kiln/repl/worker"
)

// ErrCellFailed says that a cell failed, and that its error has been shown.
var ErrCellFailed = errors.New("a cell failed")

// An ExitError says that a script called os.Exit or log.Fatal, with a status other than 0, and that this has been shown.
type ExitError struct{ Status int }

func (e *ExitError) Error() string { return fmt.Sprint("exit status ", e.Status) }

// exitError returns the error of a script that a cell has ended with os.Exit.
func exitError(outcome wire.Outcome) error {
	if outcome.Status == 0 {
		return nil
	}
	return &ExitError{outcome.Status}
}

// A console is a session with its screen and its keyboard.
type console struct {
	session  *worker.Supervisor
	screen   *screen
	input    *input
	recorder *notebook.Recorder // may be nil
	signals  chan os.Signal
	count    int
	// How cells run; see [wire.Cell].
	script, continued bool

	mu        sync.Mutex
	interrupt context.CancelFunc // of the running cell; nil between cells
	missed    bool               // a signal came between cells
}

// openConsole starts a session, and shows its banner. Each of the signals interrupts a cell.
func openConsole(command []string, recorder *notebook.Recorder, signals ...os.Signal) (c *console, err error) {
	c = &console{screen: newScreen(), input: newInput(), recorder: recorder, signals: make(chan os.Signal, 1)}
	if c.session, err = worker.Start(command, c); err != nil {
		return nil, err
	}
	banner, err := c.session.Banner()
	if err != nil {
		c.session.Close()
		return nil, err
	}
	fmt.Fprintln(os.Stderr, banner)
	signal.Notify(c.signals, signals...)
	go c.handleSignals()
	return c, nil
}

// close ends the session. If there was no other error, lost output becomes *err.
func (c *console) close(err *error) {
	c.session.Close()
	c.screen.finish()
	signal.Stop(c.signals)
	close(c.signals)
	*err = cmp.Or(*err, c.screen.lostOutput())
}

func (c *console) handleSignals() {
	for range c.signals {
		c.session.EndStuckCell()
		c.mu.Lock()
		if c.missed = c.interrupt == nil; !c.missed {
			c.interrupt()
		}
		c.mu.Unlock()
	}
}

// interruptedBetweenCells reports whether a signal has found no cell to stop.
func (c *console) interruptedBetweenCells() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.missed
}

// execute runs a cell and shows all that comes of it. A cell that ended just before its interrupt reached it still counts as interrupted.
func (c *console) execute(cell *notebook.Cell) wire.Outcome {
	c.count++
	if c.recorder != nil {
		c.recorder.Begin(cell, c.count)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.setInterrupt(cancel)
	c.screen.begin(wire.Origin(c.count))
	outcome := c.session.Execute(ctx, wire.Cell{Code: cell.Source, Count: c.count, Origin: wire.Origin(c.count), Stdin: true, Script: c.script, Continued: c.continued})
	c.setInterrupt(nil)
	if c.script && outcome.Exited && outcome.Status == 0 {
		outcome.Error = nil
	} else if outcome.Error == nil && ctx.Err() != nil {
		outcome.Error = &wire.Error{Name: wire.Interrupted, Message: "the cell had just finished"}
	}
	c.screen.finish()
	if outcome.Error != nil {
		c.screen.showError(outcome.Error)
		if c.recorder != nil {
			c.recorder.Fail(outcome.Error)
		}
	}
	return outcome
}

func (c *console) setInterrupt(interrupt context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupt = interrupt
}

func (c *console) Medium() wire.Medium {
	switch {
	case c.recorder != nil:
		return wire.Document
	case c.screen.live:
		return wire.Terminal
	}
	return wire.PlainText
}

func (c *console) Send(output wire.Output) {
	if c.recorder != nil {
		c.recorder.Send(output)
	}
	c.screen.show(output)
}

// Input reads for the running cell. Between cells, standard input is the console's own.
func (c *console) Input(ctx context.Context) (string, error) {
	c.mu.Lock()
	running := c.interrupt != nil
	c.mu.Unlock()
	if !running {
		return "", errors.New("no cell is running")
	}
	if c.input.interactive {
		defer c.screen.typed()
	}
	return c.input.next(ctx)
}
