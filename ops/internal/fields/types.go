package fields

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"kiln/ops"
)

var (
	tensorType  = reflect.TypeFor[ops.Tensor]()
	syncMapType = reflect.TypeFor[sync.Map]()
	matters     sync.Map // reflect.Type to bool

	// notModels are packages whose values a user's struct may hold beside its
	// layers, and whose tensors are not the model's own.
	notModels = []string{"kiln/ops/dataset", "kiln/ops/optim", "kiln/ops/train"}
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
	if visited[t] || slices.Contains(notModels, t.PkgPath()) {
		return false
	}
	visited[t] = true
	if t == tensorType || t == syncMapType || hasForward(t) || hasForward(reflect.PointerTo(t)) {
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

// unwrap returns the contents of the containers of sync and sync/atomic, which
// hide them behind unsafe pointers, and any other addressable v as it is.
func unwrap(v reflect.Value) reflect.Value {
	switch t := v.Type(); {
	case t == syncMapType:
		entries := map[any]any{}
		for key, value := range v.Addr().Interface().(*sync.Map).Range {
			entries[key] = value
		}
		return reflect.ValueOf(entries)
	case t.PkgPath() == "sync/atomic":
		return v.Addr().MethodByName("Load").Call(nil)[0]
	}
	return v
}

var (
	closureName = regexp.MustCompile(`\.func\d+(\.\d+)*$|-fm$|^reflect\.`)
	warned      sync.Map // of paths
)

// checkFunc speaks up about a function that may hide parameters, since
// reflection cannot reach what it has captured. A stored conv.Forward surely
// does. A closure may, and so may any function of a cell.
func checkFunc(op, path string, f reflect.Value) {
	const advice = "keep layers in fields of their own, and tag this one `nn:\"-\"`"
	name := runtime.FuncForPC(f.Pointer()).Name()
	if strings.HasSuffix(name, ".Forward-fm") {
		panic(ops.Errorf(op, "%s is a method value, which hides the parameters of its layer; %s", path, advice))
	}
	if closureName.MatchString(name) {
		if _, before := warned.LoadOrStore(path, nil); !before {
			fmt.Fprintf(os.Stderr, "%s: %s is a function, so any parameters that only it holds are not found; %s\n", op, path, advice)
		}
	}
}

func hasForward(t reflect.Type) bool {
	_, ok := t.MethodByName("Forward")
	return ok
}
