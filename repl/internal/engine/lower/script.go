package lower

import (
	"go/ast"
	"go/types"
	"unsafe"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/vm"
)

// A Script is a cell's statements, as the body of a function whose outermost
// variables are the session's. Its callbacks are called without the lock.
type Script struct {
	check.Body
	// Assigned is told when variables have got their first values.
	Assigned func([]*types.Var)
	// Shown is the statement, if any, whose values Show receives.
	Shown *ast.ExprStmt
	Show  func([]any)
	// If more statements follow in another Script, Hold receives the deferred calls of one
	// that reaches its end, and Return is told of a return statement. Otherwise both are nil.
	Hold   func(deferred []func())
	Return func()
	// Outer has the variables of the frame that a debugger evaluates the statements in. It is nil for a cell.
	Outer map[*types.Var]*vm.Variable
}

// Script returns a function that runs s, to be called without the lock.
func (p *Program) Script(s *Script) func() {
	return p.procedure(func() *vm.Code {
		f := p.newFunction(&unit{info: s.Info, boxed: map[*types.Var]bool{}, script: s}, "")
		f.findBoxed(s.Syntax.Body, s.Syntax)
		f.body(s.Signature(), nil, s.Syntax.Body)
		return f.code()
	})
}

// Initialize returns a function, to be called without the lock, that gives
// package-level variables their values in that order.
func (p *Program) Initialize(info *types.Info, order []*types.Initializer, assigned func([]*types.Var)) func() {
	return p.procedure(func() *vm.Code {
		f := p.newFunction(&unit{info: info, boxed: map[*types.Var]bool{}}, "")
		for _, init := range order {
			f.mark(init.Lhs[0].Pos())
			f.statement(func() {
				values := []value{f.zero(init.Lhs[0].Type())}
				if init.Rhs != nil {
					f.findBoxed(init.Rhs, init.Rhs)
					f.hoist(init.Rhs)
					values = f.values(init.Rhs)
				}
				for i, v := range init.Lhs {
					if v.Name() != "_" {
						f.declareGlobal(v, values[i])
					}
				}
				if vars := init.Lhs; assigned != nil {
					f.host(func() { assigned(vars) }, nil)
				}
			})
		}
		return f.code()
	})
}

// The methods below emit what a cell's statements need beyond a function's. In any other function s is nil, and they do nothing.

// declares reports whether v is declared at the top level of the statements, and so is a variable of the session.
func (s *Script) declares(v *types.Var) bool {
	return s != nil && v.Parent() != nil && v.Parent() == s.Info.Scopes[s.Syntax.Type]
}

// announce tells Assigned of the variables that a statement has just declared.
func (s *Script) announce(f *function, vars []*types.Var) {
	if len(vars) > 0 && s.declares(vars[0]) {
		assigned := s.Assigned
		f.host(func() { assigned(vars) }, nil)
	}
}

// show passes the values of stmt to Show, if it is the one to be shown.
func (s *Script) show(f *function, stmt *ast.ExprStmt, values []value) {
	switch {
	case s == nil || stmt != s.Shown:
	case len(values) == 1: // Filling a slice would be most of what yaegi compiles for a trivial cell.
		show := s.Show
		f.host(func(v any) { show([]any{v}) }, nil, f.convert(values[0], anyType))
	default:
		f.host(s.Show, nil, f.pack(types.NewSlice(anyType), values))
	}
}

// end passes the deferred calls to Hold, after the last statement.
func (s *Script) end(f *function) {
	if s != nil && s.Hold != nil && f.parent == nil && f.out.Defers {
		hold := s.Hold
		f.host(func(frame unsafe.Pointer) { hold(vm.TakeDeferred(frame)) }, nil, f.load(f.variable(f.frame)))
	}
}

// leave tells Return of a return statement, unless that belongs to a func literal.
func (s *Script) leave(f *function) {
	owner := f
	for owner.rangeBody != nil {
		owner = owner.parent
	}
	if s != nil && s.Return != nil && owner.parent == nil {
		f.host(s.Return, nil)
	}
}
