package lower

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"kiln/repl/internal/engine/printer"
	"kiln/repl/internal/engine/rtype"
)

var basicTypes = map[types.BasicKind]any{
	types.Bool: false, types.String: "", types.UnsafePointer: unsafe.Pointer(nil), types.UntypedNil: unsafe.Pointer(nil),
	types.Int: 0, types.Int8: int8(0), types.Int16: int16(0), types.Int32: int32(0), types.Int64: int64(0),
	types.Uint: uint(0), types.Uint8: uint8(0), types.Uint16: uint16(0), types.Uint32: uint32(0), types.Uint64: uint64(0),
	types.Uintptr: uintptr(0), types.Float32: float32(0), types.Float64: 0.0, types.Complex64: complex64(0), types.Complex128: 0i,
}

// shape returns the type that lowered code sees for t.
func (p *Program) shape(t types.Type) reflect.Type {
	switch u := t.Underlying().(type) {
	case *types.Basic:
		return reflect.TypeOf(basicTypes[types.Default(u).(*types.Basic).Kind()])
	case *types.Pointer, *types.Chan, *types.Signature:
		return rtype.PointerShape
	case *types.Interface:
		return rtype.InterfaceShape
	}
	return rtype.Shape(p.reflect(t))
}

// funcShape returns the type that a function of that signature is called as.
func (p *Program) funcShape(sig *types.Signature) reflect.Type {
	if sig.Params().Len()+sig.Results().Len() > printer.MostParameters {
		p.refuse(token.NoPos, "a function has more than %d parameters and results", printer.MostParameters)
	}
	return reflect.FuncOf(each(sig.Params(), p.shape), each(sig.Results(), p.shape), false)
}

func each[T any](tuple *types.Tuple, f func(types.Type) T) (out []T) {
	for v := range tuple.Variables() {
		out = append(out, f(v.Type()))
	}
	return out
}

// reflect returns the true run-time type of t, which has no type parameters in it.
func (p *Program) reflect(t types.Type) reflect.Type {
	t = types.Unalias(t)
	if basic, ok := t.(*types.Basic); ok {
		return p.shape(basic)
	}
	if known := p.reflected.At(t); known != nil {
		return known.(reflect.Type)
	}
	made := p.describe(t)
	// If t refers to itself, describing it has already made its run-time type.
	if known := p.reflected.At(t); known != nil {
		made = known.(reflect.Type)
	}
	p.reflected.Set(t, made)
	// Method tables need shapes, which exist only once no definition is open.
	for p.nesting == 0 && len(p.pending) > 0 {
		next := p.pending[0]
		p.pending = p.pending[1:]
		p.setMethods(next)
	}
	return made
}

func (p *Program) describe(t types.Type) reflect.Type {
	const deepest = 500
	p.nesting++
	defer func() { p.nesting-- }()
	if p.nesting > deepest {
		p.refuse(token.NoPos, "types nest more than %d deep", deepest)
	}
	switch t := t.(type) {
	case *types.Named:
		return p.describeNamed(t)
	case *types.Pointer:
		return reflect.PointerTo(p.reflect(t.Elem()))
	case *types.Slice:
		return reflect.SliceOf(p.reflect(t.Elem()))
	case *types.Array:
		return reflect.ArrayOf(int(t.Len()), p.reflect(t.Elem()))
	case *types.Map:
		return reflect.MapOf(p.reflect(t.Key()), p.reflect(t.Elem()))
	case *types.Chan:
		dirs := [...]reflect.ChanDir{types.SendRecv: reflect.BothDir, types.SendOnly: reflect.SendDir, types.RecvOnly: reflect.RecvDir}
		return reflect.ChanOf(dirs[t.Dir()], p.reflect(t.Elem()))
	case *types.Signature:
		return reflect.FuncOf(each(t.Params(), p.reflect), each(t.Results(), p.reflect), t.Variadic())
	case *types.Interface:
		return p.describeInterface(t)
	case *types.Struct:
		made := rtype.StructOf(structFields(t, p.reflect))
		if (len(methodsOf(t)) > 0 || len(extensible(t, map[types.Type]bool{})) > 0) && p.reflected.At(t) == nil {
			return p.declareType(t, made.String(), "", made).Type()
		}
		return made
	}
	panic("no run-time type for " + t.String())
}

func (p *Program) describeInterface(t *types.Interface) reflect.Type {
	if t.NumMethods() == 0 {
		return reflect.TypeFor[any]()
	}
	var methods []rtype.Method
	for m := range t.Methods() {
		methods = append(methods, p.describeMethod(m))
	}
	return rtype.InterfaceOf(methods)
}

func (p *Program) describeMethod(m *types.Func) rtype.Method {
	return rtype.Method{Name: m.Name(), PkgPath: qualifier(m), Type: p.reflect(m.Type())}
}

// qualifier returns the package path that tells obj's name from others.
func qualifier(obj types.Object) string {
	if obj.Exported() {
		return ""
	}
	return obj.Pkg().Path()
}

func structFields(t *types.Struct, typeOf func(types.Type) reflect.Type) []reflect.StructField {
	fields := make([]reflect.StructField, t.NumFields())
	for i := range fields {
		f := t.Field(i)
		fields[i] = reflect.StructField{
			Name: f.Name(), PkgPath: qualifier(f), Type: typeOf(f.Type()), Tag: reflect.StructTag(t.Tag(i)), Anonymous: f.Embedded(),
		}
	}
	return fields
}

