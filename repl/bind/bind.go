// Package bind binds compiled libraries into cells: most of the standard
// library, and kiln's own packages.
//
// For each import path a [Library] has the values that the interpreter calls,
// the types that cells are checked against, and the doc comments. None of it
// needs Go to be installed, and nothing is decoded until it is asked for.
//
// After a change to the API or the doc comments of a kiln package, run
//
//	go generate -run kiln ./repl/bind
package bind

//go:generate go run ./internal/generate std
//go:generate go run ./internal/generate kiln

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"reflect"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/tools/go/gcexportdata"
)

// A Package is one bound package. The tables of them are plain data, which the
// linker lays out, so they cost nothing at start-up.
type Package struct {
	Path, Name string
	Implicit   bool     // cells use it with no import
	values     []symbol // functions, and types as nil pointers
	variables  []symbol // their addresses
}

type symbol struct {
	name  string
	value any
}

// A Library gives out the bound packages. It is safe for concurrent use.
type Library struct {
	packages []Package

	mu       sync.Mutex
	fset     *token.FileSet
	imported map[string]*types.Package
}

// New returns a Library that has decoded nothing yet.
func New() *Library {
	return &Library{
		packages: slices.Concat(kilnPackages, cuPackages, stdPackages),
		fset:     token.NewFileSet(),
		imported: map[string]*types.Package{"unsafe": types.Unsafe},
	}
}

// Packages lists every bound package, kiln's first.
func (l *Library) Packages() []Package { return slices.Clone(l.packages) }

// Implicit returns the path of the package that name means in a cell that
// neither imports nor declares it.
func (l *Library) Implicit(name string) (path string, ok bool) {
	for _, p := range l.packages {
		if p.Implicit && p.Name == name {
			return p.Path, true
		}
	}
	return "", false
}

// Import returns the types of the package at path, the same ones each time.
func (l *Library) Import(path string) (*types.Package, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.imported[path]; p != nil && p.Complete() {
		return p, nil
	}
	data := read(path+"."+runtime.GOOS+"_"+runtime.GOARCH+".types", path+".types")
	if data == nil {
		return nil, fmt.Errorf("package %s is not built into kiln", path)
	}
	return gcexportdata.Read(bytes.NewReader(data), l.fset, l.imported, path)
}

// Symbols returns a new map of a package's functions, its variables
// (addressable) and its types (as nil pointers to them), or nil if it is not
// bound. Constants are absent, since Import has their values, and so is
// everything generic.
func (l *Library) Symbols(path string) map[string]reflect.Value {
	i := slices.IndexFunc(l.packages, func(p Package) bool { return p.Path == path })
	if i < 0 {
		return nil
	}
	symbols := map[string]reflect.Value{}
	for _, s := range l.packages[i].values {
		symbols[s.name] = reflect.ValueOf(s.value)
	}
	for _, s := range l.packages[i].variables {
		symbols[s.name] = reflect.ValueOf(s.value).Elem()
	}
	return symbols
}

// A Doc documents a package or one of its members.
type Doc struct {
	Decl string // the declaration, without a body or unexported fields
	Text string // the doc comment
}

// Docs decodes a package's documentation, or returns nil if it is not bound.
// Keys are "" for the package, "Name", and "Type.Name" for fields and methods.
// The predeclared names are under the path "builtin".
func (l *Library) Docs(path string) map[string]Doc { return decodeDocs(path + ".docs") }
