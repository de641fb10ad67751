package lower

import (
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/vm"
)

var (
	boolType    = types.Typ[types.Bool]
	intType     = types.Typ[types.Int]
	stringType  = types.Typ[types.String]
	pointerType = types.Typ[types.UnsafePointer]
	anyType     = types.Universe.Lookup("any").Type()
)

func is[T types.Type](t types.Type) bool {
	_, ok := t.Underlying().(T)
	return ok
}

func isPointer(t types.Type) bool { return is[*types.Pointer](t) }

// isBasic reports whether t is a basic type with any of those properties.
func isBasic(t types.Type, info types.BasicInfo) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&info != 0
}

// pointee returns what t points to, or t if it is no pointer.
func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}

// elemOf returns the type of the elements of a string, array, slice, map or channel.
func elemOf(t types.Type) types.Type {
	if container, ok := t.Underlying().(interface{ Elem() types.Type }); ok {
		return container.Elem()
	}
	return types.Typ[types.Byte]
}

// A place is where a value is kept.
type place struct {
	ir.Place
	typ   types.Type
	entry *ir.Entry // for an element of a map, which has no Place
}

// placeOf returns v's own register as a place.
func placeOf(v value) place { return place{Place: ir.RegisterPlace(v.Value), typ: v.typ} }

// isRegister reports whether x is a whole register, and not a part of one or a place in memory.
func (x place) isRegister() bool {
	return x.entry == nil && x.Route == ir.InRegister && len(x.Path) == 0
}

func (f *function) temp(t types.Type) value { return f.temporary(f.shape(t), t) }

// compute returns a temporary that holds an instruction's result.
func (f *function) compute(t types.Type, in computation) value {
	v := f.temp(t)
	in.Retarget(v.Value)
	f.emit(in)
	f.computed = v.Value
	return v
}

// copyOf returns an operand that later assignments do not change.
func (f *function) copyOf(v value) value {
	if v.IsConstant() {
		return v
	}
	return f.inTemp(v)
}

func (f *function) inTemp(v value) value { return f.compute(v.typ, &ir.Move{X: v.Value}) }

// borrowed returns the address of v's register, for a call that does not keep it.
func (f *function) borrowed(v value) value {
	p := f.addressOf(placeOf(v))
	p.lends = v.Value
	return p
}

func (f *function) zero(t types.Type) value { return f.zeroOf(f.allocatableShape(t, f.pos)).as(t) }

// zeroed returns a temporary that is set to zero.
func (f *function) zeroed(t types.Type) value {
	v := f.temp(t)
	f.copyTo(v, f.zero(t))
	return v
}

// box returns a pointer to a new copy of v.
func (f *function) box(v value) value { return f.compute(types.NewPointer(v.typ), &ir.New{X: v.Value}) }

// through returns what p, which is not nil, points to.
func (f *function) through(p value) place {
	t := pointee(p.typ)
	return place{Place: ir.Place{Root: p.Value, Route: ir.Pointer, Start: f.shape(t)}, typ: t}
}

func (f *function) deref(p value) place {
	x := f.through(p)
	x.Nil = f.site()
	return x
}

func (f *function) fixed(address unsafe.Pointer, t types.Type) place {
	return f.through(f.literal(reflect.ValueOf(address), types.NewPointer(t)))
}

// part returns a field or element, of type t, of the struct or array x.
func (f *function) part(x place, part ir.Part, t types.Type) place {
	if x.entry != nil {
		x = placeOf(f.load(x))
	}
	return place{Place: x.With(part), typ: t}
}

// field returns a field of the struct that x is or points to.
func (f *function) field(x place, index int) place {
	if isPointer(x.typ) {
		x = f.deref(f.load(x))
	}
	field := x.typ.Underlying().(*types.Struct).Field(index)
	// A compiled struct may have other fields on this system than its declaration shows, so the field is found by name.
	if f.Compiled(field) {
		for actual := range f.reflect(x.typ).Fields() {
			if actual.Name == field.Name() {
				index = actual.Index[0]
				f.learn(field.Type(), actual.Type)
			}
		}
	}
	return f.part(x, ir.Part{Field: index}, field.Type())
}

// element returns x[i] of a string, array or slice, for an i that is in range.
func (f *function) element(x place, i value) place { return f.subscript(x, ir.Part{Index: i.Value}) }

func (f *function) subscript(x place, index ir.Part) place {
	t := elemOf(x.typ)
	if !is[*types.Array](x.typ) {
		x = place{Place: ir.Place{Root: f.load(x).Value, Route: ir.Elements, Start: f.shape(t)}}
	}
	return f.part(x, index, t)
}

// mapEntry returns m[key].
func (f *function) mapEntry(m, key value) place {
	return place{typ: elemOf(m.typ), entry: &ir.Entry{Map: m.Value, Key: key.Value, Type: f.reflect(m.typ.Underlying()), Site: f.site()}}
}

func (f *function) slices(t types.Type) *builtin.Slice { return builtin.SliceOf(f.shape(elemOf(t))) }

