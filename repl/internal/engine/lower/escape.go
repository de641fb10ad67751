package lower

import (
	"go/ast"
	"go/token"
	"go/types"
)

// findBoxed marks the variables under node that must outlive their registers:
// those used outside owner, the function or loop body that they are declared
// in, and those whose address is taken.
func (f *function) findBoxed(node, owner ast.Node) {
	ast.Inspect(node, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Ident:
			if v, ok := f.info.Uses[n].(*types.Var); ok && (v.Pos() < owner.Pos() || v.Pos() >= owner.End()) {
				f.boxed[v] = true
			}
		case *ast.FuncLit:
			f.findBoxed(n.Body, n)
			return false
		case *ast.RangeStmt:
			if f.overFunc(n) {
				f.findBoxed(n.X, owner)
				for _, part := range []ast.Node{n.Key, n.Value, n.Body} {
					if part != nil {
						f.findBoxed(part, n)
					}
				}
				return false
			}
		case *ast.UnaryExpr:
			if n.Op == token.AND {
				f.boxRoot(n.X)
			}
		case *ast.SliceExpr:
			if is[*types.Array](f.typeOf(n.X)) {
				f.boxRoot(n.X)
			}
		case *ast.SelectorExpr:
			if s := f.info.Selections[n]; s != nil && s.Kind() == types.MethodVal && !isPointer(f.typeOf(n.X)) {
				if onPointer(s.Obj().(*types.Func).Signature()) {
					f.boxRoot(n.X)
				}
			}
		}
		return true
	})
}

// boxRoot marks the variable that e is a part of, if there is one.
func (f *function) boxRoot(e ast.Expr) {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		if v, ok := f.info.Uses[e].(*types.Var); ok {
			f.boxed[v] = true
		}
	case *ast.SelectorExpr:
		if f.info.Selections[e] != nil && !isPointer(f.typeOf(e.X)) {
			f.boxRoot(e.X)
		}
	case *ast.IndexExpr:
		if is[*types.Array](f.typeOf(e.X)) {
			f.boxRoot(e.X)
		}
	}
}

func (f *function) overFunc(loop *ast.RangeStmt) bool { return is[*types.Signature](f.typeOf(loop.X)) }

// survey reports what a function's own statements include.
func (f *function) survey(body *ast.BlockStmt) (defers, rangesOverFunc bool) {
	ast.Inspect(body, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.DeferStmt:
			defers = true
		case *ast.RangeStmt:
			rangesOverFunc = rangesOverFunc || f.overFunc(n)
		case ast.Expr:
			return false
		}
		return true
	})
	return defers, rangesOverFunc
}
