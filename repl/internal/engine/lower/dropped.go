package lower

import (
	"errors"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"sync"

	"golang.org/x/tools/go/types/typeutil"

	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

var errorType = types.Universe.Lookup("error").Type()

func inKiln(obj types.Object) bool {
	return obj != nil && obj.Pkg() != nil && strings.HasPrefix(obj.Pkg().Path(), "kiln/")
}

// kilnErrors holds the latest errors that kiln's packages have returned to cells, so
// that one is still recognized when a variable or a cell's own function passes it on.
type kilnErrors struct {
	mu     sync.Mutex
	latest [256]error
	count  int
}

func (k *kilnErrors) add(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.latest[k.count%len(k.latest)] = err
	k.count++
}

// has reports whether err is one of them, or wraps one.
func (k *kilnErrors) has(err error) bool {
	k.mu.Lock()
	latest := slices.Clone(k.latest[:min(k.count, len(k.latest))])
	k.mu.Unlock()
	return slices.ContainsFunc(latest, func(known error) bool { return errors.Is(err, known) })
}

// endsInError reports whether t is error, or a tuple that ends in it.
func endsInError(t types.Type) bool {
	if tuple, ok := t.(*types.Tuple); ok && tuple.Len() > 0 {
		t = tuple.At(tuple.Len() - 1).Type()
	}
	return t != nil && types.Identical(t, errorType)
}

// whenError emits a call of handle for the case that the last of the values, an error, is not nil.
func (f *function) whenError(values []value, handle func(error)) {
	err := values[len(values)-1]
	f.when(f.test(err, token.NEQ, f.zero(types.Typ[types.UntypedNil])), func() {
		f.invoke(f.blockingCall(handle), []value{err}, nil) // errors.Is may call a cell's methods
	})
}

// noteKilnError follows a call, and remembers its error if the callee is one of kiln's.
func (f *function) noteKilnError(c callee, results []value) {
	if c.obj != nil && inKiln(c.obj) && endsInError(c.sig.Results()) {
		f.whenError(results, f.kilnErrors.add)
	}
}

// dropCheck returns what must be done with the error that a statement of a cell drops, which is to
// panic if it came from one of kiln's packages. It returns nil if e can give no such error.
func (f *function) dropCheck(e ast.Expr) func(error) {
	if !endsInError(f.info.TypeOf(e)) || f.Files.Origin(e.Pos()) != syntax.FromCell {
		return nil
	}
	what, certain := types.ExprString(e)+" is an error", false
	if call, ok := ast.Unparen(e).(*ast.CallExpr); ok {
		callee := typeutil.Callee(f.info, call)
		what, certain = types.ExprString(call.Fun)+" failed", inKiln(callee)
		if fn, ok := callee.(*types.Func); ok && !certain && fn.Pkg() != nil && f.Compiled(fn) {
			return nil
		}
	}
	known := &f.kilnErrors
	return func(err error) {
		if certain || known.has(err) {
			vm.Panic(&vm.DroppedError{What: what, Err: err})
		}
	}
}
