// Package buffers leads from a model's parameters to its buffers, such as a batch norm's running
// statistics. An average of the weights is given only the parameters, and must put back both.
package buffers

import (
	"reflect"
	"runtime"
	"slices"
	"sync"
	"unsafe"
	"weak"

	"kiln/ops"
	"kiln/ops/internal/fields"
)

// Is reports whether a tensor of a model is a buffer: neither a parameter, nor an activation that a layer keeps.
func Is(t *ops.Tensor) bool { return !t.IsParameter() && !t.RequiresGrad() }

// A family is the parameters of a model, and its layers that hold buffers. It keeps none of them alive.
type family struct {
	params  []weak.Pointer[ops.Tensor]
	holders []weakValue
}

// A weakValue is a weak pointer of any type.
type weakValue struct {
	to      reflect.Type
	pointer weak.Pointer[byte]
}

// A model is known by its first parameter and their number, so that noting it again takes no more room.
type modelKey struct {
	first weak.Pointer[ops.Tensor]
	count int
}

var families sync.Map // modelKey to family

// Note remembers which buffers go with params, the parameters of model.
func Note(model *fields.Node, params []*ops.Tensor) {
	f := family{holders: holdersIn(model, nil)}
	if len(f.holders) == 0 || len(params) == 0 {
		return
	}
	for _, p := range params {
		f.params = append(f.params, weak.Make(p))
	}
	key := modelKey{f.params[0], len(params)}
	if _, known := families.Swap(key, f); !known {
		runtime.AddCleanup(params[0], func(key modelKey) { families.Delete(key) }, key)
	}
}

// holdersIn returns for each buffer at or below n the nearest pointer around it, which is outer if n has none.
func holdersIn(n *fields.Node, outer any) (holders []weakValue) {
	if reflect.TypeOf(n.Value).Kind() == reflect.Pointer && (n.Tensor == nil || outer == nil) {
		outer = n.Value
	}
	if n.Tensor != nil && Is(n.Tensor) {
		v := reflect.ValueOf(outer)
		return []weakValue{{v.Type(), weak.Make((*byte)(v.UnsafePointer()))}}
	}
	for _, child := range n.Children {
		holders = append(holders, holdersIn(child, outer)...)
	}
	return slices.Compact(holders)
}

// Holders returns the layers with buffers, in all noted models that have any of params.
func Holders(params []*ops.Tensor) (holders []any) {
	wanted := map[*ops.Tensor]bool{}
	for _, p := range params {
		wanted[p] = true
	}
	for _, value := range families.Range {
		f := value.(family)
		if !slices.ContainsFunc(f.params, func(p weak.Pointer[ops.Tensor]) bool { return wanted[p.Value()] }) {
			continue
		}
		for _, holder := range f.holders {
			if pointer := holder.pointer.Value(); pointer != nil {
				holders = append(holders, reflect.NewAt(holder.to.Elem(), unsafe.Pointer(pointer)).Interface())
			}
		}
	}
	return holders
}

// Save copies the buffers in holders. restore puts them back, whether they were edited or replaced.
func Save(op string, holders []any) (restore func()) {
	type saved struct{ live, copied *ops.Tensor }
	byPath := map[string]saved{}
	for _, n := range fields.Walk(op, holders).Tensors() {
		if n.First == nil && Is(n.Tensor) && !Expanded(n.Tensor) {
			byPath[n.Path] = saved{n.Tensor, n.Tensor.Clone()}
		}
	}
	return func() {
		for _, n := range fields.Walk(op, holders).Tensors() {
			if was, ok := byPath[n.Path]; was.live == n.Tensor {
				n.Tensor.CopyFrom(was.copied)
			} else if ok {
				n.Replace(was.copied)
			}
		}
	}
}

// Expanded reports whether elements of t share memory, so that it cannot be written.
func Expanded(t *ops.Tensor) bool {
	for axis, stride := range t.Strides() {
		if stride == 0 && t.Dim(axis) > 1 {
			return true
		}
	}
	return false
}
