package lower

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"reflect"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// typeOf returns e's type in this instance.
func (f *function) typeOf(e ast.Expr) types.Type {
	return f.subst.apply(types.Default(f.info.TypeOf(e)))
}

// hoist evaluates the calls, receives and logical operations in a statement's
// expressions, from left to right. As in compiled Go, variables are read after
// them all, which "return v, decode(&v)" relies on.
func (f *function) hoist(exprs ...ast.Expr) {
	for _, e := range exprs {
		if e == nil {
			continue
		}
		ast.Inspect(e, func(n ast.Node) bool {
			e, ok := n.(ast.Expr)
			if !ok {
				return false
			}
			_, done := f.hoisted[e]
			if tv := f.info.Types[e]; done || tv.Value != nil || tv.IsType() {
				return false
			}
			if f.ordered(e) {
				f.hoisted[e] = f.values(e)
				return false
			}
			_, isFunc := e.(*ast.FuncLit)
			return !isFunc
		})
	}
}

// ordered reports whether e is one of the expressions that hoist evaluates.
func (f *function) ordered(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.CallExpr:
		return !f.info.Types[e.Fun].IsType()
	case *ast.UnaryExpr:
		return e.Op == token.ARROW
	case *ast.BinaryExpr:
		return e.Op == token.LAND || e.Op == token.LOR
	case *ast.SliceExpr, *ast.TypeAssertExpr:
		return true
	}
	return false
}

// whole evaluates an expression whose calls have not been hoisted yet, such as a condition.
func (f *function) whole(e ast.Expr) value {
	f.hoist(e)
	return f.expr(e)
}

func (f *function) expr(e ast.Expr) value { return f.values(e)[0] }

func (f *function) exprAs(e ast.Expr, t types.Type) value { return f.convert(f.expr(e), t) }

// integer evaluates an index or a size as an int.
func (f *function) integer(e ast.Expr) value {
	if c := f.info.Types[e].Value; c != nil {
		return f.constant(c, intType)
	}
	return f.exprAs(e, intType)
}

// values evaluates an expression with any number of values.
func (f *function) values(e ast.Expr) []value {
	if done, ok := f.hoisted[e]; ok {
		return done
	}
	if c := f.info.Types[e].Value; c != nil {
		return []value{f.constant(c, f.typeOf(e))}
	}
	_, commaOK := f.info.TypeOf(e).(*types.Tuple)
	switch e := e.(type) {
	case *ast.ParenExpr:
		return f.values(e.X)
	case *ast.CallExpr:
		return f.callExpr(e)
	case *ast.TypeAssertExpr:
		x := f.whole(e.X)
		f.pos = e.Lparen
		return f.assert(x, f.typeOf(e.Type), commaOK)
	case *ast.UnaryExpr:
		if e.Op == token.ARROW {
			ch := f.whole(e.X)
			f.pos = e.Pos()
			v, ok := f.receiveFrom(ch)
			if commaOK {
				return []value{v, ok}
			}
			return []value{v}
		}
	case *ast.IndexExpr:
		if commaOK {
			v, ok := f.lookup(f.index(e, false))
			return []value{v, ok}
		}
	}
	return []value{f.single(e)}
}

func (f *function) single(e ast.Expr) value {
	switch e := e.(type) {
	case *ast.Ident:
		return f.ident(e)
	case *ast.FuncLit:
		return f.funcLit(e)
	case *ast.CompositeLit:
		return f.composite(e)
	case *ast.SliceExpr:
		return f.slice(e)
	case *ast.UnaryExpr:
		return f.unary(e)
	case *ast.BinaryExpr:
		if e.Op == token.LAND || e.Op == token.LOR {
			return f.logical(e)
		}
		x, y := f.expr(e.X), f.rightOperand(e.Op, e.Y)
		f.pos = e.OpPos
		return f.binary(x, e.Op, y).as(f.typeOf(e))
	case *ast.SelectorExpr:
		return f.selector(e)
	case *ast.IndexListExpr:
		return f.expr(e.X)
	case *ast.IndexExpr:
		if is[*types.Signature](f.typeOf(e.X)) {
			return f.expr(e.X)
		}
	}
	return f.load(f.place(e, false))
}

