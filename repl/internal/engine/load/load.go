// Package load finds the packages that cells import: compiled ones in a
// library, and others as source, which is checked here and interpreted.
package load

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"io"
	"maps"
	"reflect"
	"slices"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/lower"
	"kiln/repl/internal/engine/shim"
	"kiln/repl/internal/engine/syntax"
)

// A Library holds the compiled packages that cells can use. Its methods may be
// called from several goroutines.
type Library interface {
	// Import returns the types of a compiled package, the same each time.
	types.Importer
	// Symbols returns a compiled package's functions, its variables
	// (addressable) and its types (as nil pointers to them), or nil.
	Symbols(path string) map[string]reflect.Value
	// Implicit returns the package that name stands for with no import.
	Implicit(name string) (path string, ok bool)
}

// A Loader imports packages into its Program, whose lock its callers hold.
type Loader struct {
	Library
	Program *lower.Program

	moduleDir func() string
	loaded    map[string]*sourcePackage
	symbols   map[string]map[string]reflect.Value // by path
	generic   map[string]*types.Package           // what stands for a compiled package's generic code
}

// A sourcePackage is a package that was imported from source.
type sourcePackage struct {
	types    *types.Package
	language string // its version of Go, or ""
	files    map[string]string
	imports  map[string]*types.Package
	inits    []func() // those that have yet to finish
}

// New returns a loader with an empty program. moduleDir may be nil.
func New(library Library, moduleDir func() string, stderr io.Writer) *Loader {
	l := &Loader{
		Library: library, moduleDir: moduleDir, loaded: map[string]*sourcePackage{},
		symbols: map[string]map[string]reflect.Value{}, generic: map[string]*types.Package{},
	}
	l.Program = lower.NewProgram(syntax.NewFiles(), l, stderr)
	return l
}

// Known returns a package if that takes no search: one that is compiled or was loaded before.
func (l *Loader) Known(path string) (*types.Package, error) {
	if loaded, ok := l.loaded[path]; ok {
		return loaded.types, nil
	}
	return l.Import(path)
}

// Load returns a package. One from source is loaded again if its files have changed.
func (l *Loader) Load(ctx context.Context, path string) (*types.Package, error) {
	if pkg, err := l.Import(path); err == nil {
		return pkg, nil
	}
	listed, err := l.list(ctx, path)
	if err != nil {
		return nil, err
	}
	return l.fromSource(path, listed, map[string]*types.Package{})
}

func (l *Loader) fromSource(path string, listed map[string]*listing, done map[string]*types.Package) (*types.Package, error) {
	if pkg, ok := done[path]; ok {
		if pkg == nil {
			return nil, fmt.Errorf("%s imports itself", path)
		}
		return pkg, nil
	}
	if pkg, err := l.Import(path); err == nil {
		return pkg, nil
	}
	done[path] = nil
	entry := listed[path]
	files, err := entry.read()
	if err != nil {
		return nil, err
	}
	p := &sourcePackage{language: entry.language(), files: files, imports: map[string]*types.Package{}}
	for written, actual := range entry.imports() {
		if p.imports[written], err = l.fromSource(actual, listed, done); err != nil {
			if entry.Standard {
				return nil, errors.New("it is not built into kiln, and it needs parts of Go's runtime that cannot be interpreted")
			}
			return nil, fmt.Errorf("%s imports %s: %w", path, actual, err)
		}
	}
	if old := l.loaded[path]; old == nil || old.language != p.language || !maps.Equal(old.files, p.files) || !maps.Equal(old.imports, p.imports) {
		if err := l.add(p, path, syntax.Imported); err != nil {
			if _, ok := errors.AsType[types.Error](err); ok {
				err = entry.explain(err)
			}
			return nil, err
		}
		l.loaded[path] = p
	}
	done[path] = l.loaded[path].types
	return done[path], nil
}

// Import returns a package that p imports, so that p can be the [types.Importer] for its own files.
func (p *sourcePackage) Import(path string) (*types.Package, error) { return p.imports[path], nil }

