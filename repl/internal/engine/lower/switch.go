package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"slices"

	"kiln/repl/internal/engine/vm"
)

// dispatch emits the tests of a switch's cases, and returns the labels of its clauses.
func (f *function) dispatch(body *ast.BlockStmt, t target, test func(e ast.Expr, to *label)) []*label {
	labels, otherwise := make([]*label, len(body.List)), t.end
	for i, s := range body.List {
		labels[i] = f.newLabel()
		clause := s.(*ast.CaseClause)
		if clause.List == nil {
			otherwise = labels[i]
		}
		for _, e := range clause.List {
			f.statement(func() { test(e, labels[i]) })
		}
	}
	f.jump(otherwise)
	return labels
}

func (f *function) switchStmt(s *ast.SwitchStmt, t target) {
	f.header(s.Init)
	tag := f.bool(true)
	if s.Tag != nil {
		tag = f.copyOf(f.whole(s.Tag))
	}
	test := func(e ast.Expr, to *label) {
		if s.Tag == nil && !types.IsInterface(f.typeOf(e)) {
			f.branch(e, true, to)
		} else {
			f.jumpIf(f.test(tag, token.EQL, f.whole(e)), true, to)
		}
	}
	for i, label := range f.dispatch(s.Body, t, test) {
		f.here(label)
		body := s.Body.List[i].(*ast.CaseClause).Body
		f.within(t, body)
		if !fallsThrough(body) {
			f.jump(t.end)
		}
	}
}

func fallsThrough(body []ast.Stmt) bool {
	for _, s := range slices.Backward(body) {
		switch s := s.(type) {
		case *ast.EmptyStmt:
			continue
		case *ast.LabeledStmt:
			return fallsThrough([]ast.Stmt{s.Stmt})
		case *ast.BranchStmt:
			return s.Tok == token.FALLTHROUGH
		}
		break
	}
	return false
}

func (f *function) typeSwitch(s *ast.TypeSwitchStmt, t target) {
	f.header(s.Init)
	var guard ast.Expr
	switch assign := s.Assign.(type) {
	case *ast.AssignStmt:
		guard = assign.Rhs[0]
	case *ast.ExprStmt:
		guard = assign.X
	}
	subject := f.whole(ast.Unparen(guard).(*ast.TypeAssertExpr).X)
	x := f.inTemp(subject)
	getters := map[ast.Expr]func() value{}
	labels := f.dispatch(s.Body, t, func(e ast.Expr, to *label) {
		if f.info.Types[e].IsNil() {
			f.jumpIf(f.test(x, token.EQL, f.expr(e)), true, to)
			return
		}
		condition, get := f.holds(x, f.typeOf(e))
		f.jumpIf(condition, true, to)
		if getters[e] = get; types.IsInterface(f.typeOf(e)) { // get's temporary will be gone
			getters[e] = func() value { return f.retag(x, f.typeOf(e)) }
		}
	})
	for i, label := range labels {
		f.here(label)
		clause := s.Body.List[i].(*ast.CaseClause)
		f.scope(func() {
			if v, ok := f.info.Implicits[clause].(*types.Var); ok {
				f.statement(func() {
					initial := x
					if len(clause.List) == 1 && getters[clause.List[0]] != nil {
						initial = getters[clause.List[0]]()
					}
					f.declare(v, initial)
				})
			}
			f.within(t, clause.Body)
		})
		f.jump(t.end)
	}
}

func (f *function) receiveFrom(ch value) (v, ok value) {
	v = f.zeroed(elemOf(ch.typ))
	return v, f.invoke(f.blockingCall(f.chans(ch.typ).Receive), []value{ch, f.borrowed(v)}, []value{f.temp(boolType)})[0]
}

func (f *function) selectStmt(s *ast.SelectStmt, t target) {
	var choice vm.Select
	var operands, elements []value
	var clauses, defaults []*ast.CommClause
	for _, stmt := range s.Body.List {
		clause := stmt.(*ast.CommClause)
		if clause.Comm == nil {
			defaults, choice.Default = append(defaults, clause), true
			continue
		}
		ch, element, dir := f.communication(clause.Comm)
		choice.Cases = append(choice.Cases, vm.Case{Chan: f.chans(ch.typ), Dir: dir})
		operands = append(operands, ch.as(pointerType), f.addressOf(placeOf(element)))
		clauses, elements = append(clauses, clause), append(elements, element)
	}
	f.pos = s.Pos()
	call := f.blockingCall(choice.Choose)
	call.Borrowed = operandsOf(elements)
	outcome := f.invoke(call, []value{f.pack(types.NewSlice(pointerType), operands)}, []value{f.temp(intType), f.temp(boolType)})
	for i, clause := range append(clauses, defaults...) {
		next := f.newLabel()
		f.statement(func() { f.jumpIf(f.test(outcome[0], token.EQL, f.int(i)), false, next) })
		f.scope(func() {
			if assign, ok := clause.Comm.(*ast.AssignStmt); ok {
				f.statement(func() {
					f.hoist(assign.Lhs...)
					f.assign(assign.Lhs, func() []value { return []value{elements[i], outcome[1]} })
				})
			}
			f.within(t, clause.Body)
		})
		f.jump(t.end)
		f.here(next)
	}
}

// communication evaluates a case of a select, and returns the register that its element is sent from or received into.
func (f *function) communication(s ast.Stmt) (ch, element value, dir reflect.SelectDir) {
	var receive ast.Expr
	switch s := s.(type) {
	case *ast.SendStmt:
		ch = f.copyOf(f.whole(s.Chan))
		return ch, f.inTemp(f.convert(f.whole(s.Value), elemOf(ch.typ))), reflect.SelectSend
	case *ast.AssignStmt:
		receive = s.Rhs[0]
	case *ast.ExprStmt:
		receive = s.X
	}
	ch = f.copyOf(f.whole(ast.Unparen(receive).(*ast.UnaryExpr).X))
	return ch, f.zeroed(elemOf(ch.typ)), reflect.SelectRecv
}
