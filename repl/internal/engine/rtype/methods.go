package rtype

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"sync"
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

// SetMethods replaces the method sets of the type and its pointer type.
func (d *Declared) SetMethods(methods []Method) error {
	if len(methods) > d.room {
		return errors.New("too many methods were added to " + d.Type().String() + ": declare them in the type's own cell")
	}
	var ofValue, ofPointer []method
	var exported [2]uint16
	for _, m := range sorted(methods) {
		onPointer, err1 := codeOffset(m.OnPointer)
		onValue, err2 := codeOffset(m.OnValue)
		if err := cmp.Or(err1, err2); err != nil {
			return err
		}
		entry := method{nameOffset(m.Name, m.PkgPath), typeOffset(m.Type), onPointer, onPointer}
		ofPointer = append(ofPointer, entry)
		if m.OnValue != nil {
			if entry.direct = onValue; d.value.flags&flagDirect != 0 {
				entry.viaInterface = onValue
			}
			ofValue = append(ofValue, entry)
		}
		if m.PkgPath == "" {
			exported = [2]uint16{uint16(len(ofValue)), uint16(len(ofPointer))}
		}
	}
	d.value.setMethods(ofValue, exported[0])
	d.pointer.setMethods(ofPointer, exported[1])
	d.fillReserved()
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
	targets [stubCount + 1]unsafe.Pointer // from 1

	stubsMu sync.Mutex
	stubOf  = map[unsafe.Pointer]int32{}
)

// stub returns the address of stub i, counted from 1.
func stub(i int) unsafe.Pointer

// codeOffset returns the entry for a method table that calls the func value fn.
func codeOffset(fn unsafe.Pointer) (int32, error) {
	stubsMu.Lock()
	defer stubsMu.Unlock()
	if _, ok := stubOf[fn]; !ok && fn != nil {
		i := len(stubOf) + 1
		if i > stubCount {
			return 0, errors.New("this session has declared too many methods: restart it")
		}
		targets[i], stubOf[fn] = fn, offsetOf(stub(i))
	}
	return stubOf[fn], nil
}
