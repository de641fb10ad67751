package assist

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/homepath"
	"kiln/repl/internal/cell"
	"kiln/repl/wire"
)

// Complete lists what could be typed at the cursor in Go code.
func (a Assistant) Complete(code string, cursor int) wire.Completion {
	if open, ok := cell.Literal(code[:cursor]); ok {
		return a.completeLiteral(code, open, cursor)
	}
	start, end := wordStart(code, cursor), wordEnd(code, cursor)
	typed := code[start:cursor]
	if typed != "" && '0' <= typed[0] && typed[0] <= '9' {
		return wire.Completion{Start: cursor, End: cursor}
	}
	// The word may be empty or a keyword so far, and neither would parse.
	s := a.analyze(code[:start]+placeholder+code[end:], start, start+len(placeholder))
	return Offer(a.candidates(s, strings.HasSuffix(code[:start], ".")), typed, cursor)
}

const placeholder = "_cursor_"

// Offer returns those of the candidates that begin with what was typed before
// the cursor. If none does, case is ignored, so that ops.randn finds ops.Randn.
func Offer(candidates []wire.Match, typed string, cursor int) wire.Completion {
	c := wire.Completion{Start: cursor - len(typed), End: cursor}
	for _, fold := range []func(string) string{strings.Clone, strings.ToLower} {
		seen := map[string]bool{placeholder: true, "_": true}
		for _, m := range candidates {
			if strings.HasPrefix(fold(m.Text), fold(typed)) && !seen[m.Text] {
				c.Matches, seen[m.Text] = append(c.Matches, m), true
			}
		}
		if len(c.Matches) > 0 {
			break
		}
	}
	return c
}

func (a Assistant) candidates(s site, afterDot bool) []wire.Match {
	if selector, ok := around[*ast.SelectorExpr](s, 1); ok && selector.Sel == s.path[0] {
		return matches(a.selectable(s, selector.X))
	}
	if afterDot {
		return nil
	}
	fields, onlyFields := literalFields(s)
	found := matches(fields)
	if onlyFields {
		return found
	}
	found = append(found, matches(s.Visible(s.pos))...)
	for _, p := range a.Library.Packages() {
		if p.Implicit {
			found = append(found, wire.Match{Text: p.Name, Kind: "module", Signature: p.Path})
		}
	}
	for t := token.BREAK; t.IsKeyword(); t++ {
		found = append(found, wire.Match{Text: t.String(), Kind: "keyword"})
	}
	return found
}

// selectable returns what may follow x and a dot.
func (a Assistant) selectable(s site, x ast.Expr) []types.Object {
	if id, ok := x.(*ast.Ident); ok {
		if p, ok := s.Info.Uses[id].(*types.PkgName); ok {
			return a.exported(p.Imported())
		}
	}
	if t := s.Info.TypeOf(x); t != nil {
		return members(t, s.Package)
	}
	return nil
}

// literalFields returns the fields still to be set, where the site could be a
// key of a struct literal, and whether it must be one.
func literalFields(s site) (fields []types.Object, only bool) {
	literal, ok := around[*ast.CompositeLit](s, 1)
	if pair, isPair := around[*ast.KeyValueExpr](s, 1); isPair && pair.Key == s.path[0] {
		literal, ok = around[*ast.CompositeLit](s, 2)
	}
	if !ok || s.Info.TypeOf(literal) == nil || structOf(s.Info.TypeOf(literal)) == nil {
		return nil, false
	}
	set := map[string]bool{}
	for _, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			set[types.ExprString(pair.Key)] = true
		}
	}
	for f := range structOf(s.Info.TypeOf(literal)).Fields() {
		if !set[f.Name()] && (f.Exported() || Qualify(f.Pkg()) == "") {
			fields = append(fields, f)
		}
	}
	return fields, len(set) > 0
}

// matches describes objects, by name, with the predeclared ones last.
func matches(objects []types.Object) []wire.Match {
	rank := func(o types.Object) int {
		if o.Parent() == types.Universe {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(objects, func(a, b types.Object) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name(), b.Name()))
	})
	found := make([]wire.Match, len(objects))
	for i, o := range objects {
		found[i] = match(o)
	}
	return found
}

func match(o types.Object) wire.Match {
	m := wire.Match{Text: o.Name(), Kind: "constant", Signature: types.TypeString(o.Type(), Qualify)}
	switch o := o.(type) {
	case *types.Var:
		if m.Kind = "variable"; o.IsField() {
			m.Kind = "field"
		}
	case *types.Func:
		if m.Kind = "function"; o.Signature().Recv() != nil {
			m.Kind = "method"
		}
	case *types.Builtin:
		m.Kind, m.Signature = "function", ""
	case *types.TypeName:
		m.Kind, m.Signature = "type", ""
	case *types.PkgName:
		m.Kind, m.Signature = "module", o.Imported().Path()
	}
	return m
}

var beforeImportPath = regexp.MustCompile(`\bimport\s*(\([^()]*|[\w.]*\s*)$`)

// inStandardCall matches code that ends in the arguments of one of Go's own functions on files, which do not know "~/".
var inStandardCall = regexp.MustCompile(`\b(os|ioutil|exec|zip|filepath)\.\w+\([^()\n]*$`)

// completeLiteral completes a string that opens at code[open]: as an import path, or else a file.
func (a Assistant) completeLiteral(code string, open, cursor int) wire.Completion {
	typed := code[open+1 : cursor]
	switch {
	case code[open] != '"' && code[open] != '`':
		return wire.Completion{Start: cursor, End: cursor}
	case strings.HasPrefix(typed, "~") && inStandardCall.MatchString(code[:open]):
		return wire.Completion{Start: cursor, End: cursor}
	case !beforeImportPath.MatchString(code[:open]):
		return CompletePath(typed, cursor, false)
	}
	var paths []wire.Match
	for _, p := range a.Library.Packages() {
		paths = append(paths, wire.Match{Text: p.Path, Kind: "module"})
	}
	return Offer(paths, typed, cursor)
}

// CompletePath lists the files, or only the folders, that a partly typed path could name.
func CompletePath(typed string, cursor int, onlyFolders bool) wire.Completion {
	folder, name := filepath.Split(typed)
	entries, _ := os.ReadDir(homepath.Expand(cmp.Or(folder, "."))) // what cannot be listed offers nothing
	var found []wire.Match
	for _, e := range entries {
		switch {
		case strings.HasPrefix(e.Name(), ".") && !strings.HasPrefix(name, "."):
		case e.IsDir():
			found = append(found, wire.Match{Text: e.Name() + "/", Kind: "path"})
		case !onlyFolders || e.Type()&os.ModeSymlink != 0:
			found = append(found, wire.Match{Text: e.Name(), Kind: "path"})
		}
	}
	return Offer(found, name, cursor)
}
