// Package rtype makes the run-time types that package reflect cannot: named
// types, interfaces, structs with embedded fields, and method tables. Compiled
// code cannot tell them from the compiler's.
//
// It also gives every type a [Shape], which is all that the interpreter sees.
//
// This is the only package that knows how the Go runtime lays out types. The
// structs in abi.go mirror internal/abi, go126.go and go127.go have what differs
// between versions, and the tests fail if any of them drifts.
package rtype

import (
	"encoding/binary"
	"go/token"
	"reflect"
	"unsafe"
)

// header is the start of every type descriptor.
type header struct {
	size, ptrBytes                 uintptr
	hash                           uint32
	flags, align, fieldAlign, kind uint8
	equal                          func(p, q unsafe.Pointer) bool
	gcData                         unsafe.Pointer
	name, pointerTo                int32
}

const (
	flagUncommon = 1 << iota
	flagExtraStar
	flagNamed
	_
	_
	flagDirect // an interface holds the value itself, not a pointer to it
)

// What follows the header, by kind.
type (
	pointerTail struct{ elem *header }
	structTail  struct {
		pkgPath *byte
		fields  []structField
	}
	interfaceTail struct {
		pkgPath *byte
		methods []interfaceMethod
	}
)

var tailWords = map[reflect.Kind]uintptr{
	reflect.Array: 3, reflect.Chan: 2, reflect.Func: 1, reflect.Interface: 4,
	reflect.Map: mapTailWords, reflect.Pointer: 1, reflect.Slice: 1, reflect.Struct: 4,
}

type structField struct {
	name   *byte
	typ    *header
	offset uintptr
}

type interfaceMethod struct{ name, typ int32 }

// uncommon follows the tail of a type that has a name or methods.
type uncommon struct {
	pkgPath         int32
	count, exported uint16
	offset, _       uint32 // from here to the methods
}

type method struct{ name, typ, viaInterface, direct int32 }

// An itab is the first word of an interface value that has methods.
type itab struct {
	iface, typ *header
	hash       uint32
	methods    [1]uintptr // the first is zero if typ does not implement iface
}

// An itabTable is a hash table of all the itabs.
type itabTable struct {
	size, count uintptr
	entries     [1]*itab
}

// The variables that the compiler makes for assertions and switches to interface types.
type (
	assertion struct {
		_     *siteCache
		iface uintptr
	}
	typeSwitch struct {
		_                *siteCache
		cases, firstCase uintptr
	}
)

// A siteCache is a hash table of mask+1 entries, each of which starts with a type.
type siteCache struct{ mask, firstKey uintptr }

const assertionEntryWords, switchEntryWords = 2, 3

const word = unsafe.Sizeof(uintptr(0))

// FirstMethod is the index, in words, of an itab's first method.
const FirstMethod = int(unsafe.Offsetof(itab{}.methods) / word)

// Words is the layout of an interface value.
type Words struct{ F0, F1 unsafe.Pointer }

func wordsOf(v any) Words { return *(*Words)(unsafe.Pointer(&v)) }

func headerOf(t reflect.Type) *header { return (*header)(wordsOf(t).F1) }

func (h *header) reflected() reflect.Type {
	return reflect.TypeOf(*(*any)(unsafe.Pointer(&Words{F0: unsafe.Pointer(h)})))
}

func (h *header) tail() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(h), unsafe.Sizeof(*h)) }

func (h *header) tailSize() uintptr { return tailWords[reflect.Kind(h.kind)] * word }

func (h *header) uncommon() *uncommon { return (*uncommon)(unsafe.Add(h.tail(), h.tailSize())) }

// The runtime keeps these linkable for packages such as this one.

// offsetOf registers p, for ever, and returns the number that descriptors know it by.
//
//go:linkname offsetOf reflect.addReflectOff
func offsetOf(p unsafe.Pointer) int32

//go:linkname typesByString reflect.typesByString
func typesByString(s string) []*header

//go:linkname getitab runtime.getitab
func getitab(iface, typ *header, canFail bool) *itab

// findObject returns the start of the allocation that p points into, or 0.
//
//go:linkname findObject runtime.findObject
func findObject(p, _, _ uintptr) (base uintptr, _ unsafe.Pointer, _ uintptr)

//go:linkname module runtime.lastmoduledatap
var module *moduleData

// encodeName returns a name as descriptors hold it. The package path of an
// unexported name may be empty where the descriptor has one of its own.
func encodeName(name, tag, pkgPath string, embedded bool) *byte {
	const exported, hasTag, hasPath, isEmbedded = 1, 2, 4, 8
	b := append(binary.AppendUvarint([]byte{0}, uint64(len(name))), name...)
	if tag != "" {
		b[0] |= hasTag
		b = append(binary.AppendUvarint(b, uint64(len(tag))), tag...)
	}
	if token.IsExported(name) {
		b[0] |= exported
	} else if pkgPath != "" {
		b[0] |= hasPath
		b = binary.NativeEndian.AppendUint32(b, uint32(nameOffset(pkgPath, "")))
	}
	if embedded {
		b[0] |= isEmbedded
	}
	return &b[0]
}

func nameOffset(name, pkgPath string) int32 {
	return offsetOf(unsafe.Pointer(encodeName(name, "", pkgPath, false)))
}

func typeOffset(t reflect.Type) int32 { return offsetOf(unsafe.Pointer(headerOf(t))) }

// Compiled returns the program's pointer, slice, array, map and channel types. Through them
// every type can be reached whose values have been put in an interface, even an unexported one.
func Compiled() (types []reflect.Type) {
	for _, h := range listedTypes() {
		types = append(types, h.reflected())
	}
	return types
}

// Linked returns the named type of that package that is compiled into this
// program and prints as name, or nil.
func Linked(pkgPath, name string) reflect.Type {
	for _, pointer := range typesByString("*" + name) {
		if t := pointer.reflected().Elem(); t.PkgPath() == pkgPath {
			return t
		}
	}
	return nil
}
