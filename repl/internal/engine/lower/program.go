// Package lower turns checked Go into the instructions of package ir.
//
// Every value has a shape (see package rtype) for its type. A variable that is
// captured or whose address is taken lives in a box, and its register points
// there. What no instruction does is a call to package builtin or vm.
//
// Functions are lowered when first called, a generic one for each instance.
package lower

import (
	"fmt"
	"go/token"
	"go/types"
	"io"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/tools/go/types/typeutil"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

// A Linker finds what compiled packages hold.
type Linker interface {
	// Symbol returns a function, variable or type of a compiled package, or the zero Value.
	// It has a method only if the library replaces that, under a name such as "File.Write".
	Symbol(obj types.Object) reflect.Value
	// Generic returns the interpreted function that stands for a generic
	// function or method of a compiled package, or nil.
	Generic(fn *types.Func) *types.Func
}

// A Program is all the interpreted functions, variables and types of a session.
//
// Hold its lock to call its methods, and to use the type checker's objects,
// which lowering reads at any time from any goroutine.
type Program struct {
	sync.Mutex
	Files    *syntax.Files
	Context  *types.Context
	Linker   Linker
	Stderr   io.Writer    // of print and println
	Observer *vm.Observer // may be nil

	interpreted map[*types.Package]bool
	decls       map[member]*decl
	globals     map[member][]global
	called      map[string]bool // the compiled packages that lowered code calls, by path

	kilnErrors kilnErrors

	retiredDecls   retired[decl]
	retiredGlobals retired[vm.Variable]

	reflected typeutil.Map // to reflect.Type
	described typeutil.Map // to *described, for the types whose method tables are filled in here
	// extended has, for each type that later cells can give methods, the types that would gain them.
	extended map[*types.TypeName][]*described
	pending  []*described // those without method tables yet
	nesting  int          // of calls to reflect
}

// A member is a name in a package or in a type's method set.
type member struct {
	pkg   *types.Package
	owner *types.TypeName
	name  string
}

type global struct {
	typ types.Type
	*vm.Variable
}

// NewProgram returns an empty program.
func NewProgram(files *syntax.Files, linker Linker, stderr io.Writer) *Program {
	return &Program{
		Files: files, Context: types.NewContext(), Linker: linker, Stderr: stderr,
		interpreted: map[*types.Package]bool{}, decls: map[member]*decl{}, globals: map[member][]global{},
		called: map[string]bool{}, extended: map[*types.TypeName][]*described{},
		retiredDecls: retired[decl]{}, retiredGlobals: retired[vm.Variable]{},
	}
}

// Interpret says that pkg is not a compiled package.
func (p *Program) Interpret(pkg *types.Package) { p.interpreted[pkg] = true }

// Compiled reports whether obj belongs to a compiled package.
func (p *Program) Compiled(obj types.Object) bool {
	return obj.Pkg() != nil && !p.interpreted[obj.Pkg()]
}

func memberOf(obj types.Object) member {
	m := member{pkg: obj.Pkg(), name: obj.Name()}
	if fn, ok := obj.(*types.Func); ok {
		if named := check.Receiver(fn); named != nil {
			m.owner = named.Origin().Obj()
		}
	}
	return m
}

// Allocate makes room for a package-level variable. Variables with the same name and type share one
// [vm.Variable], which is how code that was lowered earlier follows the name to its new declaration.
func (p *Program) Allocate(v *types.Var) {
	if p.global(v) != nil {
		return
	}
	variable := p.retiredGlobals.revive(v, func(old types.Object) bool { return types.Identical(old.Type(), v.Type()) })
	if variable == nil {
		variable = vm.NewVariable(p.allocatableShape(v.Type(), v.Pos()))
	}
	m := memberOf(v)
	p.globals[m] = append(p.globals[m], global{v.Type(), variable})
}

// allocatableShape returns t's shape, or refuses if the system would not grant the memory for one value of it.
func (p *Program) allocatableShape(t types.Type, pos token.Pos) reflect.Type {
	shape := p.shape(t)
	if !builtin.Fits(int(shape.Size())) {
		p.refuse(pos, "out of memory: a %s needs %d bytes", t, shape.Size())
	}
	return shape
}

func (p *Program) global(v *types.Var) *vm.Variable {
	for _, known := range p.globals[memberOf(v)] {
		if types.Identical(known.typ, v.Type()) {
			return known.Variable
		}
	}
	return nil
}

// Value returns a package-level variable as an addressable value, which is the variable until that is declared again.
func (p *Program) Value(v *types.Var) reflect.Value {
	return reflect.NewAt(p.reflect(v.Type()), atomic.LoadPointer(&p.global(v).Storage)).Elem()
}

// ValueAt returns the variable of type t at an address.
func (p *Program) ValueAt(t types.Type, address unsafe.Pointer) (v reflect.Value, err *fault.Error) {
	defer Catch(&err)
	return reflect.NewAt(p.reflect(t), address).Elem(), nil
}

// Forget lets go of a variable, which lives on only in code that uses it.
func (p *Program) Forget(v *types.Var) {
	if variable := p.global(v); variable != nil {
		p.retiredGlobals.add(v, variable)
	}
	m := memberOf(v)
	p.globals[m] = slices.DeleteFunc(p.globals[m], func(known global) bool { return types.Identical(known.typ, v.Type()) })
}

// A decl is an interpreted function or method.
type decl struct {
	obj       *types.Func
	body      func() (check.Body, *fault.Error)
	instances []instance
}

// A variant says how a declaration is to be lowered.
type variant struct {
	args []types.Type // for its type parameters
	// byPointer gives a method with a value receiver a pointer in its place, as
	// interfaces do. That saves each of their calls a second one through a wrapper.
	byPointer bool
}

// signature returns the type of the variant of a function, with any receiver as its first parameter.
func (v variant) signature(sig *types.Signature) *types.Signature {
	if v.byPointer {
		return withReceiver(types.NewPointer(sig.Recv().Type()), sig)
	}
	return flatten(sig)
}

type instance struct {
	variant
	fn    *vm.Func
	value unsafe.Pointer
}

// Declare gives fn a body, which is asked for, under the lock, when it is needed.
// If it replaces a function with the same signature, earlier callers get the new body.
func (p *Program) Declare(fn *types.Func, body func() (check.Body, *fault.Error)) {
	d := p.decls[memberOf(fn)]
	if d != nil && !check.SameSignature(d.obj, fn) {
		p.retiredDecls.add(d.obj, d)
		d = p.retiredDecls.revive(fn, func(old types.Object) bool { return check.SameSignature(old.(*types.Func), fn) })
	}
	if d == nil {
		d = &decl{}
	}
	p.decls[memberOf(fn)], d.obj, d.body = d, fn, body
	for _, in := range d.instances {
		p.defineInstance(d, in)
	}
}

// instance returns the func value of a variant of d.
func (p *Program) instance(d *decl, v variant) unsafe.Pointer {
	for _, in := range d.instances {
		if in.byPointer == v.byPointer && slices.EqualFunc(in.args, v.args, types.Identical) {
			return in.value
		}
	}
	if slices.ContainsFunc(v.args, overgrown) {
		p.refuse(d.obj.Pos(), "instantiation cycle: the type arguments of %s grow without end", d.obj.Name())
	}
	sig := d.obj.Signature()
	fn := vm.NewFunc(p.funcShape(newSubstitution(p, sig, v.args, nil).apply(v.signature(sig)).(*types.Signature)))
	in := instance{v, fn, fn.Value()}
	d.instances = append(d.instances, in)
	p.defineInstance(d, in)
	return in.value
}

var typeConstructor = regexp.MustCompile(`[[*({]|\bchan\b`)

// overgrown reports whether t is made of more types than any that was written by hand.
// go/types cannot see an instantiation cycle that spans its passes.
func overgrown(t types.Type) bool {
	const most = 200
	return len(typeConstructor.FindAllStringIndex(t.String(), most)) == most
}

func (p *Program) defineInstance(d *decl, in instance) {
	load := p.lazily(func() *vm.Code {
		// The method was declared again with another signature, and a value in an interface still leads to the old one.
		if in.byPointer && p.decls[memberOf(d.obj)] != d {
			p.refuse(token.NoPos, replaced, d.obj.Name())
		}
		body, err := d.body()
		if err != nil {
			panic(err)
		}
		return p.lowerDecl(d.obj, body, in.variant)
	})
	in.fn.Define(func() (*vm.Code, *fault.Error) {
		// Once the declaration is replaced, only the code that still calls it keeps it alive.
		runtime.KeepAlive(d)
		return load()
	})
}

// lazily returns a loader that calls lower once, under the lock. Lowering
// refuses by panicking with a *fault.Error.
func (p *Program) lazily(lower func() *vm.Code) func() (*vm.Code, *fault.Error) {
	once := sync.OnceValues(func() (code *vm.Code, err *fault.Error) {
		p.Lock()
		defer p.Unlock()
		defer Catch(&err)
		return lower(), nil
	})
	return func() (*vm.Code, *fault.Error) {
		code, err := once()
		if err != nil {
			return nil, new(*err) // the caller adds its trace
		}
		return code, nil
	}
}

// Catch is deferred around calls of a Program's methods, to turn a refusal into an error.
func Catch(err **fault.Error) {
	switch r := recover().(type) {
	case nil:
	case *fault.Error:
		*err = r
	default:
		*err = &fault.Error{Kind: fault.Unsupported, Message: fmt.Sprint("the interpreter cannot run this: ", r)}
	}
}

func (p *Program) refuse(pos token.Pos, format string, args ...any) {
	panic(p.Files.Error(fault.Unsupported, pos, fmt.Sprintf(format, args...)))
}

// procedure returns a func that lowers itself when called.
func (p *Program) procedure(lower func() *vm.Code) func() {
	shape := reflect.TypeFor[func()]()
	fn := vm.NewFunc(shape)
	fn.Define(p.lazily(lower))
	return rtype.FuncValue(fn.Value(), shape).Interface().(func())
}

// Procedure returns a function with no parameters, such as main or init, to be called without the lock.
func (p *Program) Procedure(fn *types.Func, body check.Body) func() {
	return p.procedure(func() *vm.Code { return p.lowerDecl(fn, body, variant{}) })
}
