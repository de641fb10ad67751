package lower

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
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

// A place is where a value is kept. Its text is an expression that yaegi can
// read, assign to and select from.
type place struct {
	value
	register bool         // the text is a variable's register
	indirect bool         // reading it follows a pointer
	mayBeNil bool         // and that pointer may be nil
	pointer  string       // a typed pointer to the place, if the text merely follows one
	address  func() value // returns its address, if that is better not taken from the text
	checks   []func()     // emit the checks of indices, which a tuple assignment puts off until it stores
	entry    *entry       // for an element of a map, which has no text
}

type entry struct{ m, key value }

func (f *function) temp(t types.Type) value { return f.borrow(f.temps, f.shape(t), t) }

// compute returns a temporary that holds one operation's result.
func (f *function) compute(t types.Type, format string, args ...any) value {
	v := f.temp(t)
	f.emit("%s = %s", v, fmt.Sprintf(format, args...))
	f.computed = v.text
	return v
}

// copyOf returns an operand that later assignments do not change.
func (f *function) copyOf(v value) value {
	if v.constant.IsValid() {
		return v
	}
	return f.compute(v.typ, "%s", v)
}

// inRegister keeps yaegi from folding an operation on a constant by its own rules.
func (f *function) inRegister(v value) value {
	if v.constant.IsValid() {
		return f.compute(v.typ, "%s", v)
	}
	return v
}

// borrowed returns the address of v's register, for a call that does not keep it.
func (f *function) borrowed(v value) value {
	return value{text: "&" + f.inRegister(v).text, shape: reflect.PointerTo(v.shape)}
}

func (f *function) zero(t types.Type) value { return f.zeroOf(f.shape(t)).as(t) }

func (f *function) isZero(v value) bool {
	return v.constant.IsValid() && v.text == f.zeroOf(v.shape).text
}

// zeroed returns a temporary that is set to zero.
func (f *function) zeroed(t types.Type) value {
	v := f.temp(t)
	f.emit("%s = %s", v, f.zero(t))
	return v
}

// box returns a pointer to a new copy of v.
func (f *function) box(v value) value {
	p := f.compute(types.NewPointer(v.typ), "%s(new(%s))", f.typeName(rtype.PointerShape), f.typeName(v.shape))
	if !f.isZero(v) {
		f.store(f.through(p), v)
	}
	return p
}

func (f *function) pointedTo(pointer string, p value, t types.Type) place {
	return place{value: value{text: "*" + pointer, shape: f.shape(t), typ: t}, indirect: true, pointer: pointer, address: func() value { return p }}
}

// through returns what p, which is not nil, points to.
func (f *function) through(p value) place {
	t := pointee(p.typ)
	return f.pointedTo(fmt.Sprintf("%s(%s)", f.typeName(reflect.PointerTo(f.shape(t))), f.inRegister(p)), p, t)
}

func (f *function) deref(p value) place {
	x := f.through(p)
	x.mayBeNil = true
	return x
}

func (f *function) fixed(address unsafe.Pointer, t types.Type) place {
	typed := f.literal(reflect.NewAt(f.shape(t), address), nil)
	return f.pointedTo(typed.text, f.literal(reflect.ValueOf(address), nil), t)
}

// part returns the place at a suffix of x's text.
func (f *function) part(x place, suffix string, t types.Type) place {
	text := x.text
	switch {
	case x.address != nil && x.pointer == "": // whose text yaegi cannot take the address of
		return f.part(f.through(f.addressOf(x)), suffix, t)
	case x.entry != nil || x.constant.IsValid():
		text = f.inRegister(f.load(x)).text
	case x.pointer != "" && suffix[0] == '.':
		text = x.pointer
	case x.pointer != "":
		text = "(" + text + ")"
	}
	return place{value: value{text: text + suffix, shape: f.shape(t), typ: t}, indirect: true, mayBeNil: x.mayBeNil, checks: x.checks}
}

// field returns a field of the struct that x is or points to.
func (f *function) field(x place, index int) place {
	if isPointer(x.typ) {
		x = f.deref(f.load(x))
	}
	field := x.typ.Underlying().(*types.Struct).Field(index)
	if f.Compiled(field) { // whose neighbours differ between systems
		for actual := range f.reflect(x.typ).Fields() {
			if actual.Name == field.Name() {
				index = actual.Index[0]
				f.learn(field.Type(), actual.Type)
			}
		}
	}
	if f.large(field.Type()) {
		return f.through(f.advance(f.addressOf(x), f.int(1), f.shape(x.typ).Field(index).Offset, field.Type()))
	}
	return f.part(x, fmt.Sprint(".F", index), field.Type())
}

// large reports whether t is too large to be a step in a place's text. On every
// call of a function, yaegi allocates room for each step's whole value.
func (f *function) large(t types.Type) bool { return f.shape(t).Size() > 256 }

// advance returns a pointer to the t that is n steps of size bytes after p.
func (f *function) advance(p, n value, size uintptr, t types.Type) value {
	return f.host(vm.Advance, types.NewPointer(t), p, n, f.int(int(size)))
}

