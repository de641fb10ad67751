package rtype

import (
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// A Declared is a type made at run time, with its pointer type. Like those of
// package reflect, it is never freed.
type Declared struct {
	value, pointer *header
	room           int // for methods
	stubs          map[stubKey]int
	answers        []answer
}

// Declare starts a type, so that its definition can refer to it. The type is
// laid out as layout, of the same kind, and has room for that many methods.
// name is as %T prints it; with no pkgPath the type is an unnamed one.
func Declare(name, pkgPath string, layout reflect.Type, room int) *Declared {
	d := &Declared{room: room, stubs: map[stubKey]int{}}
	d.value = newDescriptor(name, pkgPath, layout, room)
	d.pointer = newDescriptor("*"+name, pkgPath, reflect.TypeFor[*byte](), room)
	(*pointerTail)(d.pointer.tail()).elem = d.value
	d.value.pointerTo = offsetOf(unsafe.Pointer(d.pointer))
	if pkgPath != "" {
		d.value.flags |= flagNamed
	}
	d.Define(layout)
	return d
}

// newDescriptor's memory is not scanned by the collector, so whatever it
// points to is kept alive by offsetOf.
func newDescriptor(name, pkgPath string, layout reflect.Type, room int) *header {
	model := headerOf(layout)
	toMethods := unsafe.Sizeof(uncommon{}) + uintptr(len(parameters(layout)))*word
	size := unsafe.Sizeof(*model) + model.tailSize() + toMethods + uintptr(room+1)*unsafe.Sizeof(method{})
	h := (*header)(unsafe.Pointer(&make([]uintptr, size/word)[0]))
	*h = *model
	h.flags = h.flags&^(flagExtraStar|flagNamed) | flagUncommon
	h.name, h.pointerTo = nameOffset(name, ""), 0
	h.hash = crc32.ChecksumIEEE([]byte(name)) + uint32(offsetOf(unsafe.Pointer(h)))
	*h.uncommon() = uncommon{pkgPath: nameOffset(pkgPath, ""), offset: uint32(toMethods)}
	return h
}

func parameters(t reflect.Type) []reflect.Type {
	if t.Kind() != reflect.Func {
		return nil
	}
	return slices.AppendSeq(slices.Collect(t.Ins()), t.Outs())
}

// Type returns the type.
func (d *Declared) Type() reflect.Type { return d.value.reflected() }

// Define gives the type the elements, fields or methods of its underlying type.
func (d *Declared) Define(underlying reflect.Type) {
	typeOffset(underlying)
	n := d.value.tailSize()
	if n > 0 {
		copy(unsafe.Slice((*byte)(d.value.tail()), n), unsafe.Slice((*byte)(headerOf(underlying).tail()), n))
	}
	slots := unsafe.Add(unsafe.Pointer(d.value.uncommon()), unsafe.Sizeof(uncommon{}))
	for i, t := range parameters(underlying) {
		*(**header)(unsafe.Add(slots, uintptr(i)*word)) = headerOf(t)
	}
}

// StructOf is [reflect.StructOf] for any embedded or blank fields. It promotes
// no methods, and a struct with such fields is a new type each time.
func StructOf(fields []reflect.StructField) reflect.Type {
	plain := slices.Clone(fields)
	special := false
	for i, f := range fields {
		special = special || f.Anonymous || f.Name == "_"
		plain[i].Anonymous = false
	}
	layout := reflect.StructOf(plain)
	if !special {
		return layout
	}
	texts := make([]string, len(fields))
	described := slices.Clone((*structTail)(headerOf(layout).tail()).fields)
	for i, f := range fields {
		described[i].name = encodeName(f.Name, string(f.Tag), "", f.Anonymous)
		if texts[i] = f.Type.String(); !f.Anonymous {
			texts[i] = f.Name + " " + texts[i]
		}
		if f.Tag != "" {
			texts[i] += " " + strconv.Quote(string(f.Tag))
		}
	}
	offsetOf(unsafe.Pointer(&described[0]))
	d := Declare("struct { "+strings.Join(texts, "; ")+" }", "", layout, 0)
	(*structTail)(d.value.tail()).fields = described
	if layout.Comparable() {
		d.value.equal = equalFields(layout)
		offsetOf(FuncPointer(reflect.ValueOf(d.value.equal)))
	}
	return d.Type()
}

// equalFields returns the == of a struct. That of package reflect compares blank fields too.
func equalFields(t reflect.Type) func(p, q unsafe.Pointer) bool {
	fields := slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return f.Name == "_" })
	return func(p, q unsafe.Pointer) bool {
		for _, f := range fields {
			if !Equal(f.Type)(unsafe.Add(p, f.Offset), unsafe.Add(q, f.Offset)) {
				return false
			}
		}
		return true
	}
}

// InterfaceOf returns a new interface type with the given methods, of which
// there is at least one.
func InterfaceOf(methods []Method) reflect.Type {
	methods = sorted(methods)
	texts := make([]string, len(methods))
	described := make([]interfaceMethod, len(methods))
	for i, m := range methods {
		described[i] = interfaceMethod{nameOffset(m.Name, m.PkgPath), typeOffset(m.Type)}
		if texts[i] = m.Name + strings.TrimPrefix(m.Type.String(), "func"); m.PkgPath != "" {
			texts[i] = m.PkgPath + "." + texts[i]
		}
	}
	offsetOf(unsafe.Pointer(&described[0]))
	d := Declare("interface { "+strings.Join(texts, "; ")+" }", "", reflect.TypeFor[error](), 0)
	*(*interfaceTail)(d.value.tail()) = interfaceTail{methods: described}
	return d.Type()
}
