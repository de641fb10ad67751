package lower

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"unsafe"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/fault"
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
	captured []value // the parent's operands for env

	variables map[*types.Var]value // the register, which points to the variable if it is boxed
	block     *[]value             // the registers of the innermost block's variables
	hoisted   map[ast.Expr][]value
	loops     int // around what is being lowered

	*flow
	breaks    []target
	rangeBody *rangeBody // if the function is the body of a loop over a function
	defers    bool
}

// A flow is what a function shares with the bodies of its loops over functions.
type flow struct {
	outcomes []*types.Var // the results
	exit     *label
	frame    *types.Var // for deferring calls
	labelled map[string]*label
}

func (p *Program) newFunction(u *unit, name string) *function {
	if u == nil {
		u = &unit{}
	}
	return &function{
		Program: p, unit: u, emitter: newEmitter(), name: name,
		variables: map[*types.Var]value{}, block: new([]value), hoisted: map[ast.Expr][]value{},
	}
}

func (f *function) child(name string) *function {
	child := f.newFunction(f.unit, name)
	child.parent = f
	return child
}

func (p *Program) lowerDecl(fn *types.Func, body check.Body, args []types.Type) *vm.Code {
	sig := body.Signature()
	u := &unit{info: body.Info, subst: newSubstitution(p, sig, args, body.Syntax.Body), boxed: map[*types.Var]bool{}}
	name := fn.Name()
	if named := check.Receiver(fn); named != nil {
		name = named.Obj().Name() + "." + name
	}
	f := p.newFunction(u, name)
	f.findBoxed(body.Syntax.Body, body.Syntax)
	f.body(flatten(sig), sig.Recv(), body.Syntax.Body)
	code := f.code()
	if _, origin := p.Files.Locate(body.Syntax.Pos()); fn.Name() == "Forward" && sig.Recv() != nil && origin != syntax.Standard {
		code.Layer = p.reflect(u.subst.apply(flatten(sig)))
	}
	return code
}

// body lowers a function's body. recv, if not nil, stands for sig's first parameter.
func (f *function) body(sig *types.Signature, recv *types.Var, body *ast.BlockStmt) {
	f.flow = &flow{exit: f.newLabel(), labelled: map[string]*label{}}
	f.pos = body.Pos()
	defers, rangesOverFunc := f.survey(body)
	f.defers = defers
	for i, incoming := range f.parameters(f.subst.apply(sig).(*types.Signature)) {
		if param := sig.Params().At(i); i > 0 || recv == nil {
			f.receive(param, incoming)
		} else {
			f.receive(recv, incoming)
		}
	}
	var returned []value
	for result := range sig.Results().Variables() {
		f.outcomes = append(f.outcomes, result)
		f.boxed[result] = f.boxed[result] || defers || rangesOverFunc
		if t := f.subst.apply(result.Type()); defers {
			f.variables[result] = f.register(&f.cells, rtype.PointerShape, types.NewPointer(t))
		} else {
			returned = append(returned, f.result(t))
			f.receive(result, returned[len(returned)-1])
		}
	}
	if defers {
		f.frame = f.hidden(f.host(vm.Frame, pointerType), rangesOverFunc)
	}
	f.list(body.List)
	f.script.end(f)
	f.here(f.exit)
	for i, register := range returned {
		if f.boxed[f.outcomes[i]] {
			f.move(register, f.load(f.variable(f.outcomes[i])))
		}
	}
}

func (f *function) parameters(sig *types.Signature) []value {
	return each(sig.Params(), func(t types.Type) value { return f.register(&f.params, f.shape(t), t) })
}

func (f *function) result(t types.Type) value { return f.register(&f.results, f.shape(t), t) }

// receive declares v with the value of a register that it may keep.
func (f *function) receive(v *types.Var, register value) {
	if f.variables[v] = register; f.boxed[v] {
		f.statement(func() { f.declare(v, register) })
	}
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
	switch initial = f.convert(initial, t); {
	case f.script.declares(v):
		f.declareGlobal(v, initial)
	case f.boxed[v]:
		box := f.borrow(f.block, rtype.PointerShape, types.NewPointer(t))
		f.move(box, f.box(initial))
		f.variables[v] = box
	default:
		f.variables[v] = f.borrow(f.block, initial.shape, t)
		f.move(f.variables[v], initial)
	}
}

func (f *function) liveGlobal(v *types.Var) *vm.Variable {
	variable := f.global(v)
	if variable == nil {
		f.refuse(f.pos, replaced, v.Name())
	}
	return variable
}

func (f *function) declareGlobal(v *types.Var, initial value) {
	if initial = f.convert(initial, v.Type()); f.isZero(initial) { // which may be too large to copy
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
		return place{value: register, register: true}
	case !f.Compiled(v):
		return f.through(f.load(f.fixed(unsafe.Pointer(f.liveGlobal(v)), types.NewPointer(v.Type()))))
	}
	symbol := f.linkedSymbol(v)
	if !symbol.IsValid() {
		f.refuse(f.pos, "%s", unavailable(v))
	}
	f.learn(v.Type(), symbol.Type())
	return f.fixed(symbol.Addr().UnsafePointer(), v.Type())
}

// find returns a local variable's register, capturing it from the functions around if need be.
func (f *function) find(v *types.Var) (value, bool) {
	register, ok := f.variables[v]
	if !ok && f.parent != nil {
		if register, ok = f.parent.find(v); ok {
			register = f.capture(register)
			f.variables[v] = register
		}
	}
	return register, ok
}

// capture returns a copy, made with the closure, of one of the parent's operands.
func (f *function) capture(outer value) value {
	if outer.constant.IsValid() {
		return f.literal(outer.constant, outer.typ)
	}
	f.captured = append(f.captured, outer)
	return f.register(&f.env, outer.shape, outer.typ)
}

func (f *function) code() *vm.Code {
	return &vm.Code{
		Name: f.name, Program: vm.Program{Source: f.text(), Symbols: f.symbols},
		Files: f.Files, Sites: f.sites, Defers: f.defers,
	}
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
	return f.hostReflect(func(env []reflect.Value) reflect.Value {
		return reflect.ValueOf(fn.Value(slices.Clone(env)...))
	}, sig, child.captured)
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

// bind returns a func value of type sig that calls lower with copies, made now,
// of bound and then its own parameters.
func (f *function) bind(sig *types.Signature, bound []value, lower func(f *function, args []value) []value) value {
	child := f.child(f.name)
	child.pos = f.pos
	args := make([]value, len(bound))
	for i, v := range bound {
		args[i] = child.capture(v)
	}
	results := lower(child, append(args, child.parameters(sig)...))
	for i := range sig.Results().Len() {
		child.emit("%s = %s", child.result(results[i].typ), results[i])
	}
	return f.closure(child, child.wrapperCode(), sig)
}
