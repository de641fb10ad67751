// Package assist answers what an editor asks while a cell is typed: what could
// come next, and what a name means. It reads types only, never values, so it can
// answer while a cell runs.
package assist

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"kiln/repl/bind"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
)

// An Assistant knows one state of a session.
type Assistant struct {
	Scope   *engine.Scope
	Library *bind.Library
}

// A site is a place in checked code.
type site struct {
	*engine.Analysis
	pos  token.Pos
	path []ast.Node // the nodes around pos, innermost first
}

// The parser drops all that follows these keywords until it is a call.
var beforeCall = regexp.MustCompile(`\b(go|defer) `)

// analyze checks code, with its open brackets closed, and looks at code[start:end].
func (a Assistant) analyze(code string, start, end int) site {
	code = beforeCall.ReplaceAllStringFunc(code, func(keyword string) string { return strings.Repeat(" ", len(keyword)) })
	s := site{Analysis: a.Scope.Analyze(code + cell.Unclosed(code))}
	s.pos = s.Pos(start)
	if s.File != nil {
		s.path = enclosing(s.File, s.pos, s.Pos(end))
	}
	return s
}

// maxDepth is how deep in a cell names are completed and explained. The cost grows with its square.
const maxDepth = 500

// enclosing returns the nodes that hold [start, end), innermost first. It looks
// inside every node, since a cell's declarations lie among its statements.
func enclosing(file *ast.File, start, end token.Pos) (path []ast.Node) {
	ast.PreorderStack(file, nil, func(n ast.Node, stack []ast.Node) bool {
		holds := n.Pos() <= start && end <= n.End()
		if holds && (path == nil || n.End()-n.Pos() <= path[0].End()-path[0].Pos()) {
			path = append(slices.Clone(stack), n)
			slices.Reverse(path)
		}
		return len(stack) < maxDepth
	})
	return path
}

// around returns the nth node around the site if it is a T.
func around[T ast.Node](s site, n int) (node T, ok bool) {
	if n < len(s.path) {
		node, ok = s.path[n].(T)
	}
	return node, ok
}

// TypeOf returns the type that an expression has in the session, or nil if it is none or has none.
func (a Assistant) TypeOf(expression string) types.Type {
	fset := token.NewFileSet()
	e, err := parser.ParseExprFrom(fset, "", expression, parser.SkipObjectResolution)
	if err != nil {
		return nil
	}
	s := a.analyze(expression, fset.Position(e.Pos()).Offset, fset.Position(e.End()).Offset)
	if e, ok := around[ast.Expr](s, 0); ok {
		if t := s.Info.TypeOf(e); t != types.Typ[types.Invalid] {
			return t
		}
	}
	return nil
}

// wordStart returns where the identifier that ends at offset begins.
func wordStart(code string, offset int) int {
	return len(strings.TrimRightFunc(code[:offset], inWord))
}

// wordEnd returns where the identifier that goes on at offset ends.
func wordEnd(code string, offset int) int {
	return len(code) - len(strings.TrimLeftFunc(code[offset:], inWord))
}

func inWord(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// Qualify names a package as a cell does: by its name, and the cells' own by none.
func Qualify(p *types.Package) string {
	if p.Name() == "main" {
		return ""
	}
	return p.Name()
}

// members returns the fields and methods that a cell can select from a value of type t.
func members(t types.Type, from *types.Package) []types.Object {
	var found []types.Object
	seen := map[string]bool{}
	add := func(name string) {
		if o, _, _ := types.LookupFieldOrMethod(t, true, from, name); o != nil && !seen[name] {
			found, seen[name] = append(found, o), true
		}
	}
	for _, set := range []*types.MethodSet{types.NewMethodSet(t), types.NewMethodSet(types.NewPointer(t))} {
		for m := range set.Methods() {
			add(m.Obj().Name())
		}
	}
	visited := map[*types.Struct]bool{}
	for queue := []types.Type{t}; len(queue) > 0; queue = queue[1:] {
		if s := structOf(queue[0]); s != nil && !visited[s] {
			visited[s] = true
			for f := range s.Fields() {
				if add(f.Name()); f.Embedded() {
					queue = append(queue, f.Type())
				}
			}
		}
	}
	return found
}

// structOf returns the struct that t is or points to, or nil.
func structOf(t types.Type) *types.Struct {
	s, _ := dereference(t).Underlying().(*types.Struct)
	return s
}

func dereference(t types.Type) types.Type {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		return types.Unalias(p.Elem())
	}
	return types.Unalias(t)
}

// exported returns the members of a package that cells can use.
func (a Assistant) exported(p *types.Package) []types.Object {
	docs := a.Library.Docs(p.Path()) // they omit what is not bound
	var found []types.Object
	for _, name := range p.Scope().Names() {
		if _, bound := docs[name]; token.IsExported(name) && (bound || docs == nil) {
			found = append(found, p.Scope().Lookup(name))
		}
	}
	return found
}