func (f *function) constant(c constant.Value, t types.Type) value {
	if !is[*types.Basic](t) { // a type parameter's argument, such as a slice of bytes
		return f.convert(f.constant(c, stringType), t)
	}
	return f.literal(constantValue(c, f.shape(t)), t)
}

func constantValue(c constant.Value, shape reflect.Type) reflect.Value {
	v := reflect.New(shape).Elem()
	float := func(c constant.Value) float64 {
		if v.Kind() == reflect.Float32 || v.Kind() == reflect.Complex64 {
			x, _ := constant.Float32Val(c)
			return float64(x) + 0 // a constant is never minus zero
		}
		x, _ := constant.Float64Val(c)
		return x + 0
	}
	switch {
	case v.CanInt():
		n, _ := constant.Int64Val(constant.ToInt(c))
		v.SetInt(n)
	case v.CanUint():
		n, _ := constant.Uint64Val(constant.ToInt(c))
		v.SetUint(n)
	case v.CanFloat():
		v.SetFloat(float(constant.Real(c)))
	case v.CanComplex():
		v.SetComplex(complex(float(constant.Real(c)), float(constant.Imag(c))))
	case v.Kind() == reflect.Bool:
		v.SetBool(constant.BoolVal(c))
	default:
		v.SetString(constant.StringVal(c))
	}
	return reflect.ValueOf(v.Interface())
}

func (f *function) ident(e *ast.Ident) value {
	f.pos = e.Pos()
	switch obj := f.info.Uses[e].(type) {
	case *types.Var:
		return f.load(f.variable(obj))
	case *types.Func:
		t, args := obj.Type(), []types.Type(nil)
		if instance, ok := f.info.Instances[e]; ok {
			t, args = f.subst.apply(instance.Type), f.subst.list(instance.TypeArgs)
		}
		return f.funcConstant(f.funcValue(obj, args, e.Pos())).as(t)
	}
	return f.zero(types.Typ[types.UntypedNil])
}

func (f *function) selector(e *ast.SelectorExpr) value {
	selection := f.info.Selections[e]
	if selection == nil {
		return f.ident(e.Sel)
	}
	switch selection.Kind() {
	case types.MethodExpr:
		return f.funcConstant(f.methodFunc(f.typeOf(e.X), selection.Obj().(*types.Func))).as(f.typeOf(e))
	case types.MethodVal:
		target := f.callee(e)
		f.requireMethods(target.fn)
		sig := types.NewSignatureType(nil, nil, nil, target.sig.Params(), target.sig.Results(), target.sig.Variadic())
		return f.bind(sig, target.operands(), target.call)
	}
	return f.load(f.place(e, false))
}

func (f *function) unary(e *ast.UnaryExpr) value {
	if e.Op == token.AND {
		if lit, ok := ast.Unparen(e.X).(*ast.CompositeLit); ok {
			return f.box(f.composite(lit))
		}
		return f.addressOf(f.place(e.X, false))
	}
	x := f.expr(e.X)
	if e.Op == token.ADD {
		return x
	}
	return f.compute(f.typeOf(e), &ir.Unary{Op: e.Op, X: x.Value})
}

func (f *function) logical(e *ast.BinaryExpr) value {
	result, done := f.temp(f.typeOf(e)), f.newLabel()
	f.copyTo(result, f.bool(false))
	f.branch(e, false, done)
	f.copyTo(result, f.bool(true))
	f.here(done)
	return result
}

// rightOperand evaluates e, which as a shift's count may be a constant such as 1.0.
func (f *function) rightOperand(op token.Token, e ast.Expr) value {
	if c := f.info.Types[e].Value; c != nil && (op == token.SHL || op == token.SHR) {
		return f.constant(c, types.Typ[types.Uint64])
	}
	return f.expr(e)
}

func isComparison(op token.Token) bool { return op.Precedence() == token.EQL.Precedence() }