// element returns x[i] of a string, array or slice, for an i that is in range.
func (f *function) element(x place, i value) place {
	t := elemOf(x.typ)
	if is[*types.Array](x.typ) {
		if !f.large(t) && (!f.large(x.typ) || !x.indirect) {
			return f.part(x, "["+i.text+"]", t)
		}
		base := f.inRegister(f.addressOf(x))
		address := func() value { return f.advance(base, i, f.shape(t).Size(), t) }
		if f.large(t) {
			return f.through(address())
		}
		text := fmt.Sprintf("(*%s)(%s)[%s]", f.typeName(f.shape(x.typ)), base, i)
		return place{value: value{text: text, shape: f.shape(t), typ: t}, indirect: true, address: address}
	}
	s := f.load(x)
	if f.opaque(x.typ) || f.large(t) {
		return f.through(f.host(f.slices(x.typ).Element, types.NewPointer(t), s, i))
	}
	return f.part(place{value: s}, "["+i.text+"]", t)
}

// opaque reports whether t is a slice or map whose elements yaegi cannot reach.
func (f *function) opaque(t types.Type) bool {
	return (is[*types.Slice](t) || is[*types.Map](t)) && rtype.Opaque(f.reflect(t))
}

func (f *function) slices(t types.Type) vm.Slice { return vm.SliceOf(f.shape(elemOf(t))) }

func (f *function) maps(t types.Type) vm.Map { return vm.Map{Type: f.reflect(t.Underlying())} }

func (f *function) chans(t types.Type) vm.Chan { return vm.ChanOf(f.shape(elemOf(t))) }

func (f *function) load(x place) value {
	switch {
	case x.entry != nil:
		v, _ := f.lookup(x.entry.m, x.entry.key, false)
		return v
	case !x.indirect:
		return x.value
	}
	f.reach(x)
	return f.compute(x.typ, "%s", x.text)
}

// reach emits what must come before a use of x's text.
func (f *function) reach(x place) {
	for _, check := range x.checks {
		check()
	}
	f.markIf(x.mayBeNil)
}

func (f *function) markIf(mayPanic bool) {
	if mayPanic {
		f.mark()
	}
}

func (f *function) store(x place, v value) {
	if v = f.convert(v, x.typ); x.entry != nil {
		f.host(f.maps(x.entry.m.typ).Set, nil, x.entry.m, f.borrowed(x.entry.key), f.borrowed(v))
		return
	}
	f.reach(x)
	f.emit("%s = %s", x.text, v)
}

// lookup returns m[key] and, if asked, whether the key is there.
func (f *function) lookup(m, key value, commaOK bool) (v, ok value) {
	t := elemOf(m.typ)
	switch m = f.inRegister(m); {
	case f.opaque(m.typ):
		v = f.zeroed(t)
		return v, f.host(f.maps(m.typ).Get, boolType, m, f.borrowed(key), f.borrowed(v))
	case !commaOK:
		return f.compute(t, "%s[%s]", m, key), ok
	}
	v, ok = f.zeroed(t), f.temp(boolType)
	f.emit("%s, %s = %s[%s]", v, ok, m, key)
	return v, ok
}

func (f *function) addressOf(x place) value {
	t := types.NewPointer(x.typ)
	switch f.reach(x); {
	case x.entry != nil || x.constant.IsValid():
		x = place{value: f.inRegister(f.load(x))}
	case x.address != nil && !x.mayBeNil:
		return x.address().as(t)
	case x.pointer != "":
		return f.compute(t, "%s(%s)", f.typeName(rtype.PointerShape), x.pointer)
	}
	return f.compute(t, "%s(&%s)", f.typeName(rtype.PointerShape), x.text)
}

// place evaluates e as far as where its value is. With pin, later assignments
// to variables do not move the place.
func (f *function) place(e ast.Expr, pin bool) place {
	if _, done := f.hoisted[e]; done || f.info.Types[e].Value != nil {
		return place{value: f.expr(e)}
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
	return place{value: f.expr(e)}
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
	return place{value: f.pinned(f.expr(e), pin)}
}

func (f *function) index(e *ast.IndexExpr, pin bool) place {
	x := f.container(e.X, pin)
	if m, ok := x.typ.Underlying().(*types.Map); ok {
		key := f.pinned(f.exprAs(e.Index, m.Key()), pin)
		f.pos = e.Lbrack
		return place{value: value{typ: m.Elem()}, entry: &entry{x.value, key}}
	}
	i := f.pinned(f.integer(e.Index), pin)
	f.pos = e.Lbrack
	if isPointer(x.typ) {
		x = f.deref(x.value)
	}
	length := f.length(x)
	if i.constant.IsValid() && length.constant.IsValid() && i.constant.Int() < length.constant.Int() {
		return f.element(x, i)
	}
	i = f.inRegister(i)
	check := func() {
		f.pos = e.Lbrack
		var failure any = vm.FailIndex
		if isBasic(f.typeOf(e.Index), types.IsUnsigned) {
			failure = vm.FailUnsignedIndex
		}
		fail := func() { f.host(failure, nil, i, length) }
		f.when(f.test(i, token.GEQ, length), fail)
		if f.info.Types[e.Index].Value == nil {
			f.when(f.test(i, token.LSS, f.int(0)), fail)
		}
	}
	if !pin || f.opaque(x.typ) || f.large(elemOf(x.typ)) {
		check()
		return f.element(x, i)
	}
	element := f.element(x, i)
	element.checks = append(element.checks, check)
	return element
}

// length is len(x) of a string, slice, map, or an array or pointer to one.
func (f *function) length(x place) value {
	if array, ok := pointee(x.typ).Underlying().(*types.Array); ok {
		return f.int(int(array.Len()))
	}
	return f.compute(intType, "len(%s)", f.inRegister(f.load(x)))
}
