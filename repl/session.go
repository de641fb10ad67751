// Package repl is a session of Go: a cell goes in, and outputs come out.
//
// A [Session] joins the parts below it. Package engine checks and runs Go
// against the libraries of package bind; stdio and screen carry what a cell
// prints and displays; assist completes and explains; snapshot saves values;
// debugger stops cells. The magics are here, and a new one is a row of the table in magics.go.
//
// Cells, widgets' callbacks and steps of training in the background use tensors and variables one
// at a time. The one that may is said to have the turn: see package turn.
//
// A session takes over its process's standard descriptors, so a process has one
// at a time. Fronts run it in a worker (package worker), and speak package wire.
package repl

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"kiln/internal/layerhook"
	"kiln/internal/ranks"
	"kiln/internal/turn"
	"kiln/ops"
	"kiln/repl/bind"
	"kiln/repl/internal/debugger"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/stdio"
	"kiln/repl/wire"
)

// A Session runs cells and keeps what they declare. It implements [wire.Session].
type Session struct {
	console  *stdio.Console
	library  library
	engine   atomic.Pointer[engine.Engine] // %reset replaces it
	debugger *debugger.Adapter
	module   scratchModule
	script   script

	declared       declaredNames
	savedFiles     []savedFile
	previousFolder string // for %cd -

	deviceOpen atomic.Bool
	deviceLost func() error // ops.DeviceLost, unless a test has replaced it

	alive context.Context // cancelled by Close, which ends the commands that cells started
	close context.CancelFunc
}

// New starts a session that shows its output on front. The device opens in the background.
func New(front wire.Front) (*Session, error) {
	console, err := stdio.Open(front)
	if err != nil {
		return nil, err
	}
	s := &Session{console: console, library: library{bind.New(), console}, deviceLost: ops.DeviceLost}
	ranks.InSession.Store(true)
	s.alive, s.close = context.WithCancel(context.Background())
	s.debugger = debugger.New(console)
	s.renewEngine()
	go s.Banner() //nolint:errcheck // the front asks again, and so does the first op
	screen.Install(console, func(f func()) {
		defer turn.Take()()
		s.aside(context.Background(), f)
	})
	return s, nil
}

// layers makes the Forward methods of cells report their calls, as built-in layers do, so that nn.Record and nn.Summary see them.
var layers = &engine.Observer{Method: "Forward", Active: layerhook.Active, Enter: layerhook.Enter}

func (s *Session) newEngine() *engine.Engine {
	return engine.New(engine.Config{Library: s.library, Stderr: s.console.Stderr(), ModuleDir: s.module.dir, Observer: layers})
}

// renewEngine gives the session and its debugger an empty engine, and closes the earlier one.
func (s *Session) renewEngine() {
	e := s.newEngine()
	s.debugger.Follow(e)
	if earlier := s.engine.Swap(e); earlier != nil {
		earlier.Close()
	}
}

// Close stops a running command, and gives the standard descriptors back.
func (s *Session) Close() error {
	s.close()
	return errors.Join(ranks.Quit(""), s.module.remove(), s.console.Close())
}

// Comm delivers a message from a widget's view. Its callbacks wait for the turn.
func (s *Session) Comm(ctx context.Context, message wire.Comm) {
	screen.Comm(message, func(f func()) {
		defer turn.Take()()
		// The interrupt came while the callback waited for its turn, so it was meant for the running cell.
		if ctx.Err() != nil {
			return
		}
		defer ranks.InWidget.Enter(true)()
		_ = s.call(ctx, f) // A widget shows its own failures.
		s.aside(context.Background(), screen.Flush)
	})
}

// Debug answers a request to the debugger.
func (s *Session) Debug(ctx context.Context, request wire.DebugRequest) (wire.DebugReply, error) {
	return s.debugger.Handle(ctx, request), nil
}

// call runs f, which may use the functions of cells, as a cell runs. The caller has the turn.
func (s *Session) call(ctx context.Context, f func()) error { return s.engine.Load().Call(ctx, f) }

// aside is call for code whose failure is not the cell's, and so goes to standard error. The debugger does not stop in it.
func (s *Session) aside(ctx context.Context, f func()) {
	if err := s.engine.Load().Inspect(ctx, f); err != nil {
		fmt.Fprintln(s.console.Stderr(), strings.Join(report(err).Report(), "\n"))
	}
	s.console.Flush()
}

// A library is the bound packages, printing to the session's console.
type library struct {
	*bind.Library
	console *stdio.Console
}

func (l library) Symbols(path string) map[string]reflect.Value {
	symbols := l.Library.Symbols(path)
	l.console.Redirect(path, symbols)
	return symbols
}
