package snapshot

import (
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"

	"kiln/ops"
	"kiln/repl/internal/reach"
)

// Types finds types and functions by the names under which they are saved.
type Types struct {
	symbols  func(path string) map[string]reflect.Value
	declared typeIndex
	compiled func() typeIndex
}

// NewTypes knows the types of this program, and those declared in cells. The
// function gives the members of a compiled package.
func NewTypes(declared []reflect.Type, symbols func(path string) map[string]reflect.Value) *Types {
	t := &Types{symbols: symbols, declared: typeIndex{}, compiled: sync.OnceValue(compiledTypes)}
	t.declared.add(declared...)
	return t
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

func (ts *Types) find(name *typeName) reflect.Type {
	if name == nil {
		fail("a value has no type")
	}
	switch name.Kind {
	case "ptr":
		return reflect.PointerTo(ts.find(name.Elem))
	case "slice":
		return reflect.SliceOf(ts.find(name.Elem))
	case "array":
		if elem := ts.find(name.Elem); name.Len >= 0 && uintptr(name.Len) <= maxArrayBytes/max(elem.Size(), 1) {
			return reflect.ArrayOf(name.Len, elem)
		}
	case "map":
		if key := ts.find(name.Key); key.Comparable() {
			return reflect.MapOf(key, ts.find(name.Elem))
		}
	default:
		if t := ts.declared[name.Name]; t != nil {
			return t
		}
		if t := ts.compiled()[name.Name]; t != nil {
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

// typelinks lists the program's pointer, slice and map types. It is the only way
// to an unexported type that sits in an interface, and Go promises to keep it.
//
//go:linkname typelinks reflect.typelinks
func typelinks() (sections []unsafe.Pointer, offsets [][]int32)

func compiledTypes() typeIndex {
	var all []reflect.Type
	sections, offsets := typelinks()
	for i, section := range sections {
		for _, offset := range offsets[i] {
			value := [2]unsafe.Pointer{unsafe.Add(section, offset)} // an interface: the type, and no data
			all = append(all, reflect.TypeOf(*(*any)(unsafe.Pointer(&value))))
		}
	}
	index := typeIndex{}
	index.add(all...)
	return index
}

func functionName(f reflect.Value) string { return runtime.FuncForPC(f.Pointer()).Name() }

// function returns the compiled, exported function with a full name, or the zero Value.
func (ts *Types) function(name string) reflect.Value {
	dot := strings.LastIndexByte(name, '.')
	if f := ts.symbols(name[:max(dot, 0)])[name[dot+1:]]; f.Kind() == reflect.Func && !f.CanAddr() {
		return f
	}
	return reflect.Value{}
}

// A treatment is how the values of a type are saved.
type treatment int

const (
	byKind treatment = iota
	asTensor
	asTime
	asZero // locks, which come back unlocked
)

func treatmentOf(t reflect.Type) treatment {
	switch t {
	case tensorType:
		return asTensor
	case reflect.TypeFor[time.Time]():
		return asTime
	case reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.WaitGroup]():
		return asZero
	}
	return byKind
}

func omitted(f reflect.StructField) bool { return f.Name == "_" || f.Tag.Get("save") == "-" }

// walk visits what is saved of a variable, and not the insides of what has its own treatment.
func walk(root reflect.Value, visit func(reflect.Value, reach.Field)) {
	reach.Walk(root, func(v reflect.Value, field reach.Field) bool {
		if field.Owner != nil && omitted(field.Owner.Field(field.Index)) {
			return false
		}
		visit(v, field)
		return treatmentOf(v.Type()) == byKind
	})
}

// Check returns nil if the value of a variable can be saved, and otherwise what it holds that cannot.
func (ts *Types) Check(v Variable) (err error) {
	var last reach.Field
	defer func() {
		if err != nil && last.Owner != nil {
			err = fmt.Errorf("%w (in %s.%s)", err, last.Owner.Name(), last.Owner.Field(last.Index).Name)
		}
	}()
	defer catch(&err)
	own := Types{ts.symbols, maps.Clone(ts.declared), ts.compiled}
	own.declared.add(v.Value.Type())
	found := map[reflect.Type]bool{}
	walk(v.Value, func(v reflect.Value, field reach.Field) {
		last = field
		if t := v.Type(); !found[t] && own.find(nameOf(t)) != t {
			fail("it holds a value of an older or a local type %s", strings.ReplaceAll(t.String(), "main.", ""))
		}
		found[v.Type()] = true
		ts.checkValue(v)
	})
	return nil
}

func (ts *Types) checkValue(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == tensorType:
		checkTensor(v.Interface().(*ops.Tensor))
	case v.Type() == tensorType.Elem():
		fail("it holds a copy of an ops.Tensor, where a pointer is needed")
	case treatmentOf(v.Type()) != byKind:
	case kind == reflect.Func && !v.IsNil() && !ts.function(functionName(v)).IsValid():
		fail("it holds a function value")
	case kind == reflect.Chan && !v.IsNil():
		fail("it holds a channel")
	case kind == reflect.UnsafePointer && !v.IsNil():
		fail("it holds an unsafe pointer")
	case reach.IsSystem(v.Type()) && (!v.IsZero() || v.Type().PkgPath() != "sync"):
		fail("it holds a %s, which belongs to this process", v.Type())
	}
}
