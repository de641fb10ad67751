package repl

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/wire"
)

var errorNames = map[engine.Kind]string{
	engine.Compile:     "CompileError",
	engine.Unsupported: "Unsupported",
	engine.Panic:       "Panic",
	engine.Dropped:     "Error",
	engine.Exit:        "Exit",
	engine.Interrupt:   wire.Interrupted,
}

func usageErrorf(format string, args ...any) error {
	return &wire.Error{Name: "UsageError", Message: fmt.Sprintf(format, args...)}
}

// report turns an error into what a front shows.
func report(err error) *wire.Error {
	if e, ok := errors.AsType[*engine.Error](err); ok {
		message, _, _ := strings.Cut(e.Message, "\n")
		return &wire.Error{Name: errorNames[e.Kind], Message: message, Trace: strings.Split(strings.TrimRight(e.Report(), "\n"), "\n")}
	}
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e
	}
	if errors.Is(err, context.Canceled) {
		return &wire.Error{Name: wire.Interrupted, Message: "interrupted"}
	}
	return &wire.Error{Name: "Error", Message: err.Error()}
}

// at gives the error of a magic or a command its place in the cell. Go's errors have theirs.
func (r run) at(part cell.Part, err error) error {
	if _, ok := errors.AsType[*engine.Error](err); ok {
		return err
	}
	e := report(err)
	if len(e.Trace) == 0 {
		e.Trace = strings.Split(fmt.Sprintf("%s:%d: %s\n    %s", r.name, part.Line(), e.Message, part.Heading()), "\n")
		e.Message, _, _ = strings.Cut(e.Message, "\n")
	}
	return e
}
