package vm

import (
	"reflect"
	"sync/atomic"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
)

// A Variable is a package-level variable. Code finds its storage anew at each use, so that
// declaring it again can leave the old storage to the pointers and slices that refer to it.
type Variable struct {
	Storage  unsafe.Pointer
	layout   rtype.Layout
	declared bool
}

// NewVariable returns a variable that is zero and has yet to be declared.
func NewVariable(shape reflect.Type) *Variable {
	layout := rtype.LayoutOf(shape)
	return &Variable{Storage: layout.New(), layout: layout}
}

// Declare gives v a copy of *initial, or the zero value for nil. Each declaration but the first gets new storage.
func (v *Variable) Declare(initial unsafe.Pointer) {
	storage := v.Storage
	if v.declared {
		storage = v.layout.New()
	}
	if initial != nil {
		v.layout.Copy(storage, initial)
	}
	v.declared = true
	atomic.StorePointer(&v.Storage, storage)
}