func (p *Program) describeNamed(t *types.Named) reflect.Type {
	obj := t.Obj()
	if obj.Pkg() == nil {
		return reflect.TypeFor[error]()
	}
	name := obj.Pkg().Name() + "." + obj.Name() + p.argumentNames(slices.Collect(t.TypeArgs().Types()))
	if known := p.reflected.At(t); known != nil { // an argument refers to t
		return known.(reflect.Type)
	}
	if p.Compiled(obj) {
		if linked := p.linked(t, name); linked != nil {
			return linked
		}
	}
	declared := p.declareType(t, name, obj.Pkg().Path(), p.layout(t.Underlying()))
	if fields, ok := t.Underlying().(*types.Struct); ok { // which needs no method tables of its own
		declared.Define(rtype.StructOf(structFields(fields, p.reflect)))
	} else {
		declared.Define(p.reflect(t.Underlying()))
	}
	return declared.Type()
}

// extensible returns the types whose methods t has, and to which a later cell can add one: t itself and those that it embeds.
func extensible(t types.Type, seen map[types.Type]bool) (owners []*types.TypeName) {
	if seen[t] || types.IsInterface(t) {
		return nil
	}
	seen[t] = true
	if named, ok := types.Unalias(t).(*types.Named); ok {
		if obj := named.Origin().Obj(); obj.Pkg().Path() == "main" && obj.Parent() == obj.Pkg().Scope() {
			owners = append(owners, obj)
		}
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			if field.Embedded() {
				owners = append(owners, extensible(pointee(field.Type()), seen)...)
			}
		}
	}
	return owners
}

// linked returns the compiler's descriptor of t, or nil if this program has none.
func (p *Program) linked(t *types.Named, name string) reflect.Type {
	obj := t.Obj()
	if symbol := p.Linker.Symbol(obj); symbol.IsValid() {
		return symbol.Type().Elem()
	}
	for arg := range t.TypeArgs().Types() {
		// A cell's types are in package main too, and must not be taken for those of kiln's own main.
		if strings.Contains(linkName(p.reflect(arg)), "main.") {
			return nil
		}
	}
	return rtype.Linked(obj.Pkg().Path(), name)
}

// learn notes the compiler's descriptors of the interface literals in t, a type from a compiled package whose
// run-time type is actual. Itabs that were made with a second descriptor of the same literal would
// differ from those of compiled code, which compares them by address.
func (p *Program) learn(t types.Type, actual reflect.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Interface:
		p.reflected.Set(t, actual)
	case *types.Signature:
		for i := range actual.NumIn() {
			p.learn(t.Params().At(i).Type(), actual.In(i))
		}
		for i := range actual.NumOut() {
			p.learn(t.Results().At(i).Type(), actual.Out(i))
		}
	case interface{ Elem() types.Type }:
		p.learn(t.Elem(), actual.Elem())
	}
}

func (p *Program) declareType(t types.Type, name, pkgPath string, layout reflect.Type) *rtype.Declared {
	const spare = 128
	room, owners := len(methodsOf(t)), extensible(t, map[types.Type]bool{})
	if len(owners) > 0 {
		room += spare
	}
	d := &described{typ: t, Declared: rtype.Declare(name, pkgPath, layout, room)}
	p.reflected.Set(t, d.Type())
	if room > 0 {
		p.described.Set(t, d)
		p.pending = append(p.pending, d)
	}
	for _, owner := range owners {
		p.extended[owner] = append(p.extended[owner], d)
	}
	return d.Declared
}

// layout returns a type that is laid out, compared and hashed as t is, and refers to no open definition.
func (p *Program) layout(t types.Type) reflect.Type {
	if named, ok := types.Unalias(t).(*types.Named); ok && p.Compiled(named.Obj()) && named.TypeArgs().Len() == 0 {
		return p.reflect(t)
	}
	standIn := func(types.Type) reflect.Type { return reflect.TypeFor[int]() }
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return reflect.TypeFor[*int]()
	case *types.Slice:
		return reflect.TypeFor[[]int]()
	case *types.Map:
		return reflect.TypeFor[map[int]int]()
	case *types.Chan:
		return reflect.TypeFor[chan int]()
	case *types.Signature:
		return reflect.FuncOf(each(t.Params(), standIn), each(t.Results(), standIn), false)
	case *types.Interface:
		if t.NumMethods() == 0 {
			return reflect.TypeFor[any]()
		}
		return reflect.TypeFor[error]()
	case *types.Array:
		return reflect.ArrayOf(int(t.Len()), p.layout(t.Elem()))
	case *types.Struct:
		return rtype.StructOf(structFields(t, p.layout))
	}
	return p.shape(t)
}

// argumentNames returns type arguments as they appear in an instance's name.
func (p *Program) argumentNames(args []types.Type) string {
	if len(args) == 0 {
		return ""
	}
	names := make([]string, len(args))
	for i, arg := range args {
		names[i] = linkName(p.reflect(arg))
	}
	return "[" + strings.Join(names, ",") + "]"
}

// linkName is t.String() with whole package paths.
func linkName(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t.PkgPath() != "":
		return t.PkgPath() + "." + t.Name()
	case kind == reflect.Pointer:
		return "*" + linkName(t.Elem())
	case kind == reflect.Slice:
		return "[]" + linkName(t.Elem())
	case kind == reflect.Array:
		return "[" + strconv.Itoa(t.Len()) + "]" + linkName(t.Elem())
	case kind == reflect.Map:
		return "map[" + linkName(t.Key()) + "]" + linkName(t.Elem())
	}
	return t.String()
}