func (f *function) binary(x value, op token.Token, y value) value {
	if isComparison(op) {
		return f.compute(boolType, &ir.Compare{Condition: f.test(x, op, y)})
	}
	in := &ir.Binary{X: x.Value, Op: op, Y: y.Value}
	switch op {
	case token.QUO, token.REM:
		if isBasic(x.typ, types.IsInteger) && (!y.IsConstant() || y.Zero) {
			in.Site = f.site()
		}
	case token.SHL, token.SHR:
		if isBasic(y.typ, types.IsUnsigned) {
			in.Y = f.convert(y, types.Typ[types.Uint64]).Value
		} else {
			in.Y, in.Site = f.convert(y, types.Typ[types.Int64]).Value, f.site()
		}
	}
	return f.compute(x.typ, in)
}

// test returns x op y as a condition, having emitted what that needs.
func (f *function) test(x value, op token.Token, y value) ir.Condition {
	// With nil or an interface the operator is == or !=, so the operands may swap. y must be the one that converts to the type of the other.
	if isNil(x) || types.IsInterface(y.typ) && (!types.IsInterface(x.typ) || !types.AssignableTo(y.typ, x.typ)) {
		x, y = y, x
	}
	switch kind := x.Shape.Kind(); {
	case isNil(y) && x.Shape != rtype.PointerShape:
		return ir.Condition{X: x.Value, Op: op}
	case kind == reflect.Struct || kind == reflect.Array:
		y = f.convert(y, x.typ)
		x, y = f.host(rtype.Equal(f.reflect(x.typ)), boolType, f.borrowed(x), f.borrowed(y)), f.bool(true)
	}
	return ir.Condition{X: x.Value, Op: op, Y: y.Value}
}

func isNil(v value) bool { return v.typ == types.Typ[types.UntypedNil] }

func (f *function) isTrue(v value) ir.Condition { return f.test(v, token.EQL, f.bool(true)) }

// branch jumps to a label of this function if e is as wanted.
func (f *function) branch(e ast.Expr, want bool, to *label) {
	e = ast.Unparen(e)
	if c := f.info.Types[e].Value; c != nil {
		if constant.BoolVal(c) == want {
			f.goTo(to)
		}
		return
	}
	if not, ok := e.(*ast.UnaryExpr); ok && not.Op == token.NOT {
		f.branch(not.X, !want, to)
		return
	}
	switch binary, _ := e.(*ast.BinaryExpr); {
	case binary == nil:
		f.statement(func() { f.jumpIf(f.isTrue(f.whole(e)), want, to) })
	case isComparison(binary.Op):
		f.statement(func() {
			f.hoist(e)
			x, y := f.expr(binary.X), f.expr(binary.Y)
			f.pos = binary.OpPos
			f.jumpIf(f.test(x, binary.Op, y), want, to)
		})
	case want == (binary.Op == token.LOR):
		f.branch(binary.X, want, to)
		f.branch(binary.Y, want, to)
	default:
		decided := f.newLabel()
		f.branch(binary.X, !want, decided)
		f.branch(binary.Y, want, to)
		f.here(decided)
	}
}

func (f *function) slice(e *ast.SliceExpr) value {
	f.hoist(e.X, e.Low, e.High, e.Max)
	t, x := f.typeOf(e), f.container(e.X, false)
	f.pos = e.Lbrack
	if isPointer(x.typ) {
		x = f.deref(f.load(x))
	}
	var s, length value // length is set only for an array
	if is[*types.Array](x.typ) {
		length = f.length(value{typ: x.typ})
		s = f.host(builtin.Whole, t, f.addressOf(x), length)
	} else {
		s = f.load(x)
	}
	bounds := []value{s, f.int(0), {}}
	if e.Low != nil {
		bounds[1] = f.integer(e.Low)
	}
	if e.High != nil {
		bounds[2] = f.integer(e.High)
	} else {
		bounds[2] = f.length(s)
	}
	if e.Slice3 {
		bounds = append(bounds, f.integer(e.Max))
	}
	f.pos = e.Lbrack
	if last := bounds[len(bounds)-1]; is[*types.Array](x.typ) && !last.IsConstant() {
		f.when(f.test(last, token.GTR, length), func() { f.host(builtin.FailArrayCut, nil, f.int(len(bounds)-2), last, length) })
	}
	switch {
	case isBasic(t, types.IsString):
		return f.host(builtin.CutString, t, bounds...)
	case e.Slice3:
		return f.host(f.slices(t).Cut3, t, bounds...)
	}
	return f.host(f.slices(t).Cut, t, bounds...)
}
