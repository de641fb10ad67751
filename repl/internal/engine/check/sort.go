package check

import (
	"cmp"
	"go/ast"
	"go/token"
	"slices"
)

// parts is a cell sorted by the pass that checks it.
type parts struct {
	constant  []ast.Decl // constants and types, and the variables that they need, as in "const n = len(array)"
	funcs     []*ast.FuncDecl
	variables []ast.Decl // those that are initialized as in a file
	stmts     []ast.Stmt
}

// sort divides the cell. Its var declarations are initialized as in a file up to
// the first that must be a statement.
func (c *checker) sort() parts {
	p := parts{stmts: slices.Clone(c.Stmts)}
	var vars []ast.Decl
	for _, decl := range c.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			p.funcs = append(p.funcs, decl)
		case *ast.GenDecl:
			if decl.Tok == token.VAR {
				vars = append(vars, decl)
			} else {
				p.constant = append(p.constant, decl)
			}
		}
	}
	p.constant = c.dropUnchanged(p.constant)
	for measured := measuredNames(p); ; {
		i := slices.IndexFunc(vars, func(decl ast.Decl) bool { return declaresAny(decl, measured) })
		if i < 0 {
			break
		}
		mentions(vars[i], measured)
		p.constant = append(p.constant, vars[i])
		vars = slices.Delete(vars, i, i+1)
	}
	n := len(vars)
	if first := slices.IndexFunc(vars, c.isStatement); first >= 0 {
		n = first
	}
	p.variables = vars[:n]
	for _, decl := range vars[n:] {
		p.stmts = append(p.stmts, &ast.DeclStmt{Decl: decl})
	}
	slices.SortFunc(p.stmts, func(a, b ast.Stmt) int { return cmp.Compare(a.Pos(), b.Pos()) })
	return p
}

// measuredNames returns the names in constant expressions, such as x in len(x).
func measuredNames(p parts) map[string]bool {
	names := map[string]bool{}
	visit := func(n ast.Node) bool {
		if call, ok := n.(*ast.CallExpr); ok {
			mentions(call, names)
		}
		return true
	}
	for _, decl := range p.constant {
		ast.Inspect(decl, visit)
	}
	for _, fn := range p.funcs {
		ast.Inspect(fn.Type, visit)
	}
	return names
}

// isStatement reports whether a var declaration follows a statement, has a
// variable that a := assigns to, or reads what one of its names meant before.
func (c *checker) isStatement(decl ast.Decl) bool {
	assigned := map[string]bool{}
	for _, name := range definedNames(c.Stmts) {
		assigned[name.Name] = true
	}
	return len(c.Stmts) > 0 && decl.Pos() > c.Stmts[0].Pos() || declaresAny(decl, assigned) || c.readsReplaced(decl)
}

func (c *checker) readsReplaced(decl ast.Decl) bool {
	for _, spec := range decl.(*ast.GenDecl).Specs {
		spec, read := spec.(*ast.ValueSpec), map[string]bool{}
		for _, value := range spec.Values {
			mentions(value, read)
		}
		if slices.ContainsFunc(spec.Names, func(name *ast.Ident) bool { return read[name.Name] && c.visible[name.Name] != nil }) {
			return true
		}
	}
	return false
}

// mentions adds the names under node, other than selected ones, to a set.
func mentions(node ast.Node, names map[string]bool) {
	ast.Inspect(node, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Ident:
			names[n.Name] = true
		case *ast.SelectorExpr:
			mentions(n.X, names)
			return false
		}
		return true
	})
}

func declaresAny(decl ast.Decl, names map[string]bool) bool {
	return slices.ContainsFunc(declaredNames([]ast.Decl{decl}), func(name *ast.Ident) bool { return names[name.Name] })
}

// declaredNames returns the names that decls put in the package's scope.
func declaredNames(decls []ast.Decl) (names []*ast.Ident) {
	for _, decl := range decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil {
				names = append(names, decl.Name)
			}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					names = append(names, spec.Name)
				case *ast.ValueSpec:
					names = append(names, spec.Names...)
				}
			}
		}
	}
	return slices.DeleteFunc(names, func(name *ast.Ident) bool { return name.Name == "_" })
}
