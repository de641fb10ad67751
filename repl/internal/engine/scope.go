package engine

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"reflect"
	"slices"

	"kiln/repl/internal/engine/check"
)

// A Scope is an unchanging view of a session's declarations.
type Scope struct {
	engine  *Engine
	names   map[string]*check.Declaration
	methods []*check.Declaration // of the types in names
}

// Scope returns what is declared now. It takes time in proportion to that.
func (e *Engine) Scope() *Scope {
	e.program.Lock()
	defer e.program.Unlock()
	if e.snapshot == nil {
		e.snapshot = &Scope{engine: e, names: maps.Clone(e.names)}
		for _, d := range e.names {
			owner, _ := d.Object.(*types.TypeName)
			for _, key := range e.methods[owner] {
				e.snapshot.methods = append(e.snapshot.methods, e.functions[key].Declaration)
			}
		}
	}
	return e.snapshot
}

// all returns the declarations, oldest first.
func (s *Scope) all() []*check.Declaration {
	all := slices.AppendSeq(slices.Clone(s.methods), maps.Values(s.names))
	slices.SortFunc(all, func(a, b *check.Declaration) int {
		return cmp.Or(cmp.Compare(a.Node.Pos(), b.Node.Pos()), cmp.Compare(a.Object.Pos(), b.Object.Pos()))
	})
	return all
}

// Objects returns what cells declared and imported, sorted by name.
func (s *Scope) Objects() (objects []types.Object) {
	for _, name := range slices.Sorted(maps.Keys(s.names)) {
		objects = append(objects, s.names[name].Object)
	}
	return objects
}

// Doc returns the doc comment of something that a cell declared.
func (s *Scope) Doc(obj types.Object) string {
	for _, d := range s.all() {
		if obj.Pkg() == s.engine.pkg && d.Node.Pos() <= obj.Pos() && obj.Pos() < d.Node.End() {
			if doc := d.Doc(obj.Pos()); doc != "" {
				return doc
			}
		}
	}
	return ""
}

// A Variable is a top-level variable of a cell.
type Variable struct {
	Name  string
	Type  types.Type
	Value reflect.Value // addressable
}

// Variables returns the session's variables, oldest first, without any that a later cell has replaced.
func (s *Scope) Variables() (variables []Variable) {
	e := s.engine
	e.program.Lock()
	defer e.program.Unlock()
	for _, d := range s.all() {
		if v, ok := d.Object.(*types.Var); ok && v.Pkg() == e.pkg && check.Equivalent(v, objectOf(e.names[v.Name()])) {
			variables = append(variables, Variable{v.Name(), v.Type(), e.program.Value(v)})
		}
	}
	return variables
}

// A Declaration is the text of one top-level declaration.
type Declaration struct {
	Names  []string // "T.M" for a method
	Source string
}

// Declarations returns the live imports, constants, types, functions and
// methods, oldest first. Joined by newlines they make one cell.
func (s *Scope) Declarations() (declarations []Declaration) {
	all := slices.DeleteFunc(s.all(), func(d *check.Declaration) bool {
		v, ok := d.Object.(*types.Var)
		return ok && v.Pkg() == s.engine.pkg
	})
	var names []string
	for i, d := range all {
		if names = append(names, d.Name()); i+1 == len(all) || all[i+1].Node != d.Node {
			declarations, names = append(declarations, Declaration{names, d.Source(names)}), nil
		}
	}
	return declarations
}

// An Analysis is what the type checker made of a cell.
type Analysis struct {
	File    *ast.File // statements are the body of its last function
	Package *types.Package
	Info    *types.Info

	scope *Scope
	cell  *check.Cell
}

// Analyze checks a cell, however broken, and declares nothing.
func (s *Scope) Analyze(source string) *Analysis {
	e := s.engine
	parsed, _ := e.program.Files.ParseCell("", source)
	defer e.program.Files.Remove(parsed)
	e.program.Lock()
	defer e.program.Unlock()
	env := e.env(s.names)
	env.Partial = true
	cell, _ := env.Check(parsed)
	cell.Undo()
	return &Analysis{File: parsed.Whole(), Package: e.pkg, Info: cell.Info, scope: s, cell: cell}
}

// Pos returns the position of a byte offset in the cell.
func (a *Analysis) Pos(offset int) token.Pos { return a.cell.Pos(offset) }

// Visible returns the objects in scope at pos, the predeclared ones included, sorted by name.
func (a *Analysis) Visible(pos token.Pos) []types.Object {
	visible := map[string]types.Object{}
	for _, name := range types.Universe.Names() {
		visible[name] = types.Universe.Lookup(name)
	}
	for name, d := range a.scope.names {
		visible[name] = d.Object
	}
	maps.Copy(visible, a.cell.Visible(pos))
	return slices.SortedFunc(maps.Values(visible), func(a, b types.Object) int { return cmp.Compare(a.Name(), b.Name()) })
}
