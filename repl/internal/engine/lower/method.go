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
	"kiln/repl/internal/engine/vm"
)

// A described is a type whose descriptor was made at run time, so that lowering must fill in its method tables.
type described struct {
	*rtype.Declared
	typ     types.Type
	methods []*types.Func // in the tables
}

// methodsOf returns the methods of t and *t.
func methodsOf(t types.Type) (methods []*types.Func) {
	if !types.IsInterface(t) {
		for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
			methods = append(methods, selection.Obj().(*types.Func))
		}
	}
	return methods
}

// setMethods fills the tables, and reports whether that has changed them.
func (p *Program) setMethods(d *described) bool {
	methods := methodsOf(d.typ)
	unchanged := func(a, b *types.Func) bool {
		return a == b || a.Id() == b.Id() && check.SameSignature(a.Origin(), b.Origin())
	}
	if slices.EqualFunc(methods, d.methods, unchanged) {
		return false
	}
	d.methods = methods
	ofValue := types.NewMethodSet(d.typ)
	table := make([]rtype.Method, len(methods))
	for i, m := range methods {
		table[i] = p.describeMethod(m)
		table[i].OnPointer = p.methodFunc(types.NewPointer(d.typ), m)
		if ofValue.Lookup(m.Pkg(), m.Name()) != nil {
			table[i].OnValue = p.methodFunc(d.typ, m)
		}
	}
	if err := d.SetMethods(table); err != nil {
		p.refuse(token.NoPos, "%v", err)
	}
	return true
}

// UpdateMethods brings the types in use up to date with methods that have been declared for owners.
func (p *Program) UpdateMethods(owners []*types.TypeName) {
	for _, owner := range owners {
		for _, d := range p.extended[owner] {
			if p.setMethods(d) {
				d.Reconsider()
			}
		}
	}
}

// methodFunc returns the func value of the method expression recv.m.
func (p *Program) methodFunc(recv types.Type, m *types.Func) unsafe.Pointer {
	m, _ = lookupMethod(recv, m)
	switch declared := m.Signature().Recv().Type(); {
	case types.IsInterface(recv) || types.IsInterface(declared) || p.Compiled(m):
	case types.Identical(declared, recv):
		return p.funcValue(m, nil, token.NoPos)
	case types.Identical(declared, pointee(recv)) && !p.observes(m):
		return p.instance(p.currentDecl(m, token.NoPos), variant{args: receiverArgs(m), byPointer: true})
	}
	sig := withReceiver(recv, m.Signature())
	fn := vm.NewFunc(p.funcShape(sig))
	fn.Define(p.lazily(func() *vm.Code {
		f := p.newFunction(nil, "."+m.Name())
		params := f.parameters(sig)
		target := f.method(placeOf(params[0]), m)
		if !types.Identical(target.sig, m.Signature()) || onPointer(target.sig) != onPointer(m.Signature()) {
			p.refuse(token.NoPos, replaced, m.Name())
		}
		for i, result := range f.call(target, params[1:]) {
			f.copyTo(f.result(sig.Results().At(i).Type()), result)
		}
		return f.wrapperCode()
	}))
	return fn.Value()
}

// onPointer reports whether a method has a pointer receiver.
func onPointer(method *types.Signature) bool {
	return method.Recv() != nil && isPointer(method.Recv().Type())
}

// lookupMethod returns t's method with m's name, and the embedded fields on the way to it.
func lookupMethod(t types.Type, m *types.Func) (*types.Func, []int) {
	obj, path, _ := types.LookupFieldOrMethod(t, true, m.Pkg(), m.Name())
	return obj.(*types.Func), path[:len(path)-1]
}

// flatten makes a method's receiver its first parameter.
func flatten(sig *types.Signature) *types.Signature {
	if sig.Recv() == nil {
		return sig
	}
	return withReceiver(sig.Recv().Type(), sig)
}

func withReceiver(recv types.Type, sig *types.Signature) *types.Signature {
	params := slices.AppendSeq([]*types.Var{types.NewParam(token.NoPos, nil, "", recv)}, sig.Params().Variables())
	return types.NewSignatureType(nil, nil, nil, types.NewTuple(params...), sig.Results(), sig.Variadic())
}

// funcValue returns a declared function or method. A method's type arguments are its receiver's.
func (p *Program) funcValue(fn *types.Func, args []types.Type, pos token.Pos) unsafe.Pointer {
	if check.Receiver(fn) != nil {
		args = receiverArgs(fn)
	}
	if compiled := p.precompiledInstance(fn, args); compiled != nil {
		return rtype.FuncPointer(reflect.ValueOf(compiled))
	}
	if d := p.currentDecl(fn, pos); d != nil {
		return p.instance(d, variant{args: args})
	}
	symbol := p.linkedSymbol(fn)
	if !symbol.IsValid() {
		p.refuse(pos, "%s", unavailable(fn))
	}
	p.called[fn.Pkg().Path()] = true
	p.learn(flatten(fn.Signature()), symbol.Type())
	return rtype.FuncPointer(symbol)
}

func receiverArgs(method *types.Func) []types.Type {
	return slices.Collect(check.Receiver(method).TypeArgs().Types())
}

