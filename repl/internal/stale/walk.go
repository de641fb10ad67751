package stale

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/train"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/reach"
)

// maxVisits bounds the search of one variable, so that a large data structure does not slow a cell down.
const maxVisits = 100_000

var tensorType = reflect.TypeFor[*ops.Tensor]()

// walk visits what root leads to, but not the insides of tensors, of the system's values, or of collections of plain data.
func walk(root reflect.Value, visit func(v reflect.Value) (enter bool)) {
	visits := 0
	reach.Walk(root, func(v reflect.Value, _ reach.Field) bool {
		if visits++; visits > maxVisits || !visit(v) || v.Type() == tensorType || reach.IsSystem(v.Type()) {
			return false
		}
		switch v.Kind() {
		case reflect.Slice, reflect.Array, reflect.Map:
			return v.Len() <= maxVisits && v.Type().Elem().Kind() != reflect.String
		}
		return true
	})
}

// address identifies a pointer, a slice or a map, also in an interface. It is nil for other values.
func address(v reflect.Value) unsafe.Pointer {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return v.UnsafePointer()
	}
	return nil
}

// partsOf returns the addresses of a value and of its parameters, if it has any or is data to train on.
func partsOf(value reflect.Value) map[unsafe.Pointer]bool {
	parts, data := map[unsafe.Pointer]bool{}, false
	walk(value, func(v reflect.Value) bool {
		if v.Type() == tensorType && !v.IsNil() && !v.Elem().IsZero() && v.Interface().(*ops.Tensor).IsParameter() {
			parts[address(v)] = true
		}
		data = data || v.Type() == reflect.TypeFor[*dataset.Set]()
		return true
	})
	if address(value) != nil && (len(parts) > 0 || data) {
		parts[address(value)] = true
	}
	return parts
}

// removeOwned removes the parts that a value holds, other than through a trainer or an optimizer, which only borrow them.
func removeOwned(parts map[unsafe.Pointer]bool, value reflect.Value) {
	walk(value, func(v reflect.Value) bool {
		delete(parts, address(v))
		return v.Type().PkgPath() != "kiln/ops/train" && v.Type().PkgPath() != "kiln/ops/optim"
	})
}

// trainersIn returns the trainers that a cell can get at through a value.
func trainersIn(value reflect.Value) (trainers []*train.Trainer) {
	walk(value, func(v reflect.Value) bool {
		if v.Type() == reflect.TypeFor[*train.Trainer]() && !v.IsNil() {
			trainers = append(trainers, v.Interface().(*train.Trainer))
		}
		return v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().PkgPath(), "kiln/")
	})
	return trainers
}

// declaredType returns the type of a cell that t is, or that it is a pointer to or a collection of, or nil.
func declaredType(t reflect.Type) reflect.Type {
	for t.Name() == "" && slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Chan}, t.Kind()) {
		t = t.Elem()
	}
	if t.PkgPath() != "main" {
		return nil
	}
	return t
}

// typesInUse returns the run-time types of those of the named types that the variables hold values of.
func typesInUse(variables []engine.Variable, named map[string]types.Type) map[string][]reflect.Type {
	found := map[string][]reflect.Type{}
	for i := 0; i < len(variables) && len(named) > 0; i++ {
		walk(variables[i].Value, func(v reflect.Value) bool {
			if t := declaredType(v.Type()); t != nil {
				if name, _, _ := strings.Cut(t.Name(), "["); named[name] != nil && !slices.Contains(found[name], t) {
					found[name] = append(found[name], t)
				}
			}
			return true
		})
	}
	return found
}

// A search looks for meanings in values.
type search struct {
	meanings []*meaning
	byPart   map[unsafe.Pointer]*meaning
	byType   map[reflect.Type]*meaning
}

func newSearch(meanings []*meaning) search {
	s := search{meanings, map[unsafe.Pointer]*meaning{}, map[reflect.Type]*meaning{}}
	for _, m := range meanings {
		for _, part := range m.parts {
			if p := part.Value(); p != nil {
				s.byPart[unsafe.Pointer(p)] = m
			}
		}
		for _, t := range m.types {
			s.byType[t] = m
		}
	}
	return s
}

// in returns the meanings that a value holds, in their order.
func (s search) in(value reflect.Value) []*meaning {
	found := map[*meaning]bool{}
	walk(value, func(v reflect.Value) bool {
		found[s.byPart[address(v)]], found[s.byType[declaredType(v.Type())]] = true, true
		return len(s.meanings) > 0
	})
	return slices.DeleteFunc(slices.Clone(s.meanings), func(m *meaning) bool { return !found[m] })
}
