package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"go/version"
	"slices"

	"kiln/repl/internal/engine/builtin"
)

// loop emits a loop. begin starts an iteration: it jumps to t.end if there is none left, and
// otherwise declares its variables. advance, which may be nil, prepares the next one.
func (f *function) loop(s ast.Stmt, t target, body *ast.BlockStmt, begin, advance func()) {
	head := f.newLabel()
	t.again = f.newLabel()
	f.loopHead(head)
	f.mark(s.Pos())
	f.scope(func() {
		f.statement(begin)
		f.within(t, body.List)
	})
	f.here(t.again)
	if f.pos = s.Pos(); advance != nil {
		f.statement(advance)
	}
	f.pos = s.Pos()
	f.safepoint()
	f.jump(head)
}

func (f *function) forStmt(s *ast.ForStmt, t target) {
	f.header(s.Init)
	f.loop(s, t, s.Body, func() {
		if s.Cond != nil {
			f.branch(s.Cond, false, t.end)
		}
	}, func() {
		if init, ok := s.Init.(*ast.AssignStmt); ok && !f.iterationsShareVariables(s) {
			for _, e := range init.Lhs {
				name, _ := e.(*ast.Ident)
				if v, ok := f.info.Defs[name].(*types.Var); ok && f.boxed[v] {
					f.move(f.variables[v], f.box(f.load(f.variable(v))))
				}
			}
		}
		f.header(s.Post)
	})
}

// iterationsShareVariables reports whether a loop is in a file from before Go 1.22. Since then each iteration has its own.
func (f *function) iterationsShareVariables(loop ast.Stmt) bool {
	for file, language := range f.info.FileVersions {
		if file.FileStart <= loop.Pos() && loop.Pos() < file.FileEnd {
			return language != "" && version.Compare(language, "go1.22") < 0
		}
	}
	return false
}

// bindRange assigns an iteration's key and value, as far as the loop names them.
func (f *function) bindRange(s *ast.RangeStmt, values ...value) {
	lhs := []ast.Expr{s.Key, s.Value}[:len(values)]
	f.hoist(lhs...)
	f.assign(lhs, func() []value { return values })
}

// declaredOnce declares a loop's variables ahead of it, as Go did before 1.22, and returns a copy of the loop that assigns to them.
func (f *function) declaredOnce(s *ast.RangeStmt) *ast.RangeStmt {
	assigning := *s
	for _, e := range []*ast.Expr{&assigning.Key, &assigning.Value} {
		if name, _ := (*e).(*ast.Ident); !isBlank(*e) {
			v, use := f.info.Defs[name].(*types.Var), new(*name)
			f.declare(v, f.zero(f.typeOf(name)))
			*e, f.info.Uses[use] = use, v
		}
	}
	return &assigning
}

func (f *function) rangeStmt(s *ast.RangeStmt, t target) {
	if f.overFunc(s) {
		f.rangeFunc(s, t)
		return
	}
	x := f.rangeOperand(s)
	if s.Tok == token.DEFINE && f.iterationsShareVariables(s) {
		s = f.declaredOnce(s)
	}
	f.pos = s.X.Pos()
	switch u := x.typ.Underlying().(type) {
	case *types.Chan:
		f.loop(s, t, s.Body, func() {
			f.pos = s.X.Pos()
			v, ok := f.receiveFrom(x)
			f.jumpIf(f.isTrue(ok), false, t.end)
			f.bindRange(s, v)
		}, nil)
	case *types.Map:
		f.rangeMap(s, t, x, u)
	default:
		f.rangeCounting(s, t, x)
	}
}

func (f *function) rangeMap(s *ast.RangeStmt, t target, m value, typ *types.Map) {
	iterator, key, elem := f.temp(pointerType), f.temp(types.NewPointer(typ.Key())), f.temp(types.NewPointer(typ.Elem()))
	f.invoke(f.hostCall(f.maps(typ).Range), []value{m}, []value{iterator, key, elem})
	f.loop(s, t, s.Body, func() {
		f.jumpIf(f.test(key, token.EQL, f.zero(key.typ)), true, t.end)
		values := []value{f.load(f.through(key))}
		if !isBlank(s.Value) {
			values = append(values, f.load(f.through(elem)))
		}
		f.bindRange(s, values...)
	}, func() { f.invoke(f.hostCall(builtin.NextEntry), []value{iterator}, []value{key, elem}) })
}

// rangeOperand evaluates what a loop ranges over, unless that has no calls and only an array's length is needed.
func (f *function) rangeOperand(s *ast.RangeStmt) value {
	before := len(f.hoisted)
	f.hoist(s.X)
	if t := f.typeOf(s.X); is[*types.Array](pointee(t)) && isBlank(s.Value) && len(f.hoisted) == before {
		return f.length(value{typ: t})
	}
	return f.copyOf(f.expr(s.X))
}

func isBlank(e ast.Expr) bool {
	name, ok := e.(*ast.Ident)
	return e == nil || ok && name.Name == "_"
}

