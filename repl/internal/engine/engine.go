// Package engine runs cells of Go. A cell means what compiled Go means, or is
// refused with an error that says why.
//
// A cell goes through these packages in turn:
//
//	syntax  parses a mix of imports, declarations and statements
//	load    finds its imports, compiled or as source
//	check   type-checks it against what earlier cells declared
//	lower   turns each function into the instructions of package ir, over plain memory layouts
//	vm      runs those, and supplies calls, panics, goroutines and interrupts
//
// A function starts on yaegi, for which package printer writes it out. If it loops or
// is called often, package closures compiles it, and package abi makes its calls of compiled code.
//
// Package rtype makes real run-time types for the types that cells declare, so
// compiled code needs to know nothing of the interpreter. This package keeps the
// session's names and applies the notebook rules of docs/language.md.
package engine

import (
	"context"
	"go/ast"
	"go/types"
	"io"
	"os"
	"slices"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/load"
	"kiln/repl/internal/engine/lower"
	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

type (
	// A Library holds the compiled packages that cells can use.
	Library = load.Library
	// An Observer is told of the calls of interpreted methods that have one name.
	Observer = vm.Observer
	// An Error is why a cell failed.
	Error = fault.Error
	// Kind says how a cell failed.
	Kind = fault.Kind
	// A Position is a place in a cell.
	Position = fault.Position
)

// The kinds of Error.
const (
	Compile     = fault.Compile
	Unsupported = fault.Unsupported
	Panic       = fault.Panic
	Dropped     = fault.Dropped
	Exit        = fault.Exit
	Interrupt   = fault.Interrupt
)

// Config is what an Engine needs from its host.
type Config struct {
	Library Library
	// Stderr receives print, println and the panics of goroutines. If nil it is the process's.
	Stderr io.Writer
	// ModuleDir returns the directory of the module that imports are resolved
	// in besides the working directory's, or "". It may be nil.
	ModuleDir func() string
	// Observer, if not nil, is told of the calls of methods that have one name.
	Observer *Observer
	// Promotion says which functions are compiled to closures. Only tests set it.
	Promotion vm.Promotion
}

// An Engine holds the declarations and variables of one session. One cell runs
// at a time; the other methods may be called meanwhile.
//
// Cells and background training take turns (see package turn). The caller of Run or
// Call holds the turn, and the engine gives it up while the cell sleeps or waits.
type Engine struct {
	machine *vm.Machine
	loader  *load.Loader
	program *lower.Program // whose lock guards all below
	pkg     *types.Package

	names     map[string]*check.Declaration
	functions map[functionKey]*function
	methods   map[*types.TypeName][]functionKey
	users     map[string]map[functionKey]bool // the functions that use each name or method, by check.Key
	snapshot  *Scope                          // nil if names has changed since
	declared  []string                        // by the latest cell
}

// New returns an engine with nothing declared.
func New(config Config) *Engine {
	if config.Stderr == nil {
		config.Stderr = os.Stderr
	}
	loader := load.New(config.Library, config.ModuleDir, config.Stderr)
	e := &Engine{
		machine: vm.NewMachine(config.Stderr, config.Promotion), loader: loader, program: loader.Program, pkg: types.NewPackage("main", "main"),
		names: map[string]*check.Declaration{}, functions: map[functionKey]*function{}, users: map[string]map[functionKey]bool{},
		methods: map[*types.TypeName][]functionKey{},
	}
	e.program.Observer = config.Observer
	e.program.Interpret(e.pkg)
	return e
}

// Run runs a cell and returns the values of its last expression, or none if that is a nil error.
// Cancelling ctx interrupts it. A non-nil error is an [*Error].
func (e *Engine) Run(ctx context.Context, cell, source string) ([]any, error) {
	return e.RunPiece(ctx, Piece{Cell: cell, Source: source})
}

// A Piece is a cell, or a part of one that is Go.
type Piece struct {
	Cell   string // as errors call it
	Path   string // as breakpoints call it
	Source string
	// Body, if not nil, is the function that the piece is part of. If the piece reaches its
	// end, the calls that it has deferred do not run then, but at [Engine.Finish].
	Body *Body
}

// RunPiece is [Engine.Run] for a piece.
func (e *Engine) RunPiece(ctx context.Context, piece Piece) ([]any, error) {
	shown := make(chan []any, 1)
	script := lower.Script{Show: func(values []any) { shown <- values }}
	if body := piece.Body; body != nil {
		script.Hold, script.Return = body.hold, body.noteReturn
	}
	checked, steps, err := e.compile(ctx, piece, script)
	if err != nil {
		return nil, err
	}
	e.machine.ForgetPanic()
	values, failure := e.runSteps(ctx, e.Call, checked, steps, shown)
	if len(values) == 1 && values[0] == nil && checked.ShowsError() {
		return nil, nil
	}
	return values, failure
}

// runSteps runs a compiled cell through call, and returns the values that it sends to shown.
func (e *Engine) runSteps(ctx context.Context, call func(context.Context, func()) error, cell *check.Cell, steps []func(), shown chan []any) (values []any, err error) {
	defer e.outdateUnreached(cell)
	err = call(ctx, func() {
		for _, step := range steps {
			step()
		}
	})
	if len(shown) > 0 {
		values = <-shown
	}
	if err != nil {
		return nil, err
	}
	if cell.List && values != nil {
		values = values[0].([]any)
	}
	return values, nil
}

// compile checks a cell. If it has no errors, compile makes its declarations and returns the steps that run it.
func (e *Engine) compile(ctx context.Context, piece Piece, script lower.Script) (cell *check.Cell, steps []func(), err *Error) {
	e.program.Lock()
	defer e.program.Unlock()
	defer lower.Catch(&err)
	if script.Outer == nil {
		e.declared = nil
	}
	parsed, err := e.program.Files.ParseCell(piece.Cell, piece.Source)
	if err != nil {
		return nil, nil, err
	}
	e.program.Files.SetPath(parsed, piece.Path)
	env := e.env(e.names)
	if script.Outer != nil {
		if len(parsed.Decls) > 0 {
			return nil, nil, e.program.Files.Error(Unsupported, parsed.Decls[0].Pos(), "the debugger runs only expressions and statements; use := for a variable, and a cell for other declarations")
		}
		seeOuter(&env, script.Outer)
	}
	env.Import = func(path string) (*types.Package, error) { return e.loader.Load(ctx, path) }
	cell, err = env.Check(parsed)
	switch {
	case ctx.Err() != nil:
		err = fault.Interrupted()
	case err == nil:
		err = e.program.Missing(cell.Info)
	}
	if err != nil {
		cell.Undo()
		return nil, nil, err
	}
	e.commit(cell)
	return cell, e.steps(cell, script), nil
}

func (e *Engine) env(names map[string]*check.Declaration) check.Env {
	return check.Env{
		Files: e.program.Files, Package: e.pkg, Context: e.program.Context, Import: e.loader.Known,
		MayOverlook: e.program.MayOverlook,
		Lookup:      func(name string) *check.Declaration { return names[name] },
		Implicit: func(name string) (pkg *types.Package) {
			if path, ok := e.loader.Implicit(name); ok {
				pkg, _ = e.loader.Import(path)
			}
			return pkg
		},
	}
}

// steps returns what runs a cell: its imports, variables, init functions, statements and main.
func (e *Engine) steps(cell *check.Cell, script lower.Script) (steps []func()) {
	for _, pkg := range cell.Imported {
		steps = append(steps, e.loader.Initializers(pkg)...)
	}
	assigned := e.binder(cell.Variables)
	if len(cell.Order) > 0 {
		steps = append(steps, e.program.Initialize(cell.Info, cell.Order, assigned))
	}
	var main []func()
	for _, d := range cell.Declarations {
		if fn, ok := d.Object.(*types.Func); ok && d.Body.Syntax != nil {
			switch {
			case d.Name() == "init":
				steps = append(steps, e.program.Procedure(fn, d.Body))
			case d.Name() == "main" && !scriptUses(cell, fn):
				main = append(main, e.program.Procedure(fn, d.Body))
			}
		}
	}
	if cell.Script != nil {
		script.Body, script.Assigned, script.Shown = check.Body{Syntax: cell.Script, Info: cell.Info}, assigned, cell.Shown
		steps = append(steps, e.program.Script(&script))
	}
	return append(steps, main...)
}

func scriptUses(cell *check.Cell, obj types.Object) bool {
	if cell.Script != nil {
		for n := range ast.Preorder(cell.Script) {
			if name, ok := n.(*ast.Ident); ok && cell.Info.Uses[name] == obj {
				return true
			}
		}
	}
	return false
}

// Call runs f, which may call func values and methods of cells, as Run runs a cell.
func (e *Engine) Call(ctx context.Context, f func()) error {
	if err := e.machine.Execute(ctx, f); err != nil {
		return err
	}
	return nil
}

// Declared returns the names, other than those of packages and methods, that the latest cell has declared.
func (e *Engine) Declared() []string {
	e.program.Lock()
	defer e.program.Unlock()
	return slices.Clone(e.declared)
}

// Close stops the goroutines that cells have left running, and any that their timers start later.
func (e *Engine) Close() { e.machine.Close() }

// Position returns the line of a cell that the calling goroutine is running.
func (e *Engine) Position() (Position, bool) { return vm.Position() }

// IsComplete reports whether source needs no further line to be a cell.
func IsComplete(source string) bool { return syntax.IsComplete(source) }

// Parses reports whether source is a cell with no syntax error.
func Parses(source string) bool {
	_, err := syntax.NewFiles().ParseCell("", source)
	return err == nil
}
