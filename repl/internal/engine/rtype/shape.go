package rtype

import (
	"reflect"
	"strconv"
	"sync"
	"unsafe"
)

// The shapes of all strings, of all pointers, channels and funcs, and of all interfaces.
var (
	StringShape    = reflect.TypeFor[string]()
	PointerShape   = reflect.TypeFor[unsafe.Pointer]()
	InterfaceShape = reflect.TypeFor[struct{ F0, F1 unsafe.Pointer }]()
)

var basicShapes = func() map[reflect.Kind]reflect.Type {
	shapes := map[reflect.Kind]reflect.Type{
		reflect.Pointer: PointerShape, reflect.Chan: PointerShape, reflect.Func: PointerShape,
		reflect.UnsafePointer: PointerShape, reflect.Interface: InterfaceShape,
	}
	for _, v := range []any{
		false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0),
		uint64(0), uintptr(0), float32(0), 0.0, complex64(0), 0i,
	} {
		shapes[reflect.TypeOf(v).Kind()] = reflect.TypeOf(v)
	}
	return shapes
}()

var shapes sync.Map // of reflect.Type to reflect.Type

// Shape returns a type with t's layout in memory and in calls, but no names,
// methods, interfaces or recursion. Struct fields are F0, F1 and so on. Types
// with the same underlying type have the same shape.
//
// Some slices and maps are [Opaque].
func Shape(t reflect.Type) reflect.Type {
	if shape, ok := basicShapes[t.Kind()]; ok {
		return shape
	}
	shape, ok := shapes.Load(t)
	if !ok {
		shape, _ = shapes.LoadOrStore(t, compositeShape(t))
	}
	return shape.(reflect.Type)
}

func compositeShape(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Array:
		return reflect.ArrayOf(t.Len(), Shape(t.Elem()))
	case reflect.Slice:
		if Opaque(t) {
			return reflect.TypeFor[[]struct{}]()
		}
		return reflect.SliceOf(Shape(t.Elem()))
	case reflect.Map:
		if Opaque(t) {
			return reflect.TypeFor[map[struct{}]struct{}]()
		}
		return reflect.MapOf(Shape(t.Key()), Shape(t.Elem()))
	}
	var fields []reflect.Type
	for field := range t.Fields() {
		fields = append(fields, Shape(field.Type))
	}
	return StructShape(fields...)
}

// StructShape returns the struct whose fields F0, F1 and so on have those shapes.
func StructShape(shapes ...reflect.Type) reflect.Type {
	fields := make([]reflect.StructField, len(shapes))
	for i, shape := range shapes {
		fields[i] = reflect.StructField{Name: "F" + strconv.Itoa(i), Type: shape}
	}
	return reflect.StructOf(fields)
}

// Opaque reports whether the shape of a slice or map gives only its length:
// when the element's shape would contain itself, or the key's would hash differently.
func Opaque(t reflect.Type) bool {
	if t.Kind() == reflect.Map {
		switch t.Key().Kind() {
		case reflect.Interface, reflect.Struct, reflect.Array:
			return true
		}
	}
	return endless(t.Elem(), map[reflect.Type]bool{})
}

// endless reports whether t reaches a cycle with no pointer in it. open is
// true for the types being visited and false for those found to end.
func endless(t reflect.Type, open map[reflect.Type]bool) bool {
	if _, ok := basicShapes[t.Kind()]; ok {
		return false
	}
	if cycle, seen := open[t]; seen {
		return cycle
	}
	open[t] = true
	if t.Kind() != reflect.Struct {
		open[t] = endless(t.Elem(), open)
		return open[t]
	}
	for field := range t.Fields() {
		if endless(field.Type, open) {
			return true
		}
	}
	open[t] = false
	return false
}

// HasPointers reports whether a value of type t can keep others alive.
func HasPointers(t reflect.Type) bool { return headerOf(t).ptrBytes != 0 }
