package vm

import (
	"fmt"
	"io"
	"reflect"
	"syscall"
	"unicode/utf8"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/reach"
)

// Programs call what is here with arguments of any type that has the same shape.
// Where an operation must panic it is done on a stand-in, so that the runtime
// makes the very error that compiled code would get.

func at(t reflect.Type, p unsafe.Pointer) reflect.Value { return reflect.NewAt(t, p).Elem() }

// A Header is a slice of any type.
type Header struct {
	Data     unsafe.Pointer
	Len, Cap int
}

func (h Header) standIn() []struct{} { return make([]struct{}, h.Len, h.Cap) }

// FailIndex panics because index is not within length.
func FailIndex(index, length int) { _ = make([]struct{}, length)[index] }

// FailUnsignedIndex is FailIndex for an index that was converted from an unsigned type.
func FailUnsignedIndex(index uint, length int) { _ = make([]struct{}, length)[index] }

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

// Slice holds the operations on slices whose elements have one shape.
type Slice struct{ typ reflect.Type }

// SliceOf returns the operations on slices of elem.
func SliceOf(elem reflect.Type) Slice { return Slice{reflect.SliceOf(elem)} }

func (s Slice) value(h *Header) reflect.Value { return at(s.typ, unsafe.Pointer(h)) }

// Make is make([]T, length, capacity).
func (s Slice) Make(length, capacity int) Header {
	const addressable = 1 << 48
	if size := int(s.typ.Elem().Size()); size > 0 && capacity > addressable/size {
		if capacity = -1; length > addressable/size {
			length = -1
		}
	}
	_ = Header{Len: length, Cap: capacity}.standIn()
	if size := capacity * int(s.typ.Elem().Size()); !Fits(size) {
		panic(runtimeError(fmt.Sprintf("out of memory: cannot allocate %d bytes", size)))
	}
	return Header{reflect.MakeSlice(s.typ, length, capacity).UnsafePointer(), length, capacity}
}

// Fits reports whether the system would grant that many bytes. The runtime ends the process when it is refused.
func Fits(size int) bool {
	const modest = 1 << 30
	if size < modest {
		return true
	}
	probe, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return err == nil && syscall.Munmap(probe) == nil
}

// At is unsafe.Slice(p, length).
func (s Slice) At(p unsafe.Pointer, length int) Header {
	return Header{reflect.SliceAt(s.typ.Elem(), p, length).UnsafePointer(), length, length}
}

// Element is &h[i], for an i that is in range.
func (s Slice) Element(h Header, i int) unsafe.Pointer {
	return Advance(h.Data, i, int(s.typ.Elem().Size()))
}

// Advance returns the address n steps of size bytes after p.
func Advance(p unsafe.Pointer, n, size int) unsafe.Pointer { return unsafe.Add(p, n*size) }

// Cut is h[low:high].
func (s Slice) Cut(h Header, low, high int) Header { return s.cut(h, low, h.standIn()[low:high]) }

// Cut3 is h[low:high:limit].
func (s Slice) Cut3(h Header, low, high, limit int) Header {
	return s.cut(h, low, h.standIn()[low:high:limit])
}

func (s Slice) cut(h Header, low int, result []struct{}) Header {
	if cap(result) == 0 {
		low = 0 // never point past the end
	}
	return Header{s.Element(h, low), len(result), cap(result)}
}

// Append is append(h, more...).
func (s Slice) Append(h, more Header) Header {
	s.value(&h).Grow(more.Len)
	s.Copy(s.Cut(h, h.Len, h.Len+more.Len), more)
	h.Len += more.Len
	return h
}

// Copy is the built-in copy.
func (s Slice) Copy(dst, src Header) int { return reflect.Copy(s.value(&dst), s.value(&src)) }

// Clear is the built-in clear.
func (s Slice) Clear(h Header) { s.value(&h).Clear() }

// ArrayPointer is (*[length]T)(h).
func ArrayPointer(h Header, length int) unsafe.Pointer {
	if h.Len < length {
		panic(runtimeError(fmt.Sprintf("cannot convert slice with length %d to array or pointer to array with length %d", h.Len, length)))
	}
	return h.Data
}

type runtimeError string

func (e runtimeError) Error() string { return "runtime error: " + string(e) }
func (runtimeError) RuntimeError()   {}

// Whole is p[:] for a pointer to an array of that length.
func Whole(p unsafe.Pointer, length int) Header { return Header{p, length, length} }

// FailArrayCut panics because the last bound of a slice expression, after that many colons, is beyond an array.
func FailArrayCut(colons, bound, length int) {
	panic(runtimeError(fmt.Sprintf("slice bounds out of range [%s%d] with length %d", "::"[:colons], bound, length)))
}

// CutString is s[low:high].
func CutString(s string, low, high int) string { return s[low:high] }

// NextRune returns the rune at s[i] and the index of the one after it.
func NextRune(s string, i int) (rune, int) {
	r, size := utf8.DecodeRuneInString(s[i:])
	return r, i + size
}

// Map holds the operations on maps of one true type. Keys and elements are passed by address.
type Map struct{ Type reflect.Type }

func (m Map) value(p unsafe.Pointer) reflect.Value { return rtype.Retype(reflect.ValueOf(p), m.Type) }

// Make is make(map[K]V, size).
func (m Map) Make(size int) unsafe.Pointer {
	return reflect.MakeMapWithSize(m.Type, size).UnsafePointer()
}

// Get is *elem, ok = p[*key], but leaves *elem alone if the key is missing.
func (m Map) Get(p, key, elem unsafe.Pointer) (ok bool) {
	v := m.value(p).MapIndex(at(m.Type.Key(), key))
	if v.IsValid() {
		at(m.Type.Elem(), elem).Set(v)
	}
	return v.IsValid()
}

// Set is p[*key] = *elem.
func (m Map) Set(p, key, elem unsafe.Pointer) {
	reach.BeginMapWrite()
	defer reach.EndMapWrite()
	m.value(p).SetMapIndex(at(m.Type.Key(), key), at(m.Type.Elem(), elem))
}

// Delete is delete(p, *key).
func (m Map) Delete(p, key unsafe.Pointer) {
	reach.BeginMapWrite()
	defer reach.EndMapWrite()
	m.value(p).SetMapIndex(at(m.Type.Key(), key), reflect.Value{})
}

// Clear is the built-in clear.
func (m Map) Clear(p unsafe.Pointer) {
	reach.BeginMapWrite()
	defer reach.EndMapWrite()
	m.value(p).Clear()
}

// Range starts a loop over a map.
func (m Map) Range(p unsafe.Pointer) *reflect.MapIter { return m.value(p).MapRange() }

// Next advances a loop over a map, and reports false at its end.
func (m Map) Next(it *reflect.MapIter, key, elem unsafe.Pointer) bool {
	if !it.Next() {
		return false
	}
	at(m.Type.Key(), key).SetIterKey(it)
	at(m.Type.Elem(), elem).SetIterValue(it)
	return true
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
