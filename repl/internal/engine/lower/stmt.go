package lower

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/vm"
)

// A target is a statement that break, and perhaps continue, can refer to.
type target struct {
	name       string
	end, again *label // again is nil unless it is a loop
}

// scope calls lower, after which the variables that it declared are out of scope.
func (f *function) scope(lower func()) {
	outer := f.inScope
	lower()
	f.inScope = outer
}

func (f *function) list(stmts []ast.Stmt) {
	for _, s := range stmts {
		for labelled, ok := s.(*ast.LabeledStmt); ok; labelled, ok = labelled.Stmt.(*ast.LabeledStmt) {
			f.labelled[labelled.Label.Name] = f.newLabel()
		}
	}
	for _, s := range stmts {
		f.stmt(s, "")
	}
}

func (f *function) nested(stmts []ast.Stmt) { f.scope(func() { f.list(stmts) }) }

// stmt lowers s, which may be nil and may have a label.
func (f *function) stmt(s ast.Stmt, name string) {
	if s == nil {
		return
	}
	switch f.pos = s.Pos(); s.(type) {
	case *ast.LabeledStmt, *ast.BlockStmt, *ast.EmptyStmt:
	default:
		f.mark(s.Pos())
	}
	switch s := s.(type) {
	case *ast.LabeledStmt:
		f.loopHead(f.labelled[s.Label.Name])
		f.stmt(s.Stmt, s.Label.Name)
	case *ast.BlockStmt:
		f.nested(s.List)
	case *ast.BranchStmt:
		f.branchStmt(s)
	case *ast.IfStmt:
		f.scope(func() { f.ifStmt(s) })
	case *ast.ForStmt, *ast.RangeStmt, *ast.SwitchStmt, *ast.TypeSwitchStmt, *ast.SelectStmt:
		f.scope(func() { f.statement(func() { f.breakable(s, target{name: name, end: f.newLabel()}) }) })
	case *ast.ReturnStmt:
		f.statement(func() { f.returnStmt(s) })
	case *ast.DeclStmt:
		f.declStmt(s.Decl.(*ast.GenDecl))
	default:
		f.statement(func() { f.simple(s) })
	}
}

// header lowers s, which may be nil, as part of the if, for or switch statement that it stands in.
func (f *function) header(s ast.Stmt) {
	if s != nil {
		f.pos = s.Pos()
		f.statement(func() { f.simple(s) })
	}
}

func (f *function) breakable(s ast.Stmt, t target) {
	switch s := s.(type) {
	case *ast.ForStmt:
		f.forStmt(s, t)
	case *ast.RangeStmt:
		f.rangeStmt(s, t)
	case *ast.SwitchStmt:
		f.switchStmt(s, t)
	case *ast.TypeSwitchStmt:
		f.typeSwitch(s, t)
	case *ast.SelectStmt:
		f.selectStmt(s, t)
	}
	f.here(t.end)
}

// within lowers the body of t.
func (f *function) within(t target, body []ast.Stmt) {
	f.breaks = append(f.breaks, t)
	f.nested(body)
	f.breaks = f.breaks[:len(f.breaks)-1]
}

func (f *function) simple(s ast.Stmt) {
	switch s := s.(type) {
	case *ast.ExprStmt:
		f.hoist(s.X)
		results := f.values(s.X)
		if check := f.dropCheck(s.X); check != nil {
			f.whenError(results, check)
		}
		f.script.show(f, s, results)
	case *ast.AssignStmt:
		if s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
			f.assignStmt(s.Lhs, s.Rhs)
			return
		}
		f.hoist(s.Lhs[0], s.Rhs[0])
		op := s.Tok + token.ADD - token.ADD_ASSIGN
		f.update(s.Lhs[0], op, s.TokPos, f.rightOperand(op, s.Rhs[0]))
	case *ast.IncDecStmt:
		f.hoist(s.X)
		f.update(s.X, s.Tok+token.ADD-token.INC, s.TokPos, f.constant(one, f.typeOf(s.X)))
	case *ast.SendStmt:
		f.hoist(s.Chan, s.Value)
		ch := f.expr(s.Chan)
		v := f.exprAs(s.Value, elemOf(ch.typ))
		f.pos = s.Arrow
		f.invoke(f.blockingCall(f.chans(ch.typ).Send), []value{ch, f.borrowed(v)}, nil)
	case *ast.GoStmt:
		f.host(vm.Go, nil, f.later(s.Call))
	case *ast.DeferStmt:
		call := f.later(s.Call)
		f.host(vm.Defer, nil, f.load(f.variable(f.frame)), call)
	}
}

