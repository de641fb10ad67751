package builtin

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/reach"
)

// Map holds the operations on maps of one true type. Keys are passed by address.
type Map struct {
	// Find returns the address of a key's element, or nil.
	Find rtype.KeyFunc

	typ          reflect.Type
	layout, elem rtype.Layout
	entrySize    uintptr // of a key and its element
	insert       rtype.KeyFunc
	hashMayPanic bool
}

// MapOf returns the operations on maps of type t.
func MapOf(t reflect.Type) *Map {
	m := &Map{typ: t, layout: rtype.LayoutOf(t), elem: rtype.LayoutOf(t.Elem()), hashMayPanic: holdsInterface(t.Key())}
	m.entrySize = t.Key().Size() + t.Elem().Size()
	m.Find, m.insert = rtype.MapFuncs(t)
	return m
}

func holdsInterface(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return holdsInterface(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if holdsInterface(field.Type) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}

// Make is make(map[K]V, size).
func (m *Map) Make(size int) unsafe.Pointer {
	RequireMemory(size, m.entrySize)
	return reflect.MakeMapWithSize(m.typ, size).UnsafePointer()
}

// Get is *elem, ok = p[*key].
func (m *Map) Get(p, key, elem unsafe.Pointer) (ok bool) {
	found := m.Find(p, key)
	if found == nil {
		m.elem.Clear(elem, 1)
		return false
	}
	m.elem.Copy(elem, found)
	return true
}

// Insert returns the address of p[*key], which it adds if need be.
func (m *Map) Insert(p, key unsafe.Pointer) unsafe.Pointer {
	reach.BeginMapWrite()
	if p == nil || m.hashMayPanic {
		defer reach.EndMapWrite()
		return m.insert(p, key)
	}
	elem := m.insert(p, key)
	reach.EndMapWrite()
	return elem
}

// Delete is delete(p, *key).
func (m *Map) Delete(p, key unsafe.Pointer) {
	reach.BeginMapWrite()
	defer reach.EndMapWrite()
	m.layout.Delete(p, key)
}

// Clear is the built-in clear.
func (m *Map) Clear(p unsafe.Pointer) {
	reach.BeginMapWrite()
	defer reach.EndMapWrite()
	rtype.Retype(reflect.ValueOf(p), m.typ).Clear()
}

// Range starts a loop over a map, and returns its first entry. key is nil if there is none.
func (m *Map) Range(p unsafe.Pointer) (it *rtype.MapIterator, key, elem unsafe.Pointer) {
	it = new(rtype.MapIterator)
	m.layout.First(p, it)
	return it, it.Key, it.Elem
}

// NextEntry advances a loop over a map. key is nil at its end.
func NextEntry(it *rtype.MapIterator) (key, elem unsafe.Pointer) {
	it.Next()
	return it.Key, it.Elem
}
