package rtype

import (
	"reflect"
	"runtime"
	"unsafe"
)

// Retype returns v as a value of type t, which has the same shape.
func Retype(v reflect.Value, t reflect.Type) reflect.Value {
	const kindMask = 1<<5 - 1
	inside := (*struct {
		typ   *header
		data  unsafe.Pointer
		flags uintptr
	})(unsafe.Pointer(&v))
	inside.typ, inside.flags = headerOf(t), inside.flags&^kindMask|uintptr(t.Kind())
	return v
}

// FuncPointer returns the one word that the func value fn consists of.
func FuncPointer(fn reflect.Value) unsafe.Pointer { return wordsOf(fn.Interface()).F1 }

// FuncValue is the inverse of [FuncPointer].
func FuncValue(fn unsafe.Pointer, t reflect.Type) reflect.Value {
	return Retype(reflect.ValueOf(fn), t)
}

// Unwrap returns the function that [reflect.MakeFunc] was given to make fn.
// Calling it saves marshalling the arguments twice.
func Unwrap(fn reflect.Value) func([]reflect.Value) []reflect.Value {
	return (*struct {
		code, stack, argLen uintptr
		registers           [2]byte
		typ                 *header
		fn                  func([]reflect.Value) []reflect.Value
	})(FuncPointer(fn)).fn
}

// Direct reports whether an interface holds a t itself, not a pointer to a copy.
func Direct(t reflect.Type) bool { return headerOf(t).flags&flagDirect != 0 }

// Equal returns the function that compares two variables of type t with ==.
func Equal(t reflect.Type) func(p, q unsafe.Pointer) bool { return headerOf(t).equal }

// Tag returns the first word of an iface that holds a t, or nil if none can.
func Tag(iface, t reflect.Type) unsafe.Pointer { return tag(iface, headerOf(t)) }

func tag(iface reflect.Type, t *header) unsafe.Pointer {
	if iface.NumMethod() == 0 {
		return unsafe.Pointer(t)
	}
	return unsafe.Pointer(getitab(headerOf(iface), t, true))
}

func dynamicType(iface reflect.Type, tag unsafe.Pointer) *header {
	if tag == nil || iface.NumMethod() == 0 {
		return (*header)(tag)
	}
	return (*itab)(tag).typ
}

// Retag turns the first word of one interface type into that of another. It
// returns nil if the value is nil or does not implement to.
func Retag(from, to reflect.Type, old unsafe.Pointer) unsafe.Pointer {
	if old == nil {
		return nil
	}
	return tag(to, dynamicType(from, old))
}

// FailAssertion panics as compiled code does when an interface of type from,
// whose first word is old, is asserted to be a to and is not.
func FailAssertion(from, to reflect.Type, old unsafe.Pointer) {
	held := dynamicType(from, old)
	iface := headerOf(from)
	if to.Kind() == reflect.Interface {
		if iface = nil; held != nil {
			getitab(headerOf(to), held, false)
		}
	}
	panic((*runtime.TypeAssertionError)(unsafe.Pointer(&struct {
		iface, held, asserted *header
		missingMethod         string
	}{iface: iface, held: held, asserted: headerOf(to)})))
}
