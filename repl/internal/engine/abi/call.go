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
	case len(in.ints) <= 5 && len(in.floats) <= 1 && in.spill <= 6*word && len(out.ints) <= 3 && len(out.floats) <= 1 && out.wholeWords():
		return smallCallers[out.Pointers](in, out)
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

type everyRegister func(_, _, _, _, _, _, _, _, _ uintptr, _, _, _, _, _, _, _, _ float64) (_, _, _, _, _, _, _, _, _ uintptr, _, _, _, _, _, _, _, _ float64)

type (
	scalar  = uintptr
	pointer = unsafe.Pointer
)

// smallCallers is indexed by which results are pointers.
var smallCallers = [...]func(in, out *Assignment) Caller{
	smallCaller[scalar, scalar, scalar], smallCaller[pointer, scalar, scalar], smallCaller[scalar, pointer, scalar], smallCaller[pointer, pointer, scalar],
	smallCaller[scalar, scalar, pointer], smallCaller[pointer, scalar, pointer], smallCaller[scalar, pointer, pointer], smallCaller[pointer, pointer, pointer],
}

// smallCaller serves the calls with at most five integer arguments, three integer results and one float of
// each, which is most of them. It makes a third of the loads and stores that the general caller does.
func smallCaller[X, Y, Z scalar | pointer](in, out *Assignment) Caller {
	// An offset of 0 marks a register that is not used. As an argument it harmlessly gets the frame's first word, and as a result it is dropped.
	var from [6]uintptr
	var to [4]uintptr
	for i, p := range in.ints {
		from[i] = p.offset
	}
	for i, p := range out.ints {
		to[i] = p.offset
	}
	for _, p := range in.floats {
		from[5] = p.offset
	}
	for _, p := range out.floats {
		to[3] = p.offset
	}
	a, b, c, d, e, f, toX, toY, toZ, toFloat := from[0], from[1], from[2], from[3], from[4], from[5], to[0], to[1], to[2], to[3]
	return func(fn, frame unsafe.Pointer) {
		x, y, z, float := (*(*func(_, _, _, _, _ uintptr, _ float64) (X, Y, Z, float64))(unsafe.Pointer(&fn)))(
			*(*uintptr)(unsafe.Add(frame, a)), *(*uintptr)(unsafe.Add(frame, b)), *(*uintptr)(unsafe.Add(frame, c)),
			*(*uintptr)(unsafe.Add(frame, d)), *(*uintptr)(unsafe.Add(frame, e)), *(*float64)(unsafe.Add(frame, f)))
		if toX != 0 {
			*(*X)(unsafe.Add(frame, toX)) = x
		}
		if toY != 0 {
			*(*Y)(unsafe.Add(frame, toY)) = y
		}
		if toZ != 0 {
			*(*Z)(unsafe.Add(frame, toZ)) = z
		}
		if toFloat != 0 {
			*(*float64)(unsafe.Add(frame, toFloat)) = float
		}
	}
}

func reflectingCaller(args, results []Operand) Caller {
	shape := reflect.FuncOf(Shapes(args), Shapes(results), false)
	return func(fn, frame unsafe.Pointer) {
		SetValues(frame, results, rtype.FuncValue(fn, shape).Call(Values(frame, args)))
	}
}

// Shapes returns the shapes of operands.
func Shapes(operands []Operand) (list []reflect.Type) {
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
