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

//go:generate env GOTOOLCHAIN=go1.26.8 go run ./internal/generate std
//go:generate env GOTOOLCHAIN=go1.27.0 go run ./internal/generate types
//go:generate go run ./internal/generate kiln

import (
	"fmt"
	"go/types"
	"reflect"
	"slices"
	"sync"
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
	importer *importer
}

// New returns a Library that has decoded nothing yet.
func New() *Library {
	return &Library{packages: slices.Concat(kilnPackages, cuPackages, stdPackages), importer: newImporter()}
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
	if l.index(path) < 0 && path != "unsafe" {
		return nil, fmt.Errorf("package %s is not built into kiln", path)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.importer.Import(path)
}

func (l *Library) index(path string) int {
	return slices.IndexFunc(l.packages, func(p Package) bool { return p.Path == path })
}

// Symbols returns a new map of a package's functions, its variables
// (addressable) and its types (as nil pointers to them), or nil if it is not
// bound. Constants are absent, since Import has their values, and so is
// everything generic.
func (l *Library) Symbols(path string) map[string]reflect.Value {
	i := l.index(path)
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
func (l *Library) Docs(path string) map[string]Doc {
	data := read(path + ".docs")
	if data == nil {
		return nil
	}
	return decodeDocs(data)
}
