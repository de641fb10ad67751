package rtype

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"
)

// A Method is one method of a type.
type Method struct {
	Name    string
	PkgPath string       // empty if the name is exported
	Type    reflect.Type // without the receiver
	// Func values whose first parameter is the receiver. OnValue is nil for a
	// method of the pointer type only.
	OnValue, OnPointer unsafe.Pointer
}

// sorted returns methods in the order of the runtime's tables.
func sorted(methods []Method) []Method {
	return slices.SortedFunc(slices.Values(methods), func(a, b Method) int {
		unexported := func(m Method) int { return min(len(m.PkgPath), 1) }
		return cmp.Or(unexported(a)-unexported(b), cmp.Compare(a.Name, b.Name), cmp.Compare(a.PkgPath, b.PkgPath))
	})
}

// SetMethods replaces the method sets of the type and its pointer type. An
// interface value that was made earlier calls the new method of the same name and type.
func (d *Declared) SetMethods(methods []Method) error {
	if len(methods) > d.room {
		return errors.New("too many methods were added to " + d.Type().String() + ": declare them in the type's own cell")
	}
	var ofValue, ofPointer []method
	var exported [2]uint16
	full := false
	point := func(m Method, r receiver, fn unsafe.Pointer) int32 {
		offset, ok := d.pointStub(stubKey{m.Name, m.PkgPath, m.Type, r}, fn)
		full = full || !ok
		return offset
	}
	for _, m := range sorted(methods) {
		onPointer := point(m, pointerReceiver, m.OnPointer)
		entry := method{nameOffset(m.Name, m.PkgPath), typeOffset(m.Type), onPointer, onPointer}
		ofPointer = append(ofPointer, entry)
		if m.OnValue != nil {
			entry.direct = point(m, valueReceiver, m.OnValue)
			if entry.viaInterface = entry.direct; d.value.flags&flagDirect == 0 {
				entry.viaInterface = point(m, boxedReceiver, m.OnPointer)
			}
			ofValue = append(ofValue, entry)
		}
		if m.PkgPath == "" {
			exported = [2]uint16{uint16(len(ofValue)), uint16(len(ofPointer))}
		}
	}
	if full {
		return errors.New("this session has declared too many methods: restart it")
	}
	d.value.setMethods(ofValue, exported[0])
	d.pointer.setMethods(ofPointer, exported[1])
	return nil
}

func (h *header) setMethods(methods []method, exported uint16) {
	u := h.uncommon()
	copy(h.methods(len(methods)), methods)
	u.count, u.exported = uint16(len(methods)), exported
}

func (h *header) methods(n int) []method {
	return unsafe.Slice((*method)(unsafe.Add(unsafe.Pointer(h.uncommon()), h.uncommon().offset)), n)
}

// A method table holds code addresses, but an interpreted method is a closure.
// Stub i, in assembly, jumps to the closure in targets[i].
const stubCount = 1 << 15

var (
	targets   [stubCount + 1]unsafe.Pointer // from 1
	stubsUsed atomic.Int64
)

// stub returns the address of stub i, counted from 1.
func stub(i int) unsafe.Pointer

var firstStub, stubSize = uintptr(stub(1)), uintptr(stub(2)) - uintptr(stub(1))

// Unstub returns the func value that fn leads to, if fn is a method of a [Declared] type. Otherwise it returns fn.
func Unstub(fn unsafe.Pointer) unsafe.Pointer {
	if offset := *(*uintptr)(fn) - firstStub; offset < stubCount*stubSize {
		return targets[uint32(offset)/uint32(stubSize)+1]
	}
	return fn
}

// A receiver is the way in which a method is given its first argument.
type receiver int

const (
	pointerReceiver receiver = iota
	valueReceiver
	boxedReceiver // a pointer to an interface's own copy, which no method may change
)

// A stubKey names one of a type's stubs, which it keeps for ever because itabs have its address.
type stubKey struct {
	name, pkgPath string
	typ           reflect.Type
	receiver      receiver
}

// pointStub makes a stub call the func value fn, and returns its entry for a
// method table. It reports false if there is no stub left.
func (d *Declared) pointStub(key stubKey, fn unsafe.Pointer) (int32, bool) {
	i, ok := d.stubs[key]
	if !ok {
		if i = int(stubsUsed.Add(1)); i > stubCount {
			return 0, false
		}
		d.stubs[key] = i
	}
	atomic.StorePointer(&targets[i], fn)
	return offsetOf(stub(i)), true
}
