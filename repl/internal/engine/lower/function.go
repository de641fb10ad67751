package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

// A unit is one instance of a declared function, with the functions nested in it.
type unit struct {
	info   *types.Info
	subst  *substitution
	boxed  map[*types.Var]bool
	script *Script // if the function is a cell's statements
}

// A function is being lowered.
type function struct {
	*Program
	*unit
	emitter
	name     string
	parent   *function
	captured []value // the parent's operands that its closure copies, in the order of Env

	variables map[*types.Var]value // the register, which points to the variable if it is boxed
	hoisted   map[ast.Expr][]value

	*flow
	breaks    []target
	rangeBody *rangeBody // if the function is the body of a loop over a function
}

// A flow is what a function shares with the bodies of its loops over functions.
type flow struct {
	resultVars []*types.Var
	exit       *label
	frame      *types.Var // a hidden variable that holds the [vm.Frame] to which defer statements add their calls
	labelled   map[string]*label
}

func (p *Program) newFunction(u *unit, name string) *function {
	if u == nil {
		u = &unit{}
	}
	return &function{
		Program: p, unit: u, emitter: newEmitter(), name: name,
		variables: map[*types.Var]value{}, hoisted: map[ast.Expr][]value{},
	}
}

func (f *function) child(name string) *function {
	child := f.newFunction(f.unit, name)
	child.parent = f
	return child
}

func (p *Program) lowerDecl(fn *types.Func, body check.Body, v variant) *vm.Code {
	sig := body.Signature()
	u := &unit{info: body.Info, subst: newSubstitution(p, sig, v.args, body.Syntax.Body), boxed: map[*types.Var]bool{}}
	name := fn.Name()
	if named := check.Receiver(fn); named != nil {
		name = named.Obj().Name() + "." + name
	}
	f := p.newFunction(u, name)
	f.findBoxed(body.Syntax.Body, body.Syntax)
	f.body(v.signature(sig), sig.Recv(), body.Syntax.Body)
	code := f.code()
	if p.observes(fn) {
		code.Observer, code.TrueType = p.Observer, p.reflect(u.subst.apply(flatten(sig)))
	}
	return code
}

func (p *Program) observes(fn *types.Func) bool {
	if p.Observer == nil || fn.Name() != p.Observer.Method || fn.Signature().Recv() == nil {
		return false
	}
	return p.Files.Origin(fn.Pos()) != syntax.Standard
}

// body lowers a function's body. recv, if not nil, stands for sig's first parameter or for what that points to.
func (f *function) body(sig *types.Signature, recv *types.Var, body *ast.BlockStmt) {
	f.flow = &flow{exit: f.newLabel(), labelled: map[string]*label{}}
	f.pos = body.Pos()
	defers, rangesOverFunc := f.survey(body)
	f.out.Defers = defers
	for i, incoming := range f.parameters(f.subst.apply(sig).(*types.Signature)) {
		switch param := sig.Params().At(i); {
		case i > 0 || recv == nil:
			f.receive(param, incoming)
		case isPointer(param.Type()) == isPointer(recv.Type()):
			f.receive(recv, incoming)
		default:
			f.statement(func() { f.declare(recv, f.load(f.deref(incoming))) })
		}
	}
	var returned []value
	for result := range sig.Results().Variables() {
		f.resultVars = append(f.resultVars, result)
		f.boxed[result] = f.boxed[result] || defers || rangesOverFunc
		if t := f.subst.apply(result.Type()); defers {
			f.introduce(result, f.register(&f.out.ResultBoxes, rtype.PointerShape, types.NewPointer(t)))
		} else {
			register := f.result(t)
			if returned = append(returned, register); result.Name() != "" {
				f.copyTo(register, f.zero(t))
			}
			f.receive(result, register)
		}
	}
	if defers {
		f.frame = f.hidden(f.host(vm.Frame, pointerType), rangesOverFunc)
	}
	f.list(body.List)
	f.script.end(f)
	f.here(f.exit)
	for i, register := range returned {
		if f.boxed[f.resultVars[i]] {
			f.move(register, f.load(f.variable(f.resultVars[i])))
		}
	}
}

func (f *function) parameters(sig *types.Signature) []value {
	return each(sig.Params(), func(t types.Type) value { return f.register(&f.out.Params, f.shape(t), t) })
}

func (f *function) result(t types.Type) value { return f.register(&f.out.Results, f.shape(t), t) }

// receive declares a parameter or result v, whose value is in register. Unless v is boxed, that stays its register.
func (f *function) receive(v *types.Var, register value) {
	if f.boxed[v] {
		f.statement(func() { f.declare(v, register) })
	} else {
		f.introduce(v, register)
	}
}

// introduce brings a variable into scope.
func (f *function) introduce(v *types.Var, register value) {
	if entry := f.describeVariable(v, register); entry != nil {
		entry.Outer, f.inScope = f.inScope, entry
	}
}

// describeVariable notes v's register, and returns its entry in the table of variables, or nil if it has no name.
func (f *function) describeVariable(v *types.Var, register value) *ir.Variable {
	if f.variables[v] = register; v.Name() == "" || v.Name() == "_" {
		return nil
	}
	entry := &ir.Variable{Object: v, Type: f.subst.apply(v.Type()), Register: register.Value, Boxed: f.boxed[v]}
	f.out.Variables = append(f.out.Variables, entry)
	return entry
}

// hidden declares a variable that the source does not have.
func (f *function) hidden(initial value, captured bool) *types.Var {
	v := types.NewVar(token.NoPos, nil, "", initial.typ)
	f.boxed[v] = captured
	f.declare(v, initial)
	return v
}

