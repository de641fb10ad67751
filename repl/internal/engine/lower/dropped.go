package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

var errorType = types.Universe.Lookup("error").Type()

func inKiln(obj types.Object) bool {
	return obj != nil && obj.Pkg() != nil && strings.HasPrefix(obj.Pkg().Path(), "kiln/")
}

// mustCheck returns the name of what a statement of a cell calls, if that is a function
// of kiln's whose last result is an error. Otherwise it returns "".
func (f *function) mustCheck(e ast.Expr) string {
	call, ok := ast.Unparen(e).(*ast.CallExpr)
	if !ok {
		return ""
	}
	obj, last := typeutil.Callee(f.info, call), f.info.TypeOf(call)
	if tuple, ok := last.(*types.Tuple); ok && tuple.Len() > 0 {
		last = tuple.At(tuple.Len() - 1).Type()
	}
	if !inKiln(obj) || !types.Identical(last, errorType) {
		return ""
	}
	if _, origin := f.Files.Locate(e.Pos()); origin != syntax.FromCell {
		return ""
	}
	return types.ExprString(call.Fun)
}

// failIfError fails the cell if the last of the results of a call is not nil.
func (f *function) failIfError(callee string, results []value) {
	err := results[len(results)-1]
	f.when(f.test(err, token.NEQ, f.zero(types.Typ[types.UntypedNil])), func() {
		f.host(func(err error) { vm.Panic(&vm.DroppedError{Callee: callee, Err: err}) }, nil, err)
	})
}