// rangeCounting ranges over an integer, a string, an array or a slice.
func (f *function) rangeCounting(s *ast.RangeStmt, t target, x value) {
	limit := x
	if !isBasic(x.typ, types.IsInteger) {
		limit = f.length(x)
	}
	i := f.zeroed(limit.typ)
	advance := func() { f.move(i, f.binary(i, token.ADD, f.constant(one, i.typ))) }
	values := func() []value { return []value{i} }
	switch {
	case isBasic(x.typ, types.IsString):
		next := f.temp(intType)
		advance = func() { f.move(i, next) }
		values = func() []value {
			return []value{i, f.invoke(f.hostCall(builtin.NextRune), []value{x, i}, []value{f.temp(types.Typ[types.Rune]), next})[0]}
		}
	case !isBlank(s.Value):
		values = func() []value {
			at := placeOf(x)
			if isPointer(x.typ) {
				at = f.deref(x)
			}
			return []value{i, f.load(f.element(at, i))}
		}
	}
	f.loop(s, t, s.Body, func() {
		f.jumpIf(f.test(i, token.LSS, limit), false, t.end)
		if key := f.unchangedKey(s); key != nil {
			f.introduce(key, i)
			rest := *s
			rest.Key = nil
			f.bindRange(&rest, values()...)
		} else {
			f.bindRange(s, values()...)
		}
	}, advance)
}

// unchangedKey returns the first variable that a loop declares, if nothing else sets it, so that it can be the loop's own counter.
func (f *function) unchangedKey(s *ast.RangeStmt) *types.Var {
	name, _ := s.Key.(*ast.Ident)
	key, _ := f.info.Defs[name].(*types.Var)
	if key == nil || f.boxed[key] {
		return nil
	}
	for n := range ast.Preorder(s.Body) {
		var set []ast.Expr
		switch n := n.(type) {
		case *ast.AssignStmt:
			set = n.Lhs
		case *ast.IncDecStmt:
			set = []ast.Expr{n.X}
		case *ast.RangeStmt:
			set = []ast.Expr{n.Key, n.Value}
		}
		for _, e := range set {
			if name, ok := ast.Unparen(e).(*ast.Ident); ok && f.info.Uses[name] == key {
				return nil
			}
		}
	}
	return key
}

// A rangeBody is the body of a loop over a function, lowered as the yield function.
// It leaves the loop by setting the state to the number of an exit and returning false.
type rangeBody struct {
	state *types.Var // builtin.LoopReady or its kin, until an exit is taken
	exits []*label
	stop  *label
}

func (f *function) rangeFunc(s *ast.RangeStmt, t target) {
	iterator := f.copyOf(f.whole(s.X))
	sig := iterator.typ.Underlying().(*types.Signature)
	yield := sig.Params().At(0).Type().Underlying().(*types.Signature)
	state := f.hidden(f.int(builtin.LoopReady), true)

	body := f.child(f.name)
	body.flow, body.breaks, body.pos = f.flow, slices.Clone(f.breaks), s.Pos()
	body.rangeBody = &rangeBody{state: state, stop: body.newLabel()}
	t.again = body.newLabel()
	params, more := body.parameters(yield), body.result(boolType)
	body.statement(func() {
		now := body.load(body.variable(state))
		body.when(body.test(now, token.NEQ, body.int(builtin.LoopReady)), func() { body.host(builtin.FailRange, nil, now) })
		body.store(body.variable(state), body.int(builtin.LoopRunning))
		body.bindRange(s, params...)
	})
	body.mark(s.Pos())
	body.within(t, s.Body.List)
	body.here(t.again)
	body.store(body.variable(state), body.int(builtin.LoopReady))
	body.copyTo(more, body.bool(true))
	done := body.newLabel()
	body.goTo(done)
	body.here(body.rangeBody.stop)
	body.copyTo(more, body.bool(false))
	body.here(done)

	code := body.code()
	code.LoopIn = f.out
	yielder := f.closure(body, code, yield)
	f.pos = s.X.Pos()
	f.call(callee{fn: iterator, sig: sig}, []value{yielder})
	exit := f.load(f.variable(state))
	f.when(f.test(exit, token.EQL, f.int(builtin.LoopRunning)), func() { f.host(builtin.FailSwallowedPanic, nil) })
	f.store(f.variable(state), f.int(builtin.LoopOver))
	for i, to := range body.rangeBody.exits {
		f.when(f.test(exit, token.EQL, f.int(i+1)), func() { f.jump(to) })
	}
}

// jump goes to a label, which may be outside the loop over a function whose body this is.
func (f *function) jump(to *label) {
	if to.owner != &f.emitter {
		f.rangeBody.exits = append(f.rangeBody.exits, to)
		f.store(f.variable(f.rangeBody.state), f.int(len(f.rangeBody.exits)))
		to = f.rangeBody.stop
	}
	f.goTo(to)
}