// declare makes a new variable. It is the last use of initial.
func (f *function) declare(v *types.Var, initial value) {
	t := f.subst.apply(v.Type())
	if initial = f.convert(initial, t); f.script.declares(v) {
		f.declareGlobal(v, initial)
		return
	}
	if f.boxed[v] {
		initial = f.box(initial.as(t))
	}
	register := f.register(nil, initial.Shape, initial.typ)
	f.move(register, initial)
	f.introduce(v, register)
}

// liveGlobal returns a package-level variable, or refuses if its name has since got another type.
func (f *function) liveGlobal(v *types.Var) *vm.Variable {
	variable := f.global(v)
	if variable == nil {
		f.refuse(f.pos, replaced, v.Name())
	}
	return variable
}

func (f *function) declareGlobal(v *types.Var, initial value) {
	if initial = f.convert(initial, v.Type()); initial.Zero { // which may be too large to copy
		f.host(f.liveGlobal(v).Declare, nil, f.zero(pointerType))
	} else {
		f.host(f.liveGlobal(v).Declare, nil, f.borrowed(initial))
	}
}

// variable returns where v is.
func (f *function) variable(v *types.Var) place {
	register, ok := f.find(v)
	switch {
	case ok && f.boxed[v]:
		return f.through(register)
	case ok:
		return placeOf(register)
	case f.script != nil && f.script.Outer[v] != nil:
		return f.stored(f.script.Outer[v], v.Type())
	case !f.Compiled(v):
		return f.stored(f.liveGlobal(v), v.Type())
	}
	symbol := f.linkedSymbol(v)
	if !symbol.IsValid() {
		f.refuse(f.pos, "%s", unavailable(v))
	}
	f.learn(v.Type(), symbol.Type())
	return f.fixed(symbol.Addr().UnsafePointer(), v.Type())
}

// stored returns the place of a variable whose storage is found anew at each use.
func (f *function) stored(v *vm.Variable, t types.Type) place {
	root := f.literal(reflect.ValueOf(unsafe.Pointer(&v.Storage)), nil)
	return place{Place: ir.Place{Root: root.Value, Route: ir.Global, Start: f.shape(t)}, typ: t}
}

// find returns a local variable's register, capturing it from the functions around if need be.
func (f *function) find(v *types.Var) (value, bool) {
	register, ok := f.variables[v]
	if !ok && f.parent != nil {
		if register, ok = f.parent.find(v); ok {
			register = f.capture(register)
			if entry := f.describeVariable(v, register); entry != nil {
				entry.Captured = true
			}
		}
	}
	return register, ok
}

// capture returns a copy, made with the closure, of one of the parent's operands.
func (f *function) capture(outer value) value {
	if outer.IsConstant() {
		return outer
	}
	f.captured = append(f.captured, outer)
	return f.register(&f.out.Env, outer.Shape, outer.typ)
}

func (f *function) code() *vm.Code {
	f.out.MarkDead()
	return &vm.Code{Function: f.out, Name: f.name, Files: f.Files}
}

func (f *function) wrapperCode() *vm.Code {
	code := f.code()
	code.Wrapper = true
	return code
}

// closure returns a func value of type sig for a child that has been lowered.
func (f *function) closure(child *function, code *vm.Code, sig *types.Signature) value {
	fn := vm.NewFunc(f.funcShape(sig))
	fn.Define(func() (*vm.Code, *fault.Error) { return code, nil })
	if len(child.captured) == 0 {
		return f.funcConstant(fn.Value()).as(sig)
	}
	shape := fn.ClosureShape(ir.Shapes(child.out.Env))
	closure := f.compute(sig, &ir.New{X: f.zeroOf(shape).Value})
	fields := ir.Place{Root: closure.Value, Route: ir.Pointer, Start: shape}
	f.emit(&ir.Store{To: fields.With(ir.Part{}), X: f.literal(fn.Header(), nil).Value})
	for i, v := range child.captured {
		f.emit(&ir.Store{To: fields.With(ir.Part{Field: shape.NumField() - len(child.captured) + i}).With(ir.Part{Field: 1}), X: v.Value})
	}
	if fn.Reflects() {
		f.host(vm.Bind, nil, closure)
	}
	return closure
}

func (f *function) funcConstant(fn unsafe.Pointer) value {
	return f.literal(reflect.ValueOf(fn), pointerType)
}

func (f *function) funcLit(lit *ast.FuncLit) value {
	child := f.child(f.nestedName())
	child.body(f.info.TypeOf(lit).(*types.Signature), nil, lit.Body)
	return f.closure(child, child.code(), f.typeOf(lit).(*types.Signature))
}

func (f *function) nestedName() string {
	switch {
	case f.name == "":
		return "a func literal"
	case f.parent == nil:
		return "a func literal in " + f.name
	}
	return f.name
}

// bind returns a closure of type sig, as a method value or a go or defer statement needs. It captures
// copies of bound. lower emits its body, given those copies followed by its parameters.
func (f *function) bind(sig *types.Signature, bound []value, lower func(f *function, args []value) []value) value {
	child := f.child(f.name)
	child.pos = f.pos
	args := make([]value, len(bound))
	for i, v := range bound {
		args[i] = child.capture(v)
	}
	results := lower(child, append(args, child.parameters(sig)...))
	for i := range sig.Results().Len() {
		child.copyTo(child.result(results[i].typ), results[i])
	}
	return f.closure(child, child.wrapperCode(), sig)
}