var one = constant.MakeInt64(1)

// update is x op= y.
func (f *function) update(x ast.Expr, op token.Token, pos token.Pos, y value) {
	at := f.place(x, false)
	// A map's entry is looked up just once, by inserting it first. A division or a shift may panic, and must then have added none.
	if op != token.QUO && op != token.REM && op != token.SHL && op != token.SHR {
		at = f.inserted(at)
	}
	if op == token.ADD && !at.isRegister() && isBasic(at.typ, types.IsNumeric) {
		f.emit(&ir.Increase{To: at.Place, X: y.Value})
		return
	}
	old := f.load(at)
	f.pos = pos
	f.storeLast(at, f.binary(old, op, y))
}

// storeLast is store for the last use of v.
func (f *function) storeLast(x place, v value) {
	if x.isRegister() {
		f.move(f.load(x), f.convert(v, x.typ))
	} else {
		f.store(x, v)
	}
}

func (f *function) assignStmt(lhs, rhs []ast.Expr) {
	f.hoist(lhs...)
	f.hoist(rhs...)
	f.assign(lhs, func() []value { return f.simultaneous(rhs) })
}

// simultaneous evaluates expressions that are about to be assigned, so that no assignment changes another.
func (f *function) simultaneous(exprs []ast.Expr) []value {
	values := f.arguments(exprs)
	for i, v := range values {
		values[i] = f.pinned(v, len(exprs) > 1)
	}
	return values
}

// assign finds the places of lhs, calls evaluate, and stores its values there or declares them.
func (f *function) assign(lhs []ast.Expr, evaluate func() []value) {
	stores := make([]func(value), len(lhs))
	var declared []*types.Var
	for i, e := range lhs {
		name, _ := ast.Unparen(e).(*ast.Ident)
		switch v, defines := f.info.Defs[name].(*types.Var); {
		case e == nil || name != nil && name.Name == "_":
			stores[i] = func(value) {}
		case defines:
			stores[i], declared = func(initial value) { f.declare(v, initial) }, append(declared, v)
		default:
			at, pos := f.place(e, len(lhs) > 1), e.Pos()
			stores[i] = func(v value) {
				f.pos = pos
				f.storeLast(at, v)
			}
		}
	}
	for i, v := range evaluate()[:len(lhs)] {
		stores[i](v)
	}
	f.script.announce(f, declared)
}

func (f *function) declStmt(decl *ast.GenDecl) {
	if decl.Tok != token.VAR {
		return
	}
	for _, spec := range decl.Specs {
		f.statement(func() { f.varSpec(spec.(*ast.ValueSpec)) })
	}
}

func (f *function) varSpec(spec *ast.ValueSpec) {
	lhs := make([]ast.Expr, len(spec.Names))
	for i, name := range spec.Names {
		lhs[i] = name
	}
	if len(spec.Values) > 0 {
		f.assignStmt(lhs, spec.Values)
		return
	}
	f.assign(lhs, func() []value { return slices.Repeat([]value{f.zero(f.typeOf(spec.Type))}, len(lhs)) })
}

func (f *function) returnStmt(s *ast.ReturnStmt) {
	f.hoist(s.Results...)
	for i, v := range f.simultaneous(s.Results) {
		f.storeLast(f.variable(f.resultVars[i]), v)
	}
	f.script.leave(f)
	f.jump(f.exit)
}

func (f *function) branchStmt(s *ast.BranchStmt) {
	switch s.Tok {
	case token.FALLTHROUGH: // into the next clause, which follows
	case token.GOTO:
		f.safepoint()
		f.jump(f.labelled[s.Label.Name])
	default:
		for _, t := range slices.Backward(f.breaks) {
			to := t.end
			if s.Tok == token.CONTINUE {
				to = t.again
			}
			if to != nil && (s.Label == nil || s.Label.Name == t.name) {
				f.jump(to)
				return
			}
		}
	}
}

func (f *function) ifStmt(s *ast.IfStmt) {
	f.header(s.Init)
	otherwise, done := f.newLabel(), f.newLabel()
	f.branch(s.Cond, false, otherwise)
	f.nested(s.Body.List)
	if s.Else != nil {
		f.jump(done)
	}
	f.here(otherwise)
	f.stmt(s.Else, "")
	f.here(done)
}
