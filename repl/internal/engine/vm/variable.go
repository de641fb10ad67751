package vm

import (
	"reflect"
	"sync/atomic"
	"unsafe"
)

// A Variable is a package-level variable. Code finds its storage anew at each use, so that
// declaring it again can leave the old storage to the pointers and slices that refer to it.
type Variable struct {
	Storage  unsafe.Pointer // first, so that a *Variable points to it
	shape    reflect.Type
	declared bool
}

// NewVariable returns a variable that is zero and has yet to be declared.
func NewVariable(shape reflect.Type) *Variable {
	return &Variable{Storage: reflect.New(shape).UnsafePointer(), shape: shape}
}

// Declare gives v a copy of *initial: in new storage, unless this is its first declaration.
func (v *Variable) Declare(initial unsafe.Pointer) {
	storage := v.Storage
	if v.declared {
		storage = reflect.New(v.shape).UnsafePointer()
	}
	if initial != nil {
		at(v.shape, storage).Set(at(v.shape, initial))
	}
	v.declared = true
	atomic.StorePointer(&v.Storage, storage)
}
