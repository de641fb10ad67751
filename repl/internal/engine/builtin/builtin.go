// Package builtin holds Go's operations on slices, strings and maps of any type, for lowered code to call.
//
// Arguments may be of any type that has the same shape. Where an operation must
// panic it is done on a stand-in, so that the runtime makes the very error that
// compiled code would get.
package builtin

import (
	"fmt"
	"io"
	"reflect"
	"unicode/utf8"

	"kiln/repl/internal/engine/rtype"
)

// FailIndex panics because index is not within length.
func FailIndex(index, length int) { _ = make([]struct{}, length)[index] }

// FailUnsignedIndex is FailIndex for an index that was converted from an unsigned type.
func FailUnsignedIndex(index uint, length int) { _ = make([]struct{}, length)[index] }

// FailNil panics because a nil pointer was followed.
func FailNil() { _ = *nowhere }

var nowhere *struct{}

// FailShift panics because count is negative.
func FailShift(count int) { _ = 1 << count }

// The states of a loop over a function. A positive one says that its body has left it.
const (
	LoopReady   = 0
	LoopOver    = -1
	LoopRunning = -2 // or its body has panicked
)

// FailRange panics because an iterator called the body of a loop that was in that state.
func FailRange(state int) {
	after := "function for loop body returned false"
	switch state {
	case LoopOver:
		after = "whole loop exit"
	case LoopRunning:
		after = "loop body panic"
	}
	panic(runtimeError("range function continued iteration after " + after))
}

// FailSwallowedPanic panics because an iterator recovered from a panic of its loop's body.
func FailSwallowedPanic() {
	panic(runtimeError("range function recovered a loop body panic and did not resume panicking"))
}

type runtimeError string

func (e runtimeError) Error() string { return "runtime error: " + string(e) }
func (runtimeError) RuntimeError()   {}

// CutString is s[low:high].
func CutString(s string, low, high int) string { return s[low:high] }

// NextRune returns the rune at s[i] and the index of the one after it.
func NextRune(s string, i int) (rune, int) {
	r, size := utf8.DecodeRuneInString(s[i:])
	return r, i + size
}

// Print is the built-in print, or println if line is set.
func Print(w io.Writer, line bool, args []any) {
	var text []byte
	for i, arg := range args {
		if line && i > 0 {
			text = append(text, ' ')
		}
		switch v := reflect.ValueOf(arg); v.Kind() {
		case reflect.Invalid:
			text = append(text, "(0x0,0x0)"...)
		case reflect.Slice:
			text = fmt.Appendf(text, "[%d/%d]%#x", v.Len(), v.Cap(), v.Pointer())
		case reflect.Pointer, reflect.Chan, reflect.Func, reflect.Map, reflect.UnsafePointer:
			text = fmt.Appendf(text, "%#x", v.Pointer())
		default:
			text = fmt.Append(text, rtype.Retype(v, rtype.Shape(v.Type()))) // without its methods
		}
	}
	if line {
		text = append(text, '\n')
	}
	_, _ = w.Write(text)
}
