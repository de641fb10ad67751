package terminal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"kiln/repl/notebook"
	"kiln/repl/wire"
)

var errInterrupted = errors.New("interrupted")

// RunNotebook runs the code cells of a notebook in a worker that command starts, and stops at the first that fails or calls os.Exit.
// With record set, the cells keep their outputs. It honours nbclient's tags skip-execution and raises-exception.
func RunNotebook(command []string, nb *notebook.Notebook, record bool) (err error) {
	var recorder *notebook.Recorder
	stops := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		stops = append(stops, syscall.SIGHUP)
	}
	if record {
		recorder = new(notebook.Recorder)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // The notebook is wanted even if nobody reads on.
	}
	c, err := openConsole(command, recorder, stops...)
	if err != nil {
		return err
	}
	defer c.close(&err)
	c.script = true
	for _, cell := range nb.Cells {
		if !cell.Runs() {
			continue
		}
		if c.interruptedBetweenCells() {
			return errInterrupted
		}
		outcome := c.execute(cell)
		switch failure := outcome.Error; {
		case (failure == nil || failure.Name != wire.Interrupted) && cell.Tagged("raises-exception"):
			continue
		case outcome.Exited:
			return exitError(outcome)
		case failure == nil && !outcome.GoroutinePanicked:
			continue
		}
		if cell.Line > 0 {
			return fmt.Errorf("stopped at cell %d, which begins on line %d", c.count, cell.Line)
		}
		return fmt.Errorf("stopped at cell %d", c.count)
	}
	return nil
}

// RunPiped runs standard input, a statement at a time, as the body of one function. A script with "// %%" lines runs by cells,
// and a Go program as a whole. It ends at a return or os.Exit. Like a shell it goes on after a failure, and then returns [ErrCellFailed].
func RunPiped(command []string) (err error) {
	c, err := openConsole(command, nil, os.Interrupt)
	if err != nil {
		return err
	}
	defer c.close(&err)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c.input.holdsCode, c.script = true, true
	script := &pipedScript{complete: c.session.IsComplete}
	run := func(cell *notebook.Cell, continued bool) (more bool) {
		c.continued = continued
		last := c.execute(cell)
		if last.Exited {
			err = exitError(last)
		} else if last.Error != nil || last.GoroutinePanicked {
			err = cmp.Or(err, ErrCellFailed)
		}
		return !last.Exited && !last.Returned
	}
	for cell, readErr := range script.cells(ctx, c.input) {
		if err = cmp.Or(readErr, err); readErr != nil {
			break
		}
		if !run(cell, !script.Marked && !script.program) {
			return err
		}
	}
	if c.continued {
		run(&notebook.Cell{}, false) // makes the deferred calls
	}
	return err
}

// cells yields the cells of code as their lines arrive, and then an error if it is interrupted or cannot be read.
func (p *pipedScript) cells(ctx context.Context, in *input) iter.Seq2[*notebook.Cell, error] {
	return func(yield func(*notebook.Cell, error) bool) {
		for more := true; more; {
			line, err := in.next(ctx)
			var cells []*notebook.Cell
			if more = err == nil; more {
				for line := range strings.SplitSeq(strings.TrimSuffix(line, "\n"), "\r") {
					cells = append(cells, p.add(line)...)
				}
			} else if cells = append(cells, p.Take()); !errors.Is(err, io.EOF) && ctx.Err() == nil {
				yield(nil, fmt.Errorf("read standard input: %w", err))
				return
			}
			for _, cell := range cells {
				if ctx.Err() != nil {
					yield(nil, errInterrupted)
					return
				}
				if cell != nil && cell.Kind == notebook.Code && !yield(cell, nil) {
					return
				}
			}
		}
	}
}

// A pipedScript decides where the cells of piped code end.
type pipedScript struct {
	notebook.Splitter
	complete func(code string) wire.Completeness
	program  bool // it has a package clause
	waiting  bool // the pending text is whole declarations, which may refer to ones that follow
	begun    int  // where in the pending text its last statement begins
}

var (
	declaration = regexp.MustCompile(`^(func\s+\w|func\s*\([^)]*\)\s*\w+[(\[]|type\s)`)
	onlyComment = regexp.MustCompile(`^\s*(//.*)?$`)
)

// add takes a line, and returns the cells that are now ready. Some may be nil.
func (p *pipedScript) add(line string) (ready []*notebook.Cell) {
	between := p.begun >= len(p.Pending()) // The line is not in the middle of a statement.
	if p.waiting && between && !declaration.MatchString(line) && !onlyComment.MatchString(line) {
		ready, p.waiting, p.begun = append(ready, p.Take()), false, 0
	}
	p.program = p.program || between && strings.HasPrefix(line, "package ")
	if ready = append(ready, p.Add(line)); p.Marked || p.program {
		p.waiting = false
		return ready
	}
	statement := strings.TrimPrefix(p.Pending()[min(p.begun, len(p.Pending())):], "\n")
	switch {
	case onlyComment.MatchString(statement):
		p.begun = len(p.Pending())
	case p.complete(statement).Status == wire.Incomplete:
	case declaration.MatchString(statement):
		p.waiting, p.begun = true, len(p.Pending())
	default:
		ready, p.waiting, p.begun = append(ready, p.Take()), false, 0
	}
	return ready
}
