package ir

import (
	"reflect"
	"slices"
)

// A Route says how a Place's root leads to memory.
type Route int

// The routes.
const (
	InRegister Route = iota // the root's own register
	Pointer                 // what the root points to
	Global                  // two indirections: the root is a constant address, at which the variable's address is kept
	Elements                // the elements of a slice or string; the path begins with an index
)

// A Place is where a value is kept: a variable, or a field or element of one.
type Place struct {
	Root  *Value
	Route Route
	Start reflect.Type // the shape that the route leads to; of one element for Elements
	Path  []Part
	Nil   SiteIndex // where a nil Pointer is reported
}

// A Part selects a field of a struct, or an element.
type Part struct {
	Field int
	Index *Value // an int; nil for a field
	// Check is where an index that is out of range is reported. Unsigned says that it had such a type.
	Check    SiteIndex
	Unsigned bool
}

// RegisterPlace returns a register as a place.
func RegisterPlace(v *Value) Place { return Place{Root: v, Start: v.Shape} }

// With returns a part of p.
func (p Place) With(part Part) Place {
	p.Path = append(slices.Clip(p.Path), part)
	return p
}

// A Subscript is an index of a place, with what is needed to apply it.
type Subscript struct {
	Part
	Stride uintptr
	Length int // of an array, or -1 for the root's elements
}

// Resolve returns the place's shape, and its address as an offset from where the route leads, plus subscripts.
func (p Place) Resolve() (shape reflect.Type, offset uintptr, subscripts []Subscript) {
	shape = p.Start
	for i, part := range p.Path {
		switch {
		case i == 0 && p.Route == Elements:
			subscripts = append(subscripts, Subscript{part, shape.Size(), -1})
		case part.Index == nil:
			field := shape.Field(part.Field)
			shape, offset = field.Type, offset+field.Offset
		case part.Index.IsConstant() && part.Check == 0:
			shape = shape.Elem()
			offset += uintptr(part.Index.Constant.Int()) * shape.Size()
		default:
			subscripts = append(subscripts, Subscript{part, shape.Elem().Size(), shape.Len()})
			shape = shape.Elem()
		}
	}
	return shape, offset, subscripts
}

// operands returns the values that the place reads, and then more.
func (p Place) operands(more ...*Value) []*Value {
	more = append(more, p.Root)
	for _, part := range p.Path {
		more = append(more, part.Index)
	}
	return more
}
