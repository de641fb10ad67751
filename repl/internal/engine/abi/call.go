package abi

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
)

// A Caller calls the func value fn with arguments from a frame, and puts the results there.
type Caller func(fn, frame unsafe.Pointer)

// NewCaller returns the caller of functions with those operands. It uses reflection
// only if one of them is passed on the stack, as arrays and large structs are.
func NewCaller(args, results []Operand) Caller {
	in, out := Assign(args), Assign(results)
	switch {
	case in == nil || out == nil:
		return reflectingCaller(args, results)
	case len(in.floats)+len(out.floats) == 0 && len(out.ints) <= 3 && len(in.ints) <= 5 && in.spill <= 5*word:
		return smallCaller(in, out)
	}
	return func(fn, frame unsafe.Pointer) {
		var r Registers
		in.Load(&r, frame)
		i, f := &r.Ints, &r.Floats
		i[0], i[1], i[2], i[3], i[4], i[5], i[6], i[7], i[8], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7] =
			(*(*everyRegister)(unsafe.Pointer(&fn)))(i[0], i[1], i[2], i[3], i[4], i[5], i[6], i[7], i[8], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7])
		out.Store(frame, &r)
	}
}

type (
	everyRegister func(_, _, _, _, _, _, _, _, _ uintptr, _, _, _, _, _, _, _, _ float64) (_, _, _, _, _, _, _, _, _ uintptr, _, _, _, _, _, _, _, _ float64)
	fewRegisters  func(_, _, _, _, _ uintptr) (_, _, _ uintptr)
)

// smallCaller serves most calls, with half the loads and stores.
//
//go:noinline
func smallCaller(in, out *Assignment) Caller {
	var at [5]uintptr // a register that is not used gets the frame's first word
	for i, p := range in.ints {
		at[i] = p.offset
	}
	a, b, c, d, e := at[0], at[1], at[2], at[3], at[4]
	return func(fn, frame unsafe.Pointer) {
		x, y, z := (*(*fewRegisters)(unsafe.Pointer(&fn)))(
			*(*uintptr)(unsafe.Add(frame, a)), *(*uintptr)(unsafe.Add(frame, b)), *(*uintptr)(unsafe.Add(frame, c)),
			*(*uintptr)(unsafe.Add(frame, d)), *(*uintptr)(unsafe.Add(frame, e)))
		var r Registers
		r.Ints[0], r.Ints[1], r.Ints[2] = x, y, z
		out.Store(frame, &r)
	}
}

func reflectingCaller(args, results []Operand) Caller {
	shape := reflect.FuncOf(shapes(args), shapes(results), false)
	return func(fn, frame unsafe.Pointer) {
		SetValues(frame, results, rtype.FuncValue(fn, shape).Call(Values(frame, args)))
	}
}

func shapes(operands []Operand) (list []reflect.Type) {
	for _, o := range operands {
		list = append(list, o.Shape)
	}
	return list
}

// Values returns operands as variables, in the frame itself.
func Values(frame unsafe.Pointer, operands []Operand) []reflect.Value {
	values := make([]reflect.Value, len(operands))
	for i, o := range operands {
		values[i] = reflect.NewAt(o.Shape, unsafe.Add(frame, o.Offset)).Elem()
	}
	return values
}

// SetValues copies values to operands.
func SetValues(frame unsafe.Pointer, operands []Operand, values []reflect.Value) {
	for i, variable := range Values(frame, operands) {
		variable.Set(values[i])
	}
}
