package rtype

import (
	"reflect"
	"unsafe"
)

// A Layout allocates and copies values of one type as compiled code does, with no reflection.
type Layout struct{ h *header }

// LayoutOf returns the layout of t.
func LayoutOf(t reflect.Type) Layout { return Layout{headerOf(t)} }

// A Slice is a slice of any type.
type Slice struct {
	Data     unsafe.Pointer
	Len, Cap int
}

// Size returns the size of a value in bytes.
func (l Layout) Size() uintptr { return l.h.size }

// New returns a pointer to a new zero value.
func (l Layout) New() unsafe.Pointer { return mallocgc(l.h.size, l.h, true) }

// Make is make([]T, length, capacity).
func (l Layout) Make(length, capacity int) Slice {
	return Slice{makeslice(l.h, length, capacity), length, capacity}
}

// Grow returns a copy of s with room for more elements, which the caller must set. Its length includes them.
func (l Layout) Grow(s Slice, more int) Slice { return growslice(s.Data, s.Len+more, s.Cap, more, l.h) }

// Copy is *dst = *src.
func (l Layout) Copy(dst, src unsafe.Pointer) { typedmemmove(l.h, dst, src) }

// CopySlice is the built-in copy.
func (l Layout) CopySlice(dst, src Slice) int { return typedslicecopy(l.h, dst, src) }

// Clear sets n values at p to zero.
func (l Layout) Clear(p unsafe.Pointer, n int) {
	if size := l.h.size * uintptr(n); l.h.ptrBytes != 0 {
		ClearWords(p, size)
	} else if size > 0 {
		clear(unsafe.Slice((*byte)(p), size))
	}
}

// ClearWords sets size bytes at p to zero. They are whole words, and may hold pointers.
//
//go:linkname ClearWords runtime.memclrHasPointers
func ClearWords(p unsafe.Pointer, size uintptr)

// PointerOffsets returns where the pointers are in a value of a shape. It takes time in proportion to their number.
func PointerOffsets(shape reflect.Type) (offsets []uintptr) {
	add := func(part reflect.Type, at uintptr) {
		for _, offset := range PointerOffsets(part) {
			offsets = append(offsets, at+offset)
		}
	}
	switch {
	case !HasPointers(shape):
	case shape.Kind() == reflect.Struct:
		for field := range shape.Fields() {
			add(field.Type, field.Offset)
		}
	case shape.Kind() == reflect.Array:
		for i := range shape.Len() {
			add(shape.Elem(), uintptr(i)*shape.Elem().Size())
		}
	default:
		offsets = []uintptr{0}
	}
	return offsets
}

// A KeyFunc takes a map and the address of a key, and returns the address of the key's element.
type KeyFunc func(m, key unsafe.Pointer) (elem unsafe.Pointer)

// MapFuncs returns the look-ups in maps of type t. If the key is missing, find returns nil and insert adds it.
func MapFuncs(t reflect.Type) (find, insert KeyFunc) {
	const largestInline = 128 // the runtime's quick versions need elements that lie in the table itself
	h, key := headerOf(t), reflect.Zero(t.Key())
	found := func(elem unsafe.Pointer, ok bool) unsafe.Pointer {
		if ok {
			return elem
		}
		return nil
	}
	switch integer := key.CanInt() || key.CanUint(); {
	case t.Elem().Size() > largestInline:
	case key.Kind() == reflect.String:
		return func(m, key unsafe.Pointer) unsafe.Pointer { return found(mapaccessString(h, m, *(*string)(key))) },
			func(m, key unsafe.Pointer) unsafe.Pointer { return mapassignString(h, m, *(*string)(key)) }
	case integer && t.Key().Size() == 8:
		return func(m, key unsafe.Pointer) unsafe.Pointer { return found(mapaccess64(h, m, *(*uint64)(key))) },
			func(m, key unsafe.Pointer) unsafe.Pointer { return mapassign64(h, m, *(*uint64)(key)) }
	}
	return func(m, key unsafe.Pointer) unsafe.Pointer { return found(mapaccess(h, m, key)) },
		func(m, key unsafe.Pointer) unsafe.Pointer { return mapassign(h, m, key) }
}

// Delete is delete(m, *key) for a map of l's type.
func (l Layout) Delete(m, key unsafe.Pointer) { mapdelete(l.h, m, key) }

// A MapIterator is a loop over a map. Key is nil at its end.
type MapIterator struct {
	Key, Elem unsafe.Pointer
	_, _      unsafe.Pointer
}

// First moves it to the first entry of a map of l's type.
func (l Layout) First(m unsafe.Pointer, it *MapIterator) { mapiterinit(l.h, m, it) }

// Next moves it to the next entry.
func (it *MapIterator) Next() { mapiternext(it) }

// The runtime keeps these linkable, with these signatures; see go.dev/issue/67401.

//go:linkname mallocgc runtime.mallocgc
func mallocgc(size uintptr, t *header, zeroed bool) unsafe.Pointer

//go:linkname makeslice runtime.makeslice
func makeslice(elem *header, length, capacity int) unsafe.Pointer

//go:linkname growslice runtime.growslice
func growslice(data unsafe.Pointer, newLength, capacity, added int, elem *header) Slice

//go:linkname typedmemmove runtime.typedmemmove
func typedmemmove(t *header, dst, src unsafe.Pointer)

//go:linkname typedslicecopy reflect.typedslicecopy
func typedslicecopy(elem *header, dst, src Slice) int

//go:linkname mapaccess runtime.mapaccess2
func mapaccess(t *header, m, key unsafe.Pointer) (unsafe.Pointer, bool)

//go:linkname mapaccess64 runtime.mapaccess2_fast64
func mapaccess64(t *header, m unsafe.Pointer, key uint64) (unsafe.Pointer, bool)

//go:linkname mapaccessString runtime.mapaccess2_faststr
func mapaccessString(t *header, m unsafe.Pointer, key string) (unsafe.Pointer, bool)

//go:linkname mapassign runtime.mapassign
func mapassign(t *header, m, key unsafe.Pointer) unsafe.Pointer

//go:linkname mapassign64 runtime.mapassign_fast64
func mapassign64(t *header, m unsafe.Pointer, key uint64) unsafe.Pointer

//go:linkname mapassignString runtime.mapassign_faststr
func mapassignString(t *header, m unsafe.Pointer, key string) unsafe.Pointer

//go:linkname mapdelete runtime.mapdelete
func mapdelete(t *header, m, key unsafe.Pointer)

//go:linkname mapiterinit runtime.mapiterinit
func mapiterinit(t *header, m unsafe.Pointer, it *MapIterator)

//go:linkname mapiternext runtime.mapiternext
func mapiternext(it *MapIterator)
