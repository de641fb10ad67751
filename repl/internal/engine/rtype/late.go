package rtype

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// The runtime remembers for ever whether a type implements an interface, but a
// later cell may add a method or change one. So for the interfaces that compiled
// code asks about of its own accord, a type's entries are made in advance and
// kept up to date. For any other, cells get an answer of ours.

// SpareMethods is the room that a type needs for [Declared.ExpectMethods].
const SpareMethods = 128

var askedAbout = []reflect.Type{
	reflect.TypeFor[error](), reflect.TypeFor[fmt.Stringer](), reflect.TypeFor[fmt.GoStringer](), reflect.TypeFor[fmt.Formatter](),
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	reflect.TypeFor[interface{ Unwrap() error }](), reflect.TypeFor[interface{ Is(error) bool }](),
}

// standIns has a method for each of askedAbout.
var standIns = sync.OnceValue(func() (methods []method) {
	for _, iface := range askedAbout {
		m := iface.Method(0)
		methods = append(methods, method{name: nameOffset(m.Name, ""), typ: typeOffset(m.Type), viaInterface: -1})
	}
	return methods
})

// lateItabs has, for each type that expects methods, a *sync.Map of our itabs by interface.
var lateItabs sync.Map

// ExpectMethods prepares a type that is not yet in use for gaining methods once it is.
func (d *Declared) ExpectMethods() {
	for _, t := range []*header{d.value, d.pointer} {
		lateItabs.Store(t, new(sync.Map))
		for i, iface := range askedAbout {
			t.setMethods(standIns()[i:i+1], 1)
			tab := getitab(headerOf(iface), t, false)
			tab.methods[0] = 0
			d.reserved = append(d.reserved, reservation{tab, iface})
		}
		t.setMethods(nil, 0)
	}
}

// A reservation is an entry in the runtime's table of itabs.
type reservation struct {
	tab   *itab
	iface reflect.Type
}

// nobodyAsks hides an itab from the runtime's searches, while the values that have it go on working.
type nobodyAsks interface{ nobodyAsks() }

func (d *Declared) updateReserved() {
	for _, r := range d.reserved {
		switch {
		case r.tab.typ.reflected().Implements(r.iface):
			if r.tab.iface = headerOf(r.iface); r.tab.methods[0] == 0 {
				r.tab.methods = freshItab(r.tab.iface, r.tab.typ).methods
			}
		case r.tab.methods[0] != 0:
			r.tab.iface = headerOf(reflect.TypeFor[nobodyAsks]())
		}
	}
}

// shrunk is the set of the types that have lost a method.
var shrunk sync.Map

// lapsed reports whether t, which once implemented iface, no longer does.
func lapsed(iface reflect.Type, t *header) bool {
	_, ok := shrunk.Load(t)
	return ok && !t.reflected().Implements(iface)
}

// freshItab asks the runtime about a copy of t, of which it remembers nothing.
func freshItab(iface, t *header) *itab {
	u := t.uncommon()
	twin := newDescriptor("", "", reflect.TypeFor[int](), int(u.count))
	twin.setMethods(t.methods(int(u.count)), u.exported)
	return getitab(iface, twin, false)
}

// lateItab returns an itab if t has come to implement iface since the runtime was first asked.
func lateItab(iface, t *header) *itab {
	itabs, ok := lateItabs.Load(t)
	if !ok || !t.reflected().Implements(iface.reflected()) {
		return nil
	}
	tab, ok := itabs.(*sync.Map).Load(iface)
	if !ok {
		fresh := freshItab(iface, t)
		words := append([]uintptr{}, unsafe.Slice((*uintptr)(unsafe.Pointer(fresh)), FirstMethod+iface.reflected().NumMethod())...)
		own := (*itab)(unsafe.Pointer(&words[0]))
		own.typ = t
		tab, _ = itabs.(*sync.Map).LoadOrStore(iface, own)
	}
	return tab.(*itab)
}