// currentDecl is declOf for a function that is about to be used, and must not have been replaced.
func (p *Program) currentDecl(fn *types.Func, pos token.Pos) *decl {
	d := p.declOf(fn.Origin())
	if d != nil && !p.Compiled(fn) && !check.SameSignature(d.obj, fn.Origin()) {
		p.refuse(pos, replaced, fn.Name())
	}
	return d
}

const replaced = "%s has since been declared with another type: run this cell again"

// declOf returns the newest declaration of fn's name, or of its stand-in if fn is generic code
// of a compiled package. It returns nil if fn is not interpreted.
func (p *Program) declOf(fn *types.Func) *decl {
	if p.Compiled(fn) && isGeneric(fn) {
		if standIn := p.Linker.Generic(fn); standIn != nil {
			fn = standIn
		}
	}
	return p.decls[memberOf(fn)]
}

func isGeneric(fn *types.Func) bool {
	sig := fn.Origin().Signature()
	return sig.TypeParams().Len()+sig.RecvTypeParams().Len() > 0
}

// linkedSymbol returns a compiled function, method or variable, if this program has it.
func (p *Program) linkedSymbol(obj types.Object) reflect.Value {
	if fn, ok := obj.(*types.Func); ok {
		if replacement, ok := vm.Replacements[fn.FullName()]; ok {
			return reflect.ValueOf(replacement)
		}
		if recv := fn.Signature().Recv(); recv != nil {
			if replacement := p.Linker.Symbol(fn); replacement.IsValid() {
				return replacement
			}
			return p.linkedMethod(recv.Type(), fn.Name())
		}
	}
	return p.Linker.Symbol(obj)
}

// linkedMethod returns an exported method of a compiled type, unless the compiler made no descriptor for the type.
func (p *Program) linkedMethod(recv types.Type, name string) reflect.Value {
	t := p.reflect(recv)
	if p.described.At(pointee(recv)) != nil {
		return reflect.Value{}
	}
	m, _ := t.MethodByName(name)
	return m.Func
}

// Missing refuses the first use of a compiled package's function or variable that cells cannot have.
func (p *Program) Missing(info *types.Info) *fault.Error {
	var first *ast.Ident
	for name, obj := range info.Uses {
		if p.Compiled(obj) && obj.Parent() == obj.Pkg().Scope() && !p.has(obj) && (first == nil || name.Pos() < first.Pos()) {
			first = name
		}
	}
	if first == nil {
		return nil
	}
	return p.Files.Error(fault.Unsupported, first.Pos(), unavailable(info.Uses[first]))
}

func (p *Program) has(obj types.Object) bool {
	switch obj := obj.(type) {
	case *types.Func:
		return p.linkedSymbol(obj).IsValid() || p.declOf(obj) != nil
	case *types.Var:
		return p.linkedSymbol(obj).IsValid()
	}
	return true
}

func unavailable(obj types.Object) string {
	name := obj.Pkg().Name() + "." + obj.Name()
	if fn, ok := obj.(*types.Func); ok {
		if name = fn.FullName(); isGeneric(fn) {
			return name + " is generic code of a compiled package, which cells cannot instantiate"
		}
	}
	return name + " is not available to cells"
}

// method selects m on x, following embedded fields, and evaluates the receiver.
func (f *function) method(x place, m *types.Func) callee {
	m, path := lookupMethod(x.typ, m)
	for _, index := range path {
		// The fields of a compiled type differ between systems, so it promotes its own methods.
		if named, ok := types.Unalias(pointee(x.typ)).(*types.Named); ok && f.Compiled(named.Obj()) && !types.IsInterface(named) {
			for _, recv := range []types.Type{named, types.NewPointer(named)} {
				if fn := f.linkedMethod(recv, m.Name()); fn.IsValid() {
					return callee{f.funcConstant(rtype.FuncPointer(fn)), []value{f.receiver(x, recv)}, m.Signature(), m, 0}
				}
			}
		}
		x = f.field(x, index)
	}
	if types.IsInterface(x.typ) {
		if vm.Replacements[m.FullName()] == nil {
			return f.interfaceMethod(f.load(x), m)
		}
		x = placeOf(f.convert(f.load(x), m.Signature().Recv().Type()))
	}
	fn := f.funcConstant(f.funcValue(m, nil, f.pos))
	return callee{fn, []value{f.receiver(x, m.Signature().Recv().Type())}, m.Signature(), m, 0}
}

// receiver follows x or takes its address, as a method with that receiver type needs.
func (f *function) receiver(x place, recv types.Type) value {
	switch {
	case isPointer(recv) == isPointer(x.typ):
		return f.load(x)
	case isPointer(recv):
		return f.addressOf(x)
	}
	return f.load(f.deref(f.load(x)))
}

func (f *function) interfaceMethod(x value, m *types.Func) callee {
	entry := rtype.FirstMethod
	for candidate := range f.reflect(x.typ).Methods() {
		if candidate.Name == m.Name() && candidate.PkgPath == qualifier(m) {
			entry += candidate.Index
		}
	}
	return callee{fn: x, sig: m.Signature(), method: uintptr(entry) * unsafe.Sizeof(uintptr(0))}
}
