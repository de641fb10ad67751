package closures

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

const word = unsafe.Sizeof(uintptr(0))

func words(shape reflect.Type) uintptr { return (shape.Size() + word - 1) / word }

// Sequence returns where values lie one after another from start, each in whole words, and where they end.
func Sequence(start uintptr, shapes []reflect.Type) (operands []abi.Operand, end uintptr) {
	for _, shape := range shapes {
		operands, start = append(operands, abi.Operand{Shape: shape, Offset: start}), start+words(shape)*word
	}
	return operands, start
}

// A Layout says where a function's values lie in its frames. A frame is a struct
// of their shapes, so the collector knows just which of its words are pointers.
type Layout struct {
	size    uintptr
	fields  []reflect.Type
	scalars uintptr // how many words with no pointers follow the fields
	offsets map[*ir.Value]uintptr

	constants []constant
	registers Eraser
	typ       rtype.Layout
}

type constant struct {
	offset uintptr
	layout rtype.Layout
	value  unsafe.Pointer
}

// NewLayout starts the layout of frames that begin with a header, which begins with a [Frame].
func NewLayout(header reflect.Type) *Layout {
	return &Layout{size: header.Size(), fields: []reflect.Type{header}, offsets: map[*ir.Value]uintptr{}}
}

// Add lays out values of those shapes next, as [Sequence] does. The first of them are the
// given registers, which may be fewer: a function that defers calls has none for its results.
func (l *Layout) Add(shapes []reflect.Type, registers []*ir.Value) []abi.Operand {
	operands, _ := Sequence(l.size, shapes)
	for i, o := range operands {
		if l.grow(o.Shape); i < len(registers) {
			l.offsets[registers[i]] = o.Offset
		}
		l.registers.add(o)
	}
	return operands
}

// AddRest lays out the registers that have no place yet. Those with pointers come first, so that they can be cleared as one span.
func (l *Layout) AddRest(registers []*ir.Value) {
	for _, pointers := range []bool{true, false} {
		for _, v := range registers {
			if _, placed := l.offsets[v]; !placed && rtype.HasPointers(v.Shape) == pointers {
				l.Add([]reflect.Type{v.Shape}, []*ir.Value{v})
			}
		}
	}
}

func (l *Layout) grow(shape reflect.Type) {
	if l.size += words(shape) * word; rtype.HasPointers(shape) {
		l.endScalars()
		l.fields = append(l.fields, shape)
	} else {
		l.scalars += words(shape)
	}
}

func (l *Layout) endScalars() {
	if l.scalars > 0 {
		l.fields, l.scalars = append(l.fields, reflect.ArrayOf(int(l.scalars), reflect.TypeFor[uintptr]())), 0
	}
}

// Offset returns where a value lies. A constant is added when it is first asked for.
func (l *Layout) Offset(v *ir.Value) uintptr {
	if v.Whole != nil && v.Path == nil {
		return l.Offset(v.Whole) + unsafe.Offsetof(rtype.Slice{}.Len)
	} else if v.Whole != nil {
		_, offset, _ := ir.Place{Start: v.Whole.Shape, Path: v.Path}.Resolve()
		return l.Offset(v.Whole) + offset
	}
	offset, ok := l.offsets[v]
	if !ok {
		offset, l.offsets[v] = l.size, l.size
		if l.grow(v.Shape); !v.Zero {
			value := reflect.New(v.Shape)
			value.Elem().Set(v.Constant)
			l.constants = append(l.constants, constant{offset, rtype.LayoutOf(v.Shape), value.UnsafePointer()})
		}
	}
	return offset
}

// Operands returns where values lie.
func (l *Layout) Operands(values []*ir.Value) (operands []abi.Operand) {
	for _, v := range values {
		operands = append(operands, abi.Operand{Shape: v.Shape, Offset: l.Offset(v)})
	}
	return operands
}

// Seal ends the layout, and returns the size of a frame.
func (l *Layout) Seal() uintptr {
	l.scalars++ // the word that package abi may read past the last value
	l.endScalars()
	l.typ, l.fields = rtype.LayoutOf(rtype.StructShape(l.fields...)), nil
	return l.typ.Size()
}

// New returns a frame with its constants in place.
func (l *Layout) New() unsafe.Pointer {
	frame := l.typ.New()
	for _, c := range l.constants {
		c.layout.Copy(unsafe.Add(frame, c.offset), c.value)
	}
	return frame
}

// Eraser returns the eraser that clears every pointer in a frame's registers.
func (l *Layout) Eraser() Eraser { return l.registers }
