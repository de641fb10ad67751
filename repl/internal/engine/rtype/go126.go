//go:build !go1.27

package rtype

import "unsafe"

// This file has what is particular to Go 1.26.

const mapTailWords = 8

// moduleData says where the parts of the program are.
type moduleData struct {
	_            [26]uintptr
	data         unsafe.Pointer // the initialized variables that may hold pointers
	_            [10]uintptr
	types        unsafe.Pointer
	typesEnd     uintptr
	_            [29]uintptr
	dataWords    int32
	dataPointers *byte // a bit for each word
}

//go:linkname typelinks reflect.typelinks
func typelinks() (sections []unsafe.Pointer, offsets [][]int32)

// listedTypes returns the descriptors that the linker lists for package reflect to look up.
func listedTypes() (all []*header) {
	sections, offsets := typelinks()
	for i, section := range sections {
		for _, offset := range offsets[i] {
			all = append(all, (*header)(unsafe.Add(section, offset)))
		}
	}
	return all
}
