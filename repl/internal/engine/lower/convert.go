package lower

import (
	"go/token"
	"go/types"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// convert returns v as a t, for an assignment or a conversion that the checker allowed.
func (f *function) convert(v value, t types.Type) value {
	from, shape := v.typ, f.shape(t)
	switch {
	case from == t:
		return v
	case isNil(v):
		return f.zero(t)
	case types.IsInterface(t) && types.IsInterface(from):
		if types.Identical(from, t) || f.reflect(from).NumMethod()+f.reflect(t).NumMethod() == 0 {
			return v.as(t)
		}
		return f.retag(v, t)
	case types.IsInterface(t):
		return f.boxInterface(v, t)
	case v.Shape == shape:
		return v.as(t)
	case isBasic(from, types.IsNumeric) && isBasic(t, types.IsNumeric):
		return f.compute(t, &ir.Convert{X: v.Value})
	case isBasic(from, types.IsInteger) && isBasic(t, types.IsString):
		return f.host(runeString, t, f.convert(v, types.Typ[types.Int64]))
	case is[*types.Slice](from) && is[*types.Array](pointee(t)):
		return f.sliceToArray(v, t)
	}
	return f.host(conversions[[2]reflect.Type{v.Shape, shape}], t, v)
}

// conversions has the remaining conversions, by the shapes from and to.
var conversions = func() map[[2]reflect.Type]any {
	byShapes := map[[2]reflect.Type]any{}
	for _, convert := range []any{
		func(s string) []byte { return []byte(s) }, func(s []byte) string { return string(s) },
		func(s string) []rune { return []rune(s) }, func(s []rune) string { return string(s) },
		func(p unsafe.Pointer) uintptr { return uintptr(p) },
		func(p uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&p)) },
	} {
		t := reflect.TypeOf(convert)
		byShapes[[2]reflect.Type{t.In(0), t.Out(0)}] = convert
	}
	return byShapes
}()

func runeString(r int64) string { return string(rune(min(max(r, -1), 1<<30))) }

func (f *function) sliceToArray(v value, t types.Type) value {
	length := f.length(value{typ: t})
	if !isPointer(t) && length.Zero {
		return f.zero(t)
	}
	p := f.host(builtin.ArrayPointer, types.NewPointer(pointee(t)), v, length)
	if isPointer(t) {
		return p.as(t)
	}
	return f.load(f.through(p))
}

// The two words of an interface.
const (
	tagWord = iota
	dataWord
)

func (f *function) word(iface value, which int) value {
	return f.load(f.part(placeOf(iface), ir.Part{Field: which}, pointerType))
}

// tagOf returns the first word of an iface that holds a t. It is nil if none can.
func (f *function) tagOf(iface, t types.Type) value {
	return f.literal(reflect.ValueOf(rtype.Tag(f.reflect(iface), f.reflect(t))), pointerType)
}

func (f *function) boxInterface(v value, t types.Type) value {
	tag := f.tagOf(t, v.typ)
	switch {
	case tag.Zero:
		f.refuse(f.pos, "%s no longer implements %s", v.typ, t)
	case v.IsConstant():
		boxed := v.Constant.Interface()
		words := (*rtype.Words)(unsafe.Pointer(&boxed))
		return f.literal(reflect.ValueOf(struct{ F0, F1 unsafe.Pointer }{tag.Constant.UnsafePointer(), words.F1}), t)
	}
	return f.compute(t, &ir.Interface{Tag: tag.Value, X: v.Value})
}

// reinterpret returns the one pointer that v consists of as another such type.
func (f *function) reinterpret(v value, t types.Type) value {
	if v.Shape == f.shape(t) {
		return v.as(t)
	}
	return f.load(f.through(f.addressOf(placeOf(v)).as(types.NewPointer(t))))
}

// retag converts between interface types. The result's first word is nil if that fails.
func (f *function) retag(v value, t types.Type) value {
	from, to := f.reflect(v.typ), f.reflect(t)
	return f.host(func(old rtype.Words) rtype.Words { return rtype.Words{F0: rtype.Retag(from, to, old.F0), F1: old.F1} }, t, v)
}

// holds returns a condition that is true if the interface x holds a t, and how to get that then.
func (f *function) holds(x value, t types.Type) (condition ir.Condition, get func() value) {
	if types.IsInterface(t) {
		converted := f.retag(x, t)
		return f.test(converted, token.NEQ, f.zero(types.Typ[types.UntypedNil])), func() value { return converted }
	}
	want := f.tagOf(x.typ, t)
	if want.Zero { // in generic code
		return f.isTrue(f.bool(false)), func() value { return f.zero(t) }
	}
	return f.test(f.word(x, tagWord), token.EQL, want), func() value {
		data := f.word(x, dataWord)
		if rtype.Direct(f.shape(t)) {
			return f.reinterpret(data, t)
		}
		return f.load(f.through(data.as(types.NewPointer(t))))
	}
}

// assert is x.(t).
func (f *function) assert(x value, t types.Type, commaOK bool) []value {
	done := f.newLabel()
	if !commaOK {
		from, to := f.reflect(x.typ), f.reflect(t)
		condition, get := f.holds(x, t)
		f.jumpIf(condition, true, done)
		f.host(func(old unsafe.Pointer) { rtype.FailAssertion(from, to, old) }, nil, f.word(x, tagWord))
		f.here(done)
		return []value{get()}
	}
	v, ok := f.zeroed(t), f.zeroed(boolType)
	condition, get := f.holds(x, t)
	f.jumpIf(condition, false, done)
	f.move(v, get())
	f.copyTo(ok, f.bool(true))
	f.here(done)
	return []value{v, ok}
}
