// Package engine runs cells of Go: it parses one, checks it with go/types
// against what earlier cells declared, lowers it and runs it on yaegi.
package engine

import (
	"context"
	"fmt"
	"go/ast"
	"go/scanner"
	"go/token"
	"go/types"
	"io"
	"reflect"
)

// A Library holds the compiled packages that cells can use. Its methods may be
// called from several goroutines.
type Library interface {
	// Import returns the types of a compiled package, the same each time.
	types.Importer
	// Symbols returns a compiled package's functions, its variables
	// (addressable) and its types (as nil pointers to them), or nil.
	Symbols(path string) map[string]reflect.Value
	// Source returns the files, by name, of a package of generic code, or nil.
	Source(path string) map[string]string
	// Implicit returns the package that name stands for with no import.
	Implicit(name string) (path string, ok bool)
}

// Config is what an Engine needs from its host.
type Config struct {
	Library Library
	// Stderr receives print, println and the panics of goroutines.
	Stderr io.Writer
	// ModuleDir returns the directory of the module that imports are resolved
	// in besides the working directory's, or "". It may be nil.
	ModuleDir func() string
}

// An Engine holds the declarations and variables of one session.
type Engine struct{ config Config }

// New returns an engine with nothing declared.
func New(config Config) *Engine { return &Engine{config} }

// Run runs a cell and returns the values of its last expression. Cancelling
// ctx interrupts it. A non-nil error is an [*Error].
func (e *Engine) Run(ctx context.Context, cell, source string) ([]any, error) {
	return nil, &Error{Kind: Unsupported, Message: "cells cannot be run yet"}
}

// Call runs f, which may call func values of cells, as Run runs a cell.
func (e *Engine) Call(ctx context.Context, f func()) error { f(); return nil }

// Poll does not return if the calling goroutine's cell was interrupted.
func (e *Engine) Poll() {}

// Position returns the line of a cell that the calling goroutine is running.
func (e *Engine) Position() (Position, bool) { return Position{}, false }

// Scope returns what is declared now. It may be called while a cell runs.
func (e *Engine) Scope() *Scope { return &Scope{} }

// IsComplete reports whether source needs no further line to be a cell.
func IsComplete(source string) bool {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	for depth := 0; ; {
		switch _, tok, _ := s.Scan(); tok {
		case token.LPAREN, token.LBRACE, token.LBRACK:
			depth++
		case token.RPAREN, token.RBRACE, token.RBRACK:
			depth--
		case token.EOF:
			return depth <= 0
		}
	}
}

// A Scope is an unchanging view of a session's declarations.
type Scope struct{}

// Objects returns what cells declared and imported, sorted by name.
func (s *Scope) Objects() []types.Object { return nil }

// Doc returns the doc comment of something that a cell declared.
func (s *Scope) Doc(obj types.Object) string { return "" }

// Variables returns the session's variables, oldest first.
func (s *Scope) Variables() []Variable { return nil }

// Declarations returns the live imports, constants, types, functions and
// methods, oldest first. Joined by newlines they make one cell.
func (s *Scope) Declarations() []Declaration { return nil }

// Analyze checks a cell, however broken, and declares nothing.
func (s *Scope) Analyze(source string) *Analysis { return &Analysis{} }

// A Variable is a top-level variable of a cell.
type Variable struct {
	Name  string
	Type  types.Type
	Value reflect.Value // addressable
}

// A Declaration is the text of one top-level declaration.
type Declaration struct {
	Names  []string // "T.M" for a method
	Source string
}

// An Analysis is what the type checker made of a cell.
type Analysis struct {
	File    *ast.File // statements are the body of its last function
	Package *types.Package
	Info    *types.Info
	base    token.Pos
}

// Pos returns the position of a byte offset in the cell.
func (a *Analysis) Pos(offset int) token.Pos { return a.base + token.Pos(offset) }

// Visible returns the objects in scope at pos, the predeclared ones included.
func (a *Analysis) Visible(pos token.Pos) []types.Object { return nil }

// Kind says how a cell failed.
type Kind string

// The kinds of Error.
const (
	Compile     Kind = "compile error"
	Unsupported Kind = "unsupported"
	Panic       Kind = "panic"
	Exit        Kind = "exit"
	Interrupt   Kind = "interrupt"
)

// A Position is a place in a cell.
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

func (e *Error) Error() string { return e.Position.String() + ": " + e.Message }

// Report returns the error as users see it: with the line's text, a caret, the
// trace and any further errors.
func (e *Error) Report() string { return e.Error() }