func (f *function) maps(t types.Type) *builtin.Map { return builtin.MapOf(f.reflect(t.Underlying())) }

func (f *function) chans(t types.Type) vm.Chan { return vm.ChanOf(f.shape(elemOf(t))) }

func (f *function) load(x place) value {
	switch {
	case x.entry != nil:
		return f.compute(x.typ, &ir.MapLoad{Entry: *x.entry})
	case x.isRegister():
		return value{Value: x.Root, typ: x.typ}
	case x.Route == ir.InRegister && isBasic(x.typ, types.IsNumeric|types.IsBoolean) && !slices.ContainsFunc(x.Path, isIndex):
		return value{Value: &ir.Value{Shape: f.shape(x.typ), Whole: x.Root, Path: x.Path}, typ: x.typ}
	}
	return f.compute(x.typ, &ir.Load{From: x.Place})
}

func isIndex(part ir.Part) bool { return part.Index != nil }

func (f *function) store(x place, v value) {
	v = f.convert(v, x.typ)
	f.emit(&ir.Store{To: f.inserted(x).Place, X: v.Value})
}

// inserted returns x, having added it to its map if it is an entry.
func (f *function) inserted(x place) place {
	if x.entry == nil {
		return x
	}
	return f.through(f.compute(types.NewPointer(x.typ), &ir.MapInsert{Entry: *x.entry}))
}

// lookup returns an entry of a map, and whether it is there.
func (f *function) lookup(x place) (v, ok value) {
	v, ok = f.temp(x.typ), f.temp(boolType)
	f.emit(&ir.MapLoad{Result: ir.Result{Dst: v.Value}, OK: ok.Value, Entry: *x.entry})
	return v, ok
}

func (f *function) addressOf(x place) value {
	t := types.NewPointer(x.typ)
	switch {
	case x.entry != nil:
		x = placeOf(f.load(x))
	case x.Route == ir.Pointer && x.Nil == 0 && len(x.Path) == 0:
		return value{Value: x.Root, typ: t}
	}
	return f.compute(t, &ir.Address{Of: x.Place})
}

// place evaluates e as far as where its value is. With pin, later assignments
// to variables do not move the place.
func (f *function) place(e ast.Expr, pin bool) place {
	if _, done := f.hoisted[e]; done || f.info.Types[e].Value != nil {
		return placeOf(f.expr(e))
	}
	switch e := e.(type) {
	case *ast.ParenExpr:
		return f.place(e.X, pin)
	case *ast.Ident:
		if v, ok := f.info.Uses[e].(*types.Var); ok {
			return f.variable(v)
		}
	case *ast.StarExpr:
		p := f.pinned(f.expr(e.X), pin)
		f.pos = e.Pos()
		return f.deref(p)
	case *ast.SelectorExpr:
		if selection := f.info.Selections[e]; selection == nil {
			return f.place(e.Sel, pin)
		} else if selection.Kind() == types.FieldVal {
			x := f.container(e.X, pin)
			f.pos = e.Sel.Pos()
			for _, index := range selection.Index() {
				x = f.field(x, index)
			}
			return x
		}
	case *ast.IndexExpr:
		if !is[*types.Signature](f.typeOf(e.X)) {
			return f.index(e, pin)
		}
	}
	return placeOf(f.expr(e))
}

func (f *function) pinned(v value, pin bool) value {
	if pin {
		return f.copyOf(v)
	}
	return v
}

// container returns the place of a struct or array, and the value of anything else.
func (f *function) container(e ast.Expr, pin bool) place {
	if t := f.typeOf(e); is[*types.Struct](t) || is[*types.Array](t) {
		return f.place(e, pin)
	}
	return placeOf(f.pinned(f.expr(e), pin))
}

func (f *function) index(e *ast.IndexExpr, pin bool) place {
	x := f.container(e.X, pin)
	if m, ok := x.typ.Underlying().(*types.Map); ok {
		key := f.pinned(f.exprAs(e.Index, m.Key()), pin)
		f.pos = e.Lbrack
		return f.mapEntry(f.load(x), key)
	}
	i := f.pinned(f.integer(e.Index), pin)
	f.pos = e.Lbrack
	if isPointer(x.typ) {
		x = f.deref(f.load(x))
	}
	if array, ok := x.typ.Underlying().(*types.Array); ok && i.IsConstant() && i.Constant.Int() < array.Len() {
		return f.element(x, i)
	}
	return f.subscript(x, ir.Part{Index: i.Value, Check: f.site(), Unsigned: isBasic(f.typeOf(e.Index), types.IsUnsigned)})
}

// length is len(x) of a string, slice, map, or an array or pointer to one. Only an array's type is needed.
func (f *function) length(x value) value {
	if array, ok := pointee(x.typ).Underlying().(*types.Array); ok {
		return f.int(int(array.Len()))
	}
	if is[*types.Map](x.typ) {
		return f.compute(intType, &ir.Length{X: x.Value})
	}
	return value{Value: &ir.Value{Shape: f.shape(intType), Whole: x.Value}, typ: intType}
}
