package check

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// dropUnchanged returns decls without those that mean just what they did before, so that values of
// those types stay usable. It splits groups of types, since only some in a group may have changed.
func (c *checker) dropUnchanged(decls []ast.Decl) []ast.Decl {
	var changed, same []ast.Decl
	for _, decl := range oneTypeEach(decls) {
		if c.repeats(decl) && !c.gainsEncoding(decl) {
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

// gainsEncoding reports whether the cell gives a type that it repeats a method
// which an encoder would call only if the type were a new one.
func (c *checker) gainsEncoding(decl ast.Decl) bool {
	t, ok := c.earlier(decl).Object.(*types.TypeName)
	return ok && slices.ContainsFunc(c.Decls, func(other ast.Decl) bool {
		fn, ok := other.(*ast.FuncDecl)
		return ok && fn.Recv != nil && receiverName(fn.Recv) == t.Name() && c.MayOverlook(t, fn.Name.Name) != ""
	})
}
