package check

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// uncoverPackages lets a cell such as "list := list.New()" run again. Where the
// cell replaces a variable that hides a package, and selects from it what only
// the package has, the name stands for the package as it did the first time.
func (c *checker) uncoverPackages() {
	c.hidden = map[string]*types.PkgName{}
	for _, name := range slices.Concat(definedNames(c.Stmts), declaredNames(c.Decls)) {
		if pkg, ok := c.visible[name.Name].(*types.PkgName); ok {
			c.hidden[name.Name] = pkg
		} else if old := c.Lookup(name.Name); old != nil && old.hides != nil {
			c.hidden[name.Name] = old.hides
			if c.needsPackage(old) {
				c.visible[name.Name] = old.hides
			}
		}
	}
}

// needsPackage reports whether the cell selects from a variable's name what only the package that it hides has.
func (c *checker) needsPackage(variable *Declaration) bool {
	for n := range ast.Preorder(c.Whole()) {
		if selector, ok := n.(*ast.SelectorExpr); ok {
			x, ok := selector.X.(*ast.Ident)
			if member := selector.Sel.Name; ok && x.Name == variable.Name() && !c.has(variable.Object.Type(), member) &&
				variable.hides.Imported().Scope().Lookup(member) != nil {
				return true
			}
		}
	}
	return false
}

// has reports whether a variable of type t has that field or method.
func (c *checker) has(t types.Type, member string) bool {
	obj, _, _ := types.LookupFieldOrMethod(t, true, c.Package, member)
	return obj != nil
}

// definedNames returns the names on the left of := in stmts, but not in the blocks within them.
func definedNames(stmts []ast.Stmt) (names []*ast.Ident) {
	for _, stmt := range stmts {
		if assign, ok := stmt.(*ast.AssignStmt); ok && assign.Tok == token.DEFINE {
			for _, e := range assign.Lhs {
				if name, ok := e.(*ast.Ident); ok {
					names = append(names, name)
				}
			}
		}
	}
	return names
}
