// Package wire is the vocabulary between a front (the Jupyter kernel, the terminal, kiln run) and a session.
//
// A [Session] answers requests, and sends what cells produce to its [Front] as [Output] values. Everything is plain
// data, so the two can live in different processes: package worker carries it between them. Tensors never cross.
//
// Offsets into code are in bytes. Text holds no colour codes unless a cell printed them; fronts add their own.
package wire

import (
	"context"
	"encoding/json"
	"strings"
)

// A Session runs cells and keeps what they declare.
//
// Calls of Execute never overlap, nor do calls of Comm, nor calls of Debug. Any other two calls may.
type Session interface {
	// Banner says in a line or two which device the session uses. It may wait for the device to open.
	// An error means that the device which the user asked for is not there.
	Banner() (string, error)

	// Execute runs a cell, and sends all its output before it returns.
	// The context is cancelled by an interrupt and by nothing else.
	Execute(ctx context.Context, cell Cell) Outcome

	// Comm delivers a message from a widget's view, and returns once its callbacks have run.
	// The context is cancelled by an interrupt and by nothing else.
	Comm(ctx context.Context, message Comm)

	// Debug answers a request to the debugger. The context is cancelled by an interrupt and by nothing else.
	// An error means that the session could not be asked.
	Debug(ctx context.Context, request DebugRequest) (DebugReply, error)

	// Complete lists what could be typed at the cursor.
	Complete(code string, cursor int) Completion

	// Inspect gives help for the name at the cursor, or nil if there is none.
	Inspect(code string, cursor int) Bundle

	// IsComplete says whether code can run as it stands, or needs more lines.
	IsComplete(code string) Completeness
}

// A Front shows a session to its user. Its methods may be called from any goroutine.
type Front interface {
	// Medium says what the front can show. It never changes.
	Medium() Medium

	// Send shows output, in the order of the calls, and blocks while the user's end is too far behind.
	Send(output Output)

	// Input returns the next piece of standard input: a line that the user types, with its newline, or some bytes of a file.
	// It returns io.EOF at the end or when the cell has no standard input, and the context's error once that is cancelled.
	// The session cancels it when the cell is interrupted or ends.
	Input(ctx context.Context) (string, error)
}

// Medium is the kind of place where output appears. It lets a display skip the forms that nobody will see.
type Medium int

// The media, from poorest to richest.
const (
	PlainText Medium = iota // a pipe or a log: text/plain alone, and only the last update of a display
	Terminal                // image/png where a display has it, otherwise text/plain
	Document                // a saved notebook: every type, but no comms
	Jupyter                 // a live client: every type, and comms
)

// A Cell is a request to run code.
type Cell struct {
	Code        string
	Whole       string            // the cell as the user wrote it, if Code is only a part; breakpoints belong to this text
	Count       int               // the n of In[n], by which errors name the cell; 0 if it is kept out of history
	Silent      bool              // do not display the last expression
	Stdin       bool              // the front can answer Input; otherwise standard input is empty
	Script      bool              // it belongs to a script, which os.Exit ends even from a goroutine of an earlier cell
	Continued   bool              // its statements and the next cell's are one function, so deferred calls wait for a cell that is not continued
	Expressions map[string]string // evaluated after the cell succeeds, under names of the client's choice
	RanksLine   bool              // it is only a %ranks line, and Outcome.Ranks will be acted on
	Origin      Origin            // marks its output, and that of the goroutines and widgets that it starts
	Deleted     []Origin          // the cells that the user has deleted since the last request
}

// An Outcome is how a cell ended.
type Outcome struct {
	Error       *Error                // nil on success; the front shows it, so it is not also sent as output
	Expressions map[string]Evaluation // the values of Cell.Expressions
	NextInput   string                // code offered as the user's next cell
	Declared    []string              // names that the cell declared, so that a crash can say what was lost
	Reset       bool                  // the cell dropped every earlier name
	Returned    bool                  // a continued cell ended its function with a return statement
	Exited      bool                  // the cell called os.Exit or log.Fatal, and Error says so
	Status      int                   // what os.Exit was given
	Ranks       *Ranks                // what %ranks asks of the supervisor
	Blameless   bool                  // the cell failed only because it failed on another rank
	Fatal       string                // why the process is beyond use, such as a lost CUDA context; it is restarted

	GoroutinePanicked bool // a goroutine of a script has panicked since the last outcome, and the panic has been printed
}

// Ranks is a request of %ranks: to start Count new workers or, if Count is 0, to show the output of the ranks in Shown.
type Ranks struct {
	Count int
	Shown []int
	// Launcher is the mpiexec that starts ranks on the CPU. Dir and Env are the session's, for the new workers.
	Launcher, Dir string
	Env           []string
}

// RankVariable is set in the environment of the workers that %ranks starts.
const RankVariable = "KILN_RANK_OF_SESSION"

// An Evaluation is the value of an expression, or why it has none.
type Evaluation struct {
	Data  Bundle
	Error *Error
}

// An Error is the failure of a cell.
type Error struct {
	Name    string   // the kind, in one word: CompileError, Panic, Interrupted
	Message string   // the cause, in one line
	Trace   []string // the whole report as users read it, the message included; if empty, "Name: Message"
}

// Interrupted is the Name of the Error of a cell that an interrupt stopped.
const Interrupted = "Interrupted"

func (e *Error) Error() string { return e.Name + ": " + e.Message }

// Report returns the lines to show for the error.
func (e *Error) Report() []string {
	if len(e.Trace) == 0 {
		return []string{e.Error()}
	}
	return e.Trace
}

// ColouredReport is [Error.Report] with its first line in red, as terminals and Jupyter's clients show it.
func (e *Error) ColouredReport() []string {
	lines := strings.Split(strings.Join(e.Report(), "\n"), "\n")
	lines[0] = "\x1b[31m" + lines[0] + "\x1b[0m"
	return lines
}

// A DebugRequest is a request of the Debug Adapter Protocol, as Jupyter extends it.
type DebugRequest struct{ Message json.RawMessage }

// A DebugReply answers a [DebugRequest].
type DebugReply struct {
	Message json.RawMessage
	// Restore is set if the debugger's settings, such as its breakpoints, have changed. It is a request that gives a new session the same.
	Restore json.RawMessage
}

// A Completion offers matches to replace code[Start:End].
type Completion struct {
	Start, End int
	Matches    []Match
}

// A Match is one completion.
type Match struct {
	Text      string
	Kind      string // function, method, field, variable, constant, type, module, keyword, magic or path
	Signature string // its type, such as "func(shape ...int) *ops.Tensor"
}

// Completeness says whether code is ready to run.
type Completeness struct {
	Status Status
	Indent string // what the next line should begin with, if the code is Incomplete
}

// Status is a verdict on code that is being typed. The values are Jupyter's.
type Status string

// The verdicts.
const (
	Complete   Status = "complete"
	Incomplete Status = "incomplete" // more lines could make it whole
	Invalid    Status = "invalid"    // no further line can; running it reports why
)
