package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/vm"
)

// A callee is a func value that is about to be called.
type callee struct {
	fn       value
	receiver []value // none or one
	sig      *types.Signature
	obj      *types.Func // if it is known
	method   uintptr     // if fn is an interface; see [ir.Call]
}

func (c callee) operands() []value { return append([]value{c.fn}, c.receiver...) }

// call emits in f the call of c, given its operands and then its arguments.
func (c callee) call(f *function, args []value) []value {
	c.fn, c.receiver = args[0], nil
	return f.call(c, args[1:])
}

func (f *function) callee(e ast.Expr) callee {
	e = ast.Unparen(e)
	name, _ := e.(*ast.Ident)
	if selector, ok := e.(*ast.SelectorExpr); ok {
		if s := f.info.Selections[selector]; s != nil && s.Kind() == types.MethodVal {
			x := f.place(selector.X, false)
			f.pos = selector.Sel.Pos()
			return f.method(x, s.Obj().(*types.Func))
		}
		name = selector.Sel
	}
	fn := f.expr(e)
	obj, _ := f.info.Uses[name].(*types.Func)
	return callee{fn: fn, sig: fn.typ.Underlying().(*types.Signature), obj: obj}
}

func (f *function) callExpr(e *ast.CallExpr) []value {
	if f.info.Types[e.Fun].IsType() {
		t := f.typeOf(e)
		if c := f.info.Types[e.Args[0]].Value; c != nil && isBasic(t, types.IsNumeric) && f.info.Types[e].Value == nil {
			return []value{f.constant(c, t)} // to a type parameter
		}
		v := f.expr(e.Args[0])
		f.pos = e.Pos()
		return []value{f.convert(v, t)}
	}
	operands, finish := f.prepare(e)
	return finish(f, operands)
}

// prepare evaluates the operands of a call, and returns what emits the call itself.
func (f *function) prepare(e *ast.CallExpr) (operands []value, finish func(f *function, operands []value) []value) {
	f.hoist(e.Fun)
	f.hoist(e.Args...)
	defer func() { f.pos = callPos(e) }()
	if f.info.Types[e.Fun].IsBuiltin() {
		return f.builtinCall(e)
	}
	target := f.callee(e.Fun)
	args := f.arguments(e.Args)
	params := each(target.sig.Params(), func(t types.Type) types.Type { return t })
	if last := len(params) - 1; target.sig.Variadic() && !e.Ellipsis.IsValid() {
		args = append(args[:last:last], f.pack(params[last], args[last:]))
	}
	for i := range args {
		args[i] = f.convert(args[i], params[i])
	}
	return append(target.operands(), args...), target.call
}

// callPos is where a call is reported: at the name of what it calls, if that has one.
func callPos(e *ast.CallExpr) token.Pos {
	switch fun := e.Fun.(type) {
	case *ast.Ident:
		return fun.Pos()
	case *ast.SelectorExpr:
		return fun.Sel.Pos()
	}
	return e.Lparen
}

// arguments evaluates a list of expressions, or one that has several values.
func (f *function) arguments(exprs []ast.Expr) (args []value) {
	for _, e := range exprs {
		args = append(args, f.values(e)...)
	}
	return args
}

func (f *function) call(c callee, args []value) []value {
	// Only a read is followed by a check for interrupts. One after every call could stop
	// the cell between a Lock and its "defer Unlock", and leave the mutex locked.
	compiled := c.obj != nil && f.Compiled(c.obj)
	results := f.invoke(&ir.Call{Func: c.fn.Value, Method: c.method, Resumes: c.obj == nil || compiled}, slices.Concat(c.receiver, args), each(c.sig.Results(), f.temp))
	if compiled && readsInput(c.obj) {
		f.host(vm.AfterInput, nil)
	}
	f.noteKilnError(c, results)
	return results
}

// readsInput reports whether fn may read standard input, which an interrupt ends with an error that the cell must not act on.
func readsInput(fn *types.Func) bool {
	switch fn.Pkg().Path() {
	case "fmt":
		return strings.HasPrefix(fn.Name(), "Scan") || strings.HasPrefix(fn.Name(), "Fscan")
	case "bufio", "encoding/csv", "encoding/json", "io", "os", "os/exec":
		return true
	}
	return false
}

// invoke emits a call with those operands.
func (f *function) invoke(call *ir.Call, args, results []value) []value {
	call.Args, call.Results, call.Site = operandsOf(args), operandsOf(results), f.site()
	for _, arg := range args {
		call.Borrowed = append(call.Borrowed, arg.lends)
	}
	if f.emit(call); len(results) == 1 {
		f.computed = results[0].Value
	}
	return results
}

// hostCall returns a call of fn, a compiled function of the engine's own that does not block. Nothing checks its
// signature, so each parameter must have its argument's shape, or be passed in the same registers.
func (f *function) hostCall(fn any) *ir.Call {
	return &ir.Call{Func: f.funcConstant(rtype.FuncPointer(reflect.ValueOf(fn))).Value, Quick: true}
}

// blockingCall is hostCall for a function that may wait.
func (f *function) blockingCall(fn any) *ir.Call { return &ir.Call{Func: f.hostCall(fn).Func} }

// host emits a hostCall of fn. result is the type of its result, or nil if it has none.
func (f *function) host(fn any, result types.Type, args ...value) value {
	if result == nil {
		f.invoke(f.hostCall(fn), args, nil)
		return value{}
	}
	return f.invoke(f.hostCall(fn), args, []value{f.temp(result)})[0]
}

// requireMethods panics if the first operand of a method's call is a nil interface, as selecting the method does.
func (f *function) requireMethods(fn value) {
	if types.IsInterface(fn.typ) {
		f.when(f.test(fn, token.EQL, f.zero(types.Typ[types.UntypedNil])), func() { f.host(builtin.FailNil, nil) })
	}
}

var procedureType = types.NewSignatureType(nil, nil, nil, nil, nil, false)

// later evaluates the operands of a go or defer statement's call, and returns a func() that makes it.
func (f *function) later(e *ast.CallExpr) value {
	operands, finish := f.prepare(e)
	if selector, ok := ast.Unparen(e.Fun).(*ast.SelectorExpr); ok && f.info.Selections[selector] != nil {
		f.requireMethods(operands[0])
	}
	if check := f.dropCheck(e); check != nil {
		return f.bind(procedureType, operands, func(f *function, args []value) []value {
			f.whenError(finish(f, args), check)
			return nil
		})
	}
	if len(operands) == 1 && !f.info.Types[e.Fun].IsBuiltin() && types.Identical(operands[0].typ.Underlying(), procedureType) {
		return operands[0]
	}
	return f.bind(procedureType, operands, finish)
}
