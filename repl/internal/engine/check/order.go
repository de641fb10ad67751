package check

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// order sorts the variables of decls as Go does those of a file: the next is
// always the first in the source that depends on none of those that are left.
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