// add checks p and declares what it holds.
func (l *Loader) add(p *sourcePackage, path string, origin syntax.Origin) error {
	var files []*ast.File
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		file, err := l.Program.Files.ParseFile(name, p.files[name], origin)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: p, Context: l.Program.Context, GoVersion: p.language}
	if origin == syntax.Standard {
		config.Importer = l.Library
	}
	info := check.NewInfo()
	var err error
	if p.types, err = config.Check(path, l.Program.Files.Set, files, info); err != nil {
		return err
	}
	l.Program.Interpret(p.types)
	if origin == syntax.Imported {
		if err := l.interpretable(files, info); err != nil {
			return err
		}
	}
	if err := l.declare(p, files, info); err != nil {
		return err
	}
	return nil
}

func (l *Loader) interpretable(files []*ast.File, info *types.Info) error {
	for _, file := range files {
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Body == nil {
				return l.Program.Files.Error(fault.Unsupported, fn.Pos(), fn.Name.Name+" is written in assembly or linked from elsewhere")
			}
		}
	}
	if err := l.Program.Missing(info); err != nil {
		return err
	}
	return nil
}

func (l *Loader) declare(p *sourcePackage, files []*ast.File, info *types.Info) (err *fault.Error) {
	defer lower.Catch(&err)
	p.inits = []func(){l.Program.Initialize(info, info.InitOrder, nil)}
	for _, file := range files {
		for _, decl := range file.Decls {
			if decl, ok := decl.(*ast.FuncDecl); ok {
				fn, body := info.Defs[decl.Name].(*types.Func), check.Body{Syntax: decl, Info: info}
				if decl.Recv == nil && fn.Name() == "init" {
					p.inits = append(p.inits, l.Program.Procedure(fn, body))
				} else {
					l.Program.Declare(fn, func() (check.Body, *fault.Error) { return body, nil })
				}
			}
		}
	}
	for _, name := range p.types.Scope().Names() {
		if v, ok := p.types.Scope().Lookup(name).(*types.Var); ok {
			l.Program.Allocate(v)
		}
	}
	return nil
}

// Initializers returns what must run, without the lock, before pkg is used.
func (l *Loader) Initializers(pkg *types.Package) (steps []func()) {
	seen := map[*types.Package]bool{}
	var visit func(*types.Package)
	visit = func(pkg *types.Package) {
		p := l.loaded[pkg.Path()]
		if p == nil || seen[pkg] {
			return
		}
		seen[pkg] = true
		for _, path := range slices.Sorted(maps.Keys(p.imports)) {
			visit(p.imports[path])
		}
		steps = append(steps, func() {
			for ; len(p.inits) > 0; p.inits = p.inits[1:] {
				p.inits[0]()
			}
		})
	}
	visit(pkg)
	return steps
}

// Symbol returns a function, variable or type of a compiled package, if the library has it.
func (l *Loader) Symbol(obj types.Object) reflect.Value {
	path := obj.Pkg().Path()
	if l.symbols[path] == nil {
		l.symbols[path] = l.Symbols(path)
	}
	name := obj.Name()
	if fn, ok := obj.(*types.Func); ok && check.Receiver(fn) != nil {
		name = check.Receiver(fn).Obj().Name() + "." + name
	}
	return l.symbols[path][name]
}

// Generic returns the interpreted function that stands for a generic function
// or method of a compiled package, or nil.
func (l *Loader) Generic(fn *types.Func) *types.Func {
	path := fn.Pkg().Path()
	pkg, tried := l.generic[path]
	if !tried {
		l.generic[path] = nil
		if p := (&sourcePackage{files: shim.Source(path)}); len(p.files) > 0 && l.add(p, path, syntax.Standard) == nil {
			pkg, l.generic[path] = p.types, p.types
		}
	}
	if pkg == nil {
		return nil
	}
	obj := pkg.Scope().Lookup(fn.Name())
	if named := check.Receiver(fn); named != nil {
		if obj = pkg.Scope().Lookup(named.Obj().Name()); obj != nil {
			obj, _, _ = types.LookupFieldOrMethod(obj.Type(), true, pkg, fn.Name())
		}
	}
	if standIn, ok := obj.(*types.Func); ok {
		return standIn.Origin()
	}
	return nil
}
