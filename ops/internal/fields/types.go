package fields

import (
	"reflect"
	"sync"

	"kiln/ops"
)

var (
	tensorType = reflect.TypeFor[ops.Tensor]()
	matters    sync.Map // reflect.Type to bool
)

// mayMatter reports whether a value of type t can be or hold a tensor or a
// layer. It spares the walk a visit to each element of plain data.
func mayMatter(t reflect.Type) bool {
	if known, ok := matters.Load(t); ok {
		return known.(bool)
	}
	result := reaches(t, map[reflect.Type]bool{})
	matters.Store(t, result)
	return result
}

func reaches(t reflect.Type, visited map[reflect.Type]bool) bool {
	if visited[t] {
		return false
	}
	visited[t] = true
	if t == tensorType || hasForward(t) || hasForward(reflect.PointerTo(t)) {
		return true
	}
	switch t.Kind() {
	case reflect.Interface:
		return true
	case reflect.Func:
		return t.NumOut() > 0 && t.Out(0) == reflect.PointerTo(tensorType)
	case reflect.Map:
		return reaches(t.Key(), visited) || reaches(t.Elem(), visited)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return reaches(t.Elem(), visited)
	case reflect.Struct:
		for field := range t.Fields() {
			if reaches(field.Type, visited) {
				return true
			}
		}
	}
	return false
}

func hasForward(t reflect.Type) bool {
	_, ok := t.MethodByName("Forward")
	return ok
}
