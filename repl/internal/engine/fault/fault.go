// Package fault describes why a cell failed, and words it for users.
package fault

import (
	"context"
	"fmt"
	"strings"

	"github.com/rivo/uniseg"
)

// Kind says how a cell failed.
type Kind string

// The kinds of Error.
const (
	Compile     Kind = "compile error"
	Unsupported Kind = "unsupported"
	Panic       Kind = "panic"
	Dropped     Kind = "dropped error"
	Exit        Kind = "exit"
	Interrupt   Kind = "interrupt"
)

// A Position is a place in a cell, or in a file of an imported package.
type Position struct {
	Cell         string
	Line, Column int    // from 1; the column counts bytes
	Text         string // the whole line
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.Cell, p.Line, p.Column) }

// A Frame is one call in a trace.
type Frame struct {
	Function string // "" for a cell's own statements
	Position
	Repeats int // how many calls below this one were left out
}

// An Error is why a cell failed.
type Error struct {
	Kind    Kind
	Message string
	Position
	Trace []Frame  // innermost first; none for compile errors
	More  []*Error // further compile errors
	Value any      // what was passed to panic, or the status given to os.Exit
}

// Interrupted returns the error of an interrupt.
func Interrupted() *Error { return &Error{Kind: Interrupt, Message: "interrupted"} }

func (e *Error) Error() string {
	message := e.Message
	if e.Kind == Panic {
		message = "panic: " + message
	}
	if e.Line == 0 {
		return message
	}
	return fmt.Sprint(e.Position, ": ", message)
}

// Unwrap returns the error that was passed to panic, if it was one.
func (e *Error) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Is makes an interrupt match [context.Canceled].
func (e *Error) Is(target error) bool { return e.Kind == Interrupt && target == context.Canceled }

// Report returns the error as users see it: with the line's text, a caret, the
// trace and any further errors.
func (e *Error) Report() string {
	lines := []string{e.Error()}
	if e.Line > 0 {
		before, after := excerpt(e.Position)
		lines = append(lines, "    "+before+after, "    "+strings.Repeat(" ", uniseg.StringWidth(before))+"^")
	}
	if len(e.Trace) > 1 {
		lines = append(lines, "calls, innermost first:")
		for _, frame := range e.Trace {
			lines = append(lines, frame.report()...)
		}
	}
	for _, more := range e.More {
		lines = append(lines, more.Report())
	}
	return strings.Join(lines, "\n")
}

func (f Frame) report() []string {
	where := fmt.Sprint("  ", f.Position)
	if f.Function != "" {
		where += " in " + f.Function
	}
	before, after := excerpt(f.Position)
	lines := []string{where, "      " + before + after}
	if f.Repeats > 0 {
		lines = append(lines, fmt.Sprintf("  ... %d more calls", f.Repeats))
	}
	return lines
}

// excerpt returns the text on either side of a position, cut to fit a screen.
func excerpt(p Position) (before, after string) {
	const most = 120
	at := min(max(p.Column-1, 0), len(p.Text))
	before, after = strings.TrimLeft(p.Text[:at], " \t"), p.Text[at:]
	if len(before) > most {
		before = "..." + strings.ToValidUTF8(before[len(before)-most:], "")
	}
	if len(after) > most {
		after = strings.ToValidUTF8(after[:most], "") + "..."
	}
	return strings.ReplaceAll(before, "\t", " "), after
}
