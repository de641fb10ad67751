package builtin

import (
	"fmt"
	"math/bits"
	"reflect"
	"syscall"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
)

// Slice holds the operations on slices whose elements have one shape.
type Slice struct {
	shape reflect.Type
	elem  rtype.Layout
}

// SliceOf returns the operations on slices of elem.
func SliceOf(elem reflect.Type) *Slice { return &Slice{elem, rtype.LayoutOf(elem)} }

// Make is make([]T, length, capacity).
func (s *Slice) Make(length, capacity int) rtype.Slice {
	if length <= capacity {
		RequireMemory(capacity, s.elem.Size())
	}
	return s.elem.Make(length, capacity)
}

// RequireMemory panics if the system would refuse room for count values of a size. It leaves a
// count that is negative or beyond the address space to the runtime, which survives those.
func RequireMemory(count int, size uintptr) {
	const addressable = 1 << 48
	if overflow, bytes := bits.Mul64(uint64(count), uint64(size)); overflow == 0 && bytes <= addressable && !Fits(int(bytes)) {
		panic(runtimeError(fmt.Sprintf("out of memory: cannot allocate %d bytes", bytes)))
	}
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
func (s *Slice) At(p unsafe.Pointer, length int) rtype.Slice {
	return Whole(reflect.SliceAt(s.shape, p, length).UnsafePointer(), length)
}

func standIn(h rtype.Slice) []struct{} {
	return unsafe.Slice(new(struct{}), h.Cap)[:h.Len]
}

// Cut is h[low:high].
func (s *Slice) Cut(h rtype.Slice, low, high int) rtype.Slice {
	return s.cut(h, low, standIn(h)[low:high])
}

// Cut3 is h[low:high:limit].
func (s *Slice) Cut3(h rtype.Slice, low, high, limit int) rtype.Slice {
	return s.cut(h, low, standIn(h)[low:high:limit])
}

func (s *Slice) cut(h rtype.Slice, low int, result []struct{}) rtype.Slice {
	if cap(result) == 0 {
		low = 0 // never point past the end
	}
	return rtype.Slice{Data: unsafe.Add(h.Data, uintptr(low)*s.elem.Size()), Len: len(result), Cap: cap(result)}
}

// extend returns h with that many more elements, which the caller must set.
func (s *Slice) extend(h rtype.Slice, more int) rtype.Slice {
	if uint(h.Len+more) > uint(h.Cap) {
		return s.elem.Grow(h, more)
	}
	h.Len += more
	return h
}

// Append is append(h, more...).
func (s *Slice) Append(h, more rtype.Slice) rtype.Slice {
	longer := s.extend(h, more.Len)
	s.elem.CopySlice(s.Cut(longer, h.Len, longer.Len), more)
	return longer
}

// AppendOne is append(h, *elem).
func (s *Slice) AppendOne(h rtype.Slice, elem unsafe.Pointer) rtype.Slice {
	longer := s.extend(h, 1)
	s.elem.Copy(unsafe.Add(longer.Data, uintptr(h.Len)*s.elem.Size()), elem)
	return longer
}

// Copy is the built-in copy.
func (s *Slice) Copy(dst, src rtype.Slice) int { return s.elem.CopySlice(dst, src) }

// Clear is the built-in clear.
func (s *Slice) Clear(h rtype.Slice) { s.elem.Clear(h.Data, h.Len) }

// ArrayPointer is (*[length]T)(h).
func ArrayPointer(h rtype.Slice, length int) unsafe.Pointer {
	if h.Len < length {
		panic(runtimeError(fmt.Sprintf("cannot convert slice with length %d to array or pointer to array with length %d", h.Len, length)))
	}
	return h.Data
}

// Whole is p[:] for a pointer to an array of that length.
func Whole(p unsafe.Pointer, length int) rtype.Slice {
	return rtype.Slice{Data: p, Len: length, Cap: length}
}

// FailArrayCut panics because the last bound of a slice expression, after that many colons, is beyond an array.
func FailArrayCut(colons, bound, length int) {
	panic(runtimeError(fmt.Sprintf("slice bounds out of range [%s%d] with length %d", "::"[:colons], bound, length)))
}
