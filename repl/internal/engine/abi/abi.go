// Package abi calls compiled functions of any signature with no reflection and no allocation.
//
// Go passes arguments and results in registers, taking integers and pointers
// from one sequence and floating-point numbers from another
// (cmd/compile/abi-internal.md in Go's source). So one func type that uses every
// register can stand for any signature that needs no stack.
package abi

import (
	"reflect"
	"slices"
	"unsafe"
)

// How many registers are used. amd64 and arm64 both have at least these.
const (
	Ints   = 9
	floats = 8
)

const word = unsafe.Sizeof(uintptr(0))

// Registers holds arguments or results. The collector does not see the pointers among them.
type Registers struct {
	Ints   [Ints]uintptr
	Floats [floats]float64
}

// An Operand is an argument or result in a frame. Its offset is never 0, which callers use for "none".
// Operands are read a word at a time, so the frame must go on for a word past each. A result may
// be written that way too, so it must not share its last word with another value.
type Operand struct {
	Shape  reflect.Type
	Offset uintptr
}

// A piece is the part of an operand that one register holds.
type piece struct {
	offset, size uintptr
	pointer      bool
}

// An Assignment says which registers hold a list of operands.
type Assignment struct {
	ints, floats []piece
	spill        uintptr // the bytes that a callee may use of its caller's stack, to save them
	// Pointers has a bit for each of the integer registers that holds one.
	Pointers uint
}

// Assign returns nil if some operand is passed on the stack.
func Assign(operands []Operand) *Assignment {
	a := new(Assignment)
	for _, o := range operands {
		if !a.add(o.Shape, o.Offset, true) {
			return nil
		}
		a.spill += (o.Shape.Size() + word - 1) &^ (word - 1)
	}
	if len(a.ints) > Ints || len(a.floats) > floats || a.spill > unsafe.Sizeof(Registers{}) {
		return nil
	}
	return a
}

// add gives registers to a value, and reports false if Go passes it on the stack. alone says that
// nothing shares its last word, so that it can be copied as a whole one.
func (a *Assignment) add(shape reflect.Type, offset uintptr, alone bool) bool {
	size := shape.Size()
	if alone {
		size = word
	}
	switch shape.Kind() {
	case reflect.Struct:
		for field := range shape.Fields() {
			if !a.add(field.Type, offset+field.Offset, false) {
				return false
			}
		}
	case reflect.Array:
		return shape.Len() == 0 || shape.Len() == 1 && a.add(shape.Elem(), offset, false)
	case reflect.Float32, reflect.Float64:
		a.floats = append(a.floats, piece{offset: offset, size: size})
	case reflect.Complex64, reflect.Complex128:
		half := shape.Size() / 2
		a.floats = append(a.floats, piece{offset: offset, size: half}, piece{offset: offset + half, size: half})
	case reflect.String, reflect.Slice, reflect.Map, reflect.UnsafePointer:
		a.Pointers |= 1 << len(a.ints)
		for at := uintptr(0); at < shape.Size(); at += word {
			a.ints = append(a.ints, piece{offset + at, word, at == 0})
		}
	default:
		a.ints = append(a.ints, piece{offset: offset, size: size})
	}
	return true
}

func (a *Assignment) wholeWords() bool {
	return !slices.ContainsFunc(slices.Concat(a.ints, a.floats), func(p piece) bool { return p.size < word })
}

// Load copies operands from a frame to registers, whose bits beyond an operand's own do not matter.
//
//go:nocheckptr
func (a *Assignment) Load(r *Registers, frame unsafe.Pointer) {
	for i, p := range a.ints {
		r.Ints[i] = *(*uintptr)(unsafe.Add(frame, p.offset))
	}
	for i, p := range a.floats {
		r.Floats[i] = *(*float64)(unsafe.Add(frame, p.offset))
	}
}

// Store copies operands from registers to a frame. The collector cannot stop the
// goroutine in it, so r may hold the only pointer to what a call has just returned.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (a *Assignment) Store(frame unsafe.Pointer, r *Registers) {
	for i := range a.ints {
		p, from := &a.ints[i], unsafe.Pointer(&r.Ints[i])
		switch to := unsafe.Add(frame, p.offset); {
		case p.pointer:
			*(*unsafe.Pointer)(to) = *(*unsafe.Pointer)(from)
		case p.size == 8:
			*(*uint64)(to) = *(*uint64)(from)
		case p.size == 4:
			*(*uint32)(to) = *(*uint32)(from)
		case p.size == 2:
			*(*uint16)(to) = *(*uint16)(from)
		default:
			*(*uint8)(to) = *(*uint8)(from)
		}
	}
	for i := range a.floats {
		p, from := &a.floats[i], unsafe.Pointer(&r.Floats[i])
		if to := unsafe.Add(frame, p.offset); p.size == 8 {
			*(*uint64)(to) = *(*uint64)(from)
		} else {
			*(*uint32)(to) = *(*uint32)(from)
		}
	}
}
