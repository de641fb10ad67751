package check

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// parts is a cell sorted by the pass that checks it.
type parts struct {
	constant  []ast.Decl // constants and types, and the variables whose types they measure
	funcs     []*ast.FuncDecl
	variables []ast.Decl // those that are initialized as in a file
	stmts     []ast.Stmt
}

// sort divides the cell. Among statements a var declaration is one of them,
// and so it is where it reads the variable that it replaces.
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
	if len(p.stmts) == 0 && !slices.ContainsFunc(vars, c.readsReplaced) {
		p.variables = vars
		return p
	}
	for _, decl := range vars {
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

func (c *checker) readsReplaced(decl ast.Decl) bool {
	for _, spec := range decl.(*ast.GenDecl).Specs {
		spec, read := spec.(*ast.ValueSpec), map[string]bool{}
		for _, value := range spec.Values {
			mentions(value, read)
		}
		if slices.ContainsFunc(spec.Names, func(name *ast.Ident) bool { return read[name.Name] && c.Lookup(name.Name) != nil }) {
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

// dropUnchanged returns decls, one type to each, without those that mean just
// what they did before. Values of those types stay usable.
func (c *checker) dropUnchanged(decls []ast.Decl) []ast.Decl {
	var changed, same []ast.Decl
	for _, decl := range oneTypeEach(decls) {
		if c.repeats(decl) {
			same = append(same, decl)
		} else {
			changed = append(changed, decl)
		}
	}
	redeclared := map[string]bool{}
	for i := 0; i < len(changed); i++ {
		for _, name := range declaredNames(changed[i : i+1]) {
			redeclared[name.Name] = true
		}
		same = slices.DeleteFunc(same, func(decl ast.Decl) bool {
			for name := range c.earlier(decl).uses {
				if redeclared[name] {
					changed = append(changed, decl)
					return true
				}
			}
			return false
		})
	}
	slices.SortFunc(changed, func(a, b ast.Decl) int { return cmp.Compare(a.End(), b.End()) })
	return changed
}

func oneTypeEach(decls []ast.Decl) (split []ast.Decl) {
	for _, decl := range decls {
		group := decl.(*ast.GenDecl)
		if group.Tok != token.TYPE || !group.Lparen.IsValid() {
			split = append(split, group)
			continue
		}
		for _, spec := range group.Specs {
			split = append(split, &ast.GenDecl{Doc: spec.(*ast.TypeSpec).Doc, TokPos: spec.Pos(), Tok: token.TYPE, Specs: []ast.Spec{spec}})
		}
	}
	return split
}

// earlier returns the one earlier declaration that all of decl's names have, or nil.
func (c *checker) earlier(decl ast.Decl) (found *Declaration) {
	for _, name := range declaredNames([]ast.Decl{decl}) {
		d := c.Lookup(name.Name)
		if d == nil || found != nil && d.Node != found.Node {
			return nil
		}
		found = d
	}
	return found
}

// repeats reports whether decl is an earlier declaration again, token for token and name for name.
func (c *checker) repeats(decl ast.Decl) bool {
	old := c.earlier(decl)
	if old == nil {
		return false
	}
	before, ok := old.Node.(*ast.GenDecl)
	if now := decl.(*ast.GenDecl); !ok || before.Tok != now.Tok || !slices.Equal(specTokens(old.cell, before), specTokens(c.Cell.Cell, now)) {
		return false
	}
	for name, obj := range old.uses {
		if obj != nil && !Equivalent(obj, c.visible[name]) {
			return false
		}
	}
	return true
}

// order sorts the variables of decls as Go does those of a file: each turn, the
// first that waits for no other.
func (c *checker) order(decls []ast.Decl) {
	var waiting []*types.Initializer
	slices.SortFunc(decls, func(a, b ast.Decl) int { return cmp.Compare(a.End(), b.End()) })
	for _, decl := range decls {
		if decl := decl.(*ast.GenDecl); decl.Tok == token.VAR {
			for _, spec := range decl.Specs {
				waiting = append(waiting, c.initializers(spec.(*ast.ValueSpec))...)
			}
		}
	}
	needs, unset := map[*types.Initializer]map[types.Object]bool{}, map[types.Object]bool{}
	for _, init := range waiting {
		needs[init] = map[types.Object]bool{}
		c.reach(init.Rhs, needs[init])
		for _, v := range init.Lhs {
			unset[v] = true
		}
	}
	for len(waiting) > 0 {
		i := slices.IndexFunc(waiting, func(init *types.Initializer) bool {
			for obj := range needs[init] {
				if unset[obj] {
					return false
				}
			}
			return true
		})
		if i < 0 {
			c.errorf(waiting[0].Lhs[0].Pos(), "initialization cycle for %s", waiting[0].Lhs[0].Name())
			return
		}
		for _, v := range waiting[i].Lhs {
			delete(unset, v)
		}
		c.Order = append(c.Order, waiting[i])
		waiting = slices.Delete(waiting, i, i+1)
	}
}

func (c *checker) initializers(spec *ast.ValueSpec) (inits []*types.Initializer) {
	for i, name := range spec.Names {
		v := c.Info.Defs[name].(*types.Var)
		switch {
		case i < len(spec.Values):
			inits = append(inits, &types.Initializer{Lhs: []*types.Var{v}, Rhs: spec.Values[i]})
		case len(spec.Values) == 0:
			inits = append(inits, &types.Initializer{Lhs: []*types.Var{v}})
		default:
			inits[0].Lhs = append(inits[0].Lhs, v)
		}
	}
	return inits
}

// reach adds to found what node refers to, itself or through the cell's functions.
func (c *checker) reach(node ast.Node, found map[types.Object]bool) {
	if node == nil {
		return
	}
	ast.Inspect(node, func(n ast.Node) bool {
		name, _ := n.(*ast.Ident)
		obj := c.Info.Uses[name]
		if fn, ok := obj.(*types.Func); ok && !found[fn.Origin()] {
			found[fn.Origin()] = true
			for _, d := range c.Declarations {
				if d.Object == fn.Origin() {
					c.reach(d.Node, found)
				}
			}
		} else if _, ok := obj.(*types.Var); ok {
			found[obj] = true
		}
		return true
	})
}
