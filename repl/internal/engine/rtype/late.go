package rtype

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// The runtime remembers for ever whether a type implements an interface: in its
// table of itabs, and in a cache at each assertion and type switch of compiled
// code. A later cell may add a method or change one, so the answers are corrected
// in place. Neither the table nor the caches have a name to link to, so they are
// recognized by their contents among the program's variables.

// Reconsider makes the runtime answer by the type's present methods. Call it
// after [Declared.SetMethods] if the type was in use before.
func (d *Declared) Reconsider() {
	for _, tab := range itabs() {
		if tab != nil && d.is(tab.typ) && !slices.ContainsFunc(d.answers, func(a answer) bool { return a.tab == tab }) {
			d.answers = append(d.answers, answer{tab, tab.iface})
		}
	}
	for _, a := range d.answers {
		a.correct()
	}
	for key := range cacheKeys {
		if d.is((*header)(*key)) {
			atomic.StorePointer(key, unsafe.Pointer(nobody))
		}
	}
}

func (d *Declared) is(t *header) bool { return t == d.value || t == d.pointer }

// An answer is one of the runtime's itabs, with the interface that it was made for.
type answer struct {
	tab   *itab
	iface *header
}

// nobody is a type that no code asks about. As the key of an itab or of a cache's entry, it hides
// that from the runtime's searches. Values that have a hidden itab go on working.
var nobody = headerOf(reflect.TypeFor[interface{ nobodyAsks() }]())

func (a answer) correct() {
	switch iface, yes := a.iface.reflected(), a.tab.methods[0] != 0; {
	case a.tab.typ.reflected().Implements(iface):
		if a.tab.iface = a.iface; !yes {
			fresh := unsafe.Slice(&freshItab(a.iface, a.tab.typ).methods[0], iface.NumMethod())
			copy(unsafe.Slice(&a.tab.methods[0], len(fresh))[1:], fresh[1:])
			atomic.StoreUintptr(&a.tab.methods[0], fresh[0]) // last, since it says that the others are there
		}
	case yes:
		a.tab.iface = nobody
	}
}

// freshItab asks the runtime about a copy of t, of which it remembers nothing.
func freshItab(iface, t *header) *itab {
	u := t.uncommon()
	twin := newDescriptor("", "", reflect.TypeFor[int](), int(u.count))
	twin.setMethods(t.methods(int(u.count)), u.exported)
	return getitab(iface, twin, false)
}

// pointerVariables yields the program's initialized variables that point to an allocation or to one another.
func pointerVariables(yield func(variable unsafe.Pointer) bool) {
	isPointer := unsafe.Slice(module.dataPointers, (module.dataWords+7)/8)
	// The last two words are left out, since callers read the two that follow each variable.
	words := uintptr(module.dataWords) - 2
	for i := range words {
		if isPointer[i/8]>>(i%8)&1 == 0 {
			continue
		}
		variable := unsafe.Add(module.data, i*word)
		p := atomic.LoadPointer((*unsafe.Pointer)(variable))
		start, _, _ := findObject(uintptr(p), 0, 0)
		readable := p != nil && start == uintptr(p) || uintptr(p)-uintptr(module.data) < words*word
		if readable && !yield(variable) {
			return
		}
	}
}

// itabVariable is where the runtime keeps its table, which it doubles when three quarters are full.
var itabVariable = sync.OnceValue(func() *unsafe.Pointer {
	const firstSize = 512
	known := getitab(headerOf(reflect.TypeFor[error]()), headerOf(reflect.TypeFor[*reflect.ValueError]()), false)
	for variable := range pointerVariables {
		t := *(**itabTable)(variable)
		if t.size >= firstSize && bits.OnesCount(uint(t.size)) == 1 && t.size/8 < t.count && t.count <= t.size/4*3 && slices.Contains(t.all(), known) {
			return (*unsafe.Pointer)(variable)
		}
	}
	panic("the runtime's table of itabs was not found")
})

func itabs() []*itab { return (*itabTable)(atomic.LoadPointer(itabVariable())).all() }

func (t *itabTable) all() []*itab { return unsafe.Slice(&t.entries[0], t.size) }

// cacheKeys yields the places of the types in the caches of assertions and type switches.
func cacheKeys(yield func(key *unsafe.Pointer) bool) {
	for variable := range pointerVariables {
		var stride uintptr
		switch s := (*typeSwitch)(variable); {
		case isInterface((*assertion)(variable).iface):
			stride = assertionEntryWords * word
		case 0 < s.cases && s.cases < 1<<8 && isInterface(s.firstCase):
			stride = switchEntryWords * word
		default:
			continue
		}
		cache := *(**siteCache)(variable)
		for i := uintptr(0); i <= cache.mask && cache.mask&(cache.mask+1) == 0; i++ {
			if !yield((*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(&cache.firstKey), i*stride))) {
				return
			}
		}
	}
}

// isInterface reports whether address is that of a descriptor of an interface type, as the compiler makes them.
func isInterface(address uintptr) bool {
	offset := address - uintptr(module.types)
	return offset < module.typesEnd-uintptr(module.types) && reflect.Kind((*header)(unsafe.Add(module.types, offset)).kind) == reflect.Interface
}
