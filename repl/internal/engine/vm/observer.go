package vm

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/rtype"
)

// An Observer is told of the calls of interpreted methods that have one name.
type Observer struct {
	Method string
	// Active reports whether Enter wants to hear of a call on this goroutine.
	Active func() bool
	// Enter is told that a call begins, and exit that it has ended, with nil after
	// a panic. Either may replace a pointer in its slice with another of the same type.
	Enter func(receiver any, args []any) (exit func(results []any))
}

// observed returns a step that runs first between the calls of the observer.
func (b *body) observed(first closures.Step) closures.Step {
	observer, trueType := b.code.Observer, b.code.TrueType
	return func(f *closures.Frame) closures.Step {
		if !observer.Active() {
			return first
		}
		fr := frameOf(f)
		fr.Site = 0
		args := fr.boxed(b.fn.params, trueType.In)
		exit := observer.Enter(args[0], args[1:])
		fr.takePointers(b.fn.params, args)
		returned := false
		defer func() {
			if !returned {
				exit(nil)
			}
		}()
		first.Run(f)
		returned = true
		results := fr.boxed(b.fn.results, trueType.Out)
		exit(results)
		fr.takePointers(b.fn.results, results)
		return nil
	}
}

func (fr *frame) boxed(operands []abi.Operand, typeOf func(int) reflect.Type) []any {
	boxes := make([]any, len(operands))
	for i, v := range abi.Values(unsafe.Pointer(fr), operands) {
		boxes[i] = rtype.Retype(v, typeOf(i)).Interface()
	}
	return boxes
}

// takePointers sets each operand that is a pointer to what its box now holds.
func (fr *frame) takePointers(operands []abi.Operand, boxes []any) {
	for i, box := range boxes {
		if v := reflect.ValueOf(box); v.Kind() == reflect.Pointer && operands[i].Shape == rtype.PointerShape {
			*(*unsafe.Pointer)(fr.at(operands[i].Offset)) = v.UnsafePointer()
		}
	}
}
