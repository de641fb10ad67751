package snapshot

import (
	"cmp"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/reach"
)

// Names finds types and functions by the names under which they are saved.
type Names struct {
	symbols   func(path string) map[string]reflect.Value
	functions map[unsafe.Pointer]string // of cells, by their identity
	declared  typeIndex
	compiled  func() typeIndex
}

// NewNames knows the types of this program, the members of packages as symbols
// gives them, and what cells declared: functions, and types as nil pointers.
func NewNames(declared map[string]reflect.Value, symbols func(path string) map[string]reflect.Value) *Names {
	ns := &Names{functions: map[unsafe.Pointer]string{}, declared: typeIndex{}, compiled: sync.OnceValue(compiledTypes)}
	packages := map[string]map[string]reflect.Value{"main": declared}
	ns.symbols = func(path string) map[string]reflect.Value {
		if packages[path] == nil {
			packages[path] = symbols(path)
		}
		return packages[path]
	}
	var types []reflect.Type
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if member := declared[name]; member.Kind() == reflect.Func {
			ns.functions[identity(member)] = "main." + name
		} else {
			types = append(types, member.Type().Elem())
		}
	}
	ns.declared.add(types...)
	return ns
}

// A typeName is a type by its name, or else a pointer, slice, array or map by its parts.
type typeName struct {
	Name string    `json:"name,omitempty"`
	Kind string    `json:"kind,omitempty"`
	Len  int       `json:"len,omitempty"`
	Key  *typeName `json:"key,omitempty"`
	Elem *typeName `json:"elem,omitempty"`
}

func hasElem(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map
}

func nameOf(t reflect.Type) *typeName {
	switch {
	case t.PkgPath() != "":
		return &typeName{Name: t.PkgPath() + "." + t.Name()}
	case !hasElem(t):
		return &typeName{Name: t.String()}
	}
	name := &typeName{Kind: t.Kind().String(), Elem: nameOf(t.Elem())}
	switch t.Kind() {
	case reflect.Array:
		name.Len = t.Len()
	case reflect.Map:
		name.Key = nameOf(t.Key())
	}
	return name
}

// The largest array type that a file may name, since a value of it is allocated before it is read.
const maxArrayBytes = 1 << 30

func (ns *Names) find(name *typeName) reflect.Type {
	if name == nil {
		fail("a value has no type")
	}
	switch name.Kind {
	case "ptr":
		return reflect.PointerTo(ns.find(name.Elem))
	case "slice":
		return reflect.SliceOf(ns.find(name.Elem))
	case "array":
		if elem := ns.find(name.Elem); name.Len >= 0 && uintptr(name.Len) <= maxArrayBytes/max(elem.Size(), 1) {
			return reflect.ArrayOf(name.Len, elem)
		}
	case "map":
		if key := ns.find(name.Key); key.Comparable() {
			return reflect.MapOf(key, ns.find(name.Elem))
		}
	default:
		if t := ns.declared[name.Name]; t != nil {
			return t
		}
		if t := ns.compiled()[cmp.Or(movedTypes[name.Name], name.Name)]; t != nil {
			return t
		}
	}
	fail("the type %s%s cannot be found by name", name.Kind, strings.TrimPrefix(name.Name, "main."))
	return nil
}

type typeIndex map[string]reflect.Type

// add indexes types and their parts. Of two with one name, the first wins.
func (index typeIndex) add(queue ...reflect.Type) {
	for seen := map[reflect.Type]bool{}; len(queue) > 0; queue = queue[1:] {
		t := queue[0]
		if seen[t] {
			continue
		}
		seen[t] = true
		if t.Name() != "" || !hasElem(t) {
			if name := nameOf(t).Name; index[name] == nil {
				index[name] = t
			}
		}
		if hasElem(t) {
			queue = append(queue, t.Elem())
		}
		switch t.Kind() {
		case reflect.Map:
			queue = append(queue, t.Key())
		case reflect.Struct:
			for f := range t.Fields() {
				queue = append(queue, f.Type)
			}
		}
	}
}

func compiledTypes() typeIndex {
	index := typeIndex{}
	index.add(rtype.Compiled()...)
	return index
}

// identity tells func values apart. Those of cells all have the same code.
func identity(f reflect.Value) unsafe.Pointer {
	return *(*unsafe.Pointer)(reach.Open(f).Addr().UnsafePointer())
}

func (ns *Names) functionName(f reflect.Value) string {
	return cmp.Or(ns.functions[identity(f)], runtime.FuncForPC(f.Pointer()).Name())
}

// function returns the declared or exported function with a full name, or the zero Value.
func (ns *Names) function(name string) reflect.Value {
	dot := strings.LastIndexByte(name, '.')
	if f := ns.symbols(name[:max(dot, 0)])[name[dot+1:]]; f.Kind() == reflect.Func && !f.CanAddr() {
		return f
	}
	return reflect.Value{}
}
