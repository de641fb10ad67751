//go:build go1.27

package rtype

import (
	"reflect"
	"unsafe"
)

// This file has what is particular to Go 1.27.

const mapTailWords = 11

// moduleData says where the parts of the program are.
type moduleData struct {
	_            [26]uintptr
	data         unsafe.Pointer // the initialized variables that may hold pointers
	_            [10]uintptr
	types        unsafe.Pointer
	listedBytes  uintptr // how far the descriptors of listedTypes reach
	typesEnd     uintptr
	_            [25]uintptr
	dataWords    int32
	dataPointers *byte // a bit for each word
}

// listedTypes returns the descriptors that the linker lists for package reflect to look up.
// They lie end to end, after the first word of the section.
func listedTypes() (all []*header) {
	for offset := word; offset < module.listedBytes; {
		h := (*header)(unsafe.Add(module.types, offset))
		all = append(all, h)
		offset += (h.descriptorSize() + word - 1) / word * word
	}
	return all
}

// descriptorSize is the size of a descriptor that the compiler made, with its lists of fields, parameters and methods.
func (h *header) descriptorSize() uintptr {
	t := h.reflected()
	size := unsafe.Sizeof(*h) + h.tailSize() + uintptr(len(parameters(t)))*word
	switch t.Kind() {
	case reflect.Struct:
		size += uintptr(t.NumField()) * unsafe.Sizeof(structField{})
	case reflect.Interface:
		size += uintptr(t.NumMethod()) * unsafe.Sizeof(interfaceMethod{})
	}
	if h.flags&flagUncommon != 0 {
		size += unsafe.Sizeof(uncommon{}) + uintptr(h.uncommon().count)*unsafe.Sizeof(method{})
	}
	return size
}
