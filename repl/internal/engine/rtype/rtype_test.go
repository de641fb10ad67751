package rtype

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"unsafe"
)

type point struct {
	X, y int
	next *point
}

func declarePoint(room int) *Declared {
	fields := []reflect.StructField{
		{Name: "X", Type: reflect.TypeFor[int]()},
		{Name: "y", PkgPath: "main", Type: reflect.TypeFor[int]()},
		{Name: "next", PkgPath: "main", Type: reflect.TypeFor[*byte]()},
	}
	d := Declare("main.Point", "main", StructOf(fields), room)
	fields[2].Type = reflect.PointerTo(d.Type())
	d.Define(StructOf(fields))
	return d
}

func funcPointer(fn any) unsafe.Pointer { return FuncPointer(reflect.ValueOf(fn)) }

func TestDeclaredTypeLooksCompiled(t *testing.T) {
	v := Retype(reflect.ValueOf(point{X: 1, y: 2}), declarePoint(0).Type()).Interface()
	runtime.GC()
	encoded, _ := json.Marshal(v)
	got := fmt.Sprintf("%T %+v %v %s", v, v, reflect.TypeOf(v).Field(2).Type, encoded)
	if want := `main.Point {X:1 y:2 next:<nil>} *main.Point {"X":1}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMethodsAddedToATypeInUse(t *testing.T) {
	d := declarePoint(2)
	closer, pointer := reflect.TypeFor[io.Closer](), reflect.PointerTo(d.Type())
	v := Retype(reflect.ValueOf(point{X: 7}), d.Type())
	if _, ok := v.Interface().(fmt.Stringer); ok || Tag(closer, pointer) != nil {
		t.Fatal("a type with no methods implements an interface")
	}
	prefix := "x="
	show := func(p point) string { return fmt.Sprint(prefix, p.X) }
	err := d.SetMethods([]Method{{
		Name: "String", Type: reflect.TypeFor[func() string](),
		OnValue: funcPointer(show), OnPointer: funcPointer(func(p *point) string { return show(*p) }),
	}, {
		Name: "Close", Type: reflect.TypeFor[func() error](), OnPointer: funcPointer(func(*point) error { return io.EOF }),
	}})
	if err != nil {
		t.Fatal(err)
	}
	d.Reconsider()
	if got := fmt.Sprint(v.Interface(), d.Type().Method(0).Func.Call([]reflect.Value{v})[0].Interface()); got != "x=7x=7" {
		t.Errorf("got %s", got)
	}
	if _, ok := v.Interface().(io.Closer); ok {
		t.Error("the value has its pointer's method")
	}
	boxed := Words{Tag(closer, pointer), unsafe.Pointer(new(point))}
	if err := (*(*io.Closer)(unsafe.Pointer(&boxed))).Close(); err != io.EOF { //nolint:errorlint // the very value
		t.Errorf("Close returned %v", err)
	}
}

func TestEveryStubReachesItsTarget(t *testing.T) {
	for i := int(stubsUsed.Load()) + 1; i <= stubCount; i++ {
		targets[i] = funcPointer(func(n int) int { return n + i })
		code := stub(i)
		closure := &code
		if got := (*(*func(int) int)(unsafe.Pointer(&closure)))(1); got != i+1 {
			t.Fatalf("stub %d reached target %d", i, got-1)
		}
	}
}

// If a descriptor's tail changes size, the package path is not where it is looked for.
func TestTailSizesMatchTheRuntime(t *testing.T) {
	type (
		array    [2]int
		channel  chan int
		function func()
		iface    interface{ M() }
		table    map[int]int
		pointer  *int
		slice    []int
		number   int
	)
	for _, p := range []any{new(array), new(channel), new(function), new(iface), new(table), new(pointer), new(slice), new(number), new(point)} {
		want := reflect.TypeOf(p).Elem()
		if got, path := headerOf(want).uncommon().pkgPath, headerOf(reflect.TypeFor[point]()).uncommon().pkgPath; got != path {
			t.Errorf("%v: the package path is at %d, want %d", want.Kind(), got, path)
		}
	}
}

func TestShapes(t *testing.T) {
	type tree struct {
		Kids []tree
		Err  error
	}
	type forest []tree
	for _, c := range []struct {
		of   any
		want string
	}{
		{point{}, "struct { F0 int; F1 int; F2 unsafe.Pointer }"},
		{map[reflect.Kind][]*point{}, "map[uint][]unsafe.Pointer"},
		{map[any]int{}, "map[struct {}]struct {}"},
		{forest{}, "[]struct {}"},
		{tree{}, "struct { F0 []struct {}; F1 struct { F0 unsafe.Pointer; F1 unsafe.Pointer } }"},
	} {
		if got := Shape(reflect.TypeOf(c.of)).String(); got != c.want {
			t.Errorf("%T: got %s, want %s", c.of, got, c.want)
		}
	}
}

func TestUnwrap(t *testing.T) {
	fn := reflect.MakeFunc(reflect.TypeFor[func(int) int](), func(in []reflect.Value) []reflect.Value { return in })
	if got := Unwrap(fn)([]reflect.Value{reflect.ValueOf(4)})[0].Int(); got != 4 {
		t.Errorf("got %d", got)
	}
}

// This fails if a function of the runtime that memory.go links to has another signature, or a map's iterator another layout.
func TestMemoryAndMapsMatchTheRuntime(t *testing.T) {
	texts := LayoutOf(reflect.TypeFor[string]())
	source, s := []string{"a", "b"}, texts.Grow(texts.Make(1, 1), 2)
	texts.CopySlice(s, *(*Slice)(unsafe.Pointer(&source)))
	grown := *(*[]string)(unsafe.Pointer(&s))
	texts.Copy(unsafe.Pointer(&grown[2]), s.Data)
	texts.Clear(s.Data, 1)
	if !slices.Equal(grown, []string{"", "b", "a"}) || *(*string)(texts.New()) != "" {
		t.Errorf("got %q", grown)
	}
	checkMap(t, "kept", "deleted")
	checkMap(t, 1, 2)
	checkMap(t, 1.5, 2.5)
}

func checkMap[K comparable](t *testing.T, kept, deleted K) {
	m := map[K]int{deleted: 1}
	layout, table := LayoutOf(reflect.TypeOf(m)), reflect.ValueOf(m).UnsafePointer()
	find, insert := MapFuncs(reflect.TypeOf(m))
	*(*int)(insert(table, unsafe.Pointer(&kept))) = 7
	layout.Delete(table, unsafe.Pointer(&deleted))
	if len(m) != 1 || m[kept] != 7 || *(*int)(find(table, unsafe.Pointer(&kept))) != 7 || find(table, unsafe.Pointer(&deleted)) != nil {
		t.Errorf("got %v", m)
	}
	guarded := new(struct {
		MapIterator
		after [8]uintptr
	})
	layout.First(table, &guarded.MapIterator)
	key, elem := *(*K)(guarded.Key), *(*int)(guarded.Elem)
	if guarded.Next(); key != kept || elem != 7 || guarded.Key != nil || guarded.after != [8]uintptr{} {
		t.Errorf("the loop over %v met %v: %v, and left %v", m, key, elem, guarded)
	}
}

var initialized = &point{X: 1}

func TestModuleDataMatchesTheRuntime(t *testing.T) {
	if !isInterface(uintptr(unsafe.Pointer(headerOf(reflect.TypeFor[io.Reader]())))) || isInterface(uintptr(unsafe.Pointer(&initialized))) {
		t.Error("the section of types is not where moduleData says")
	}
	if !slices.Contains(slices.Collect(pointerVariables), unsafe.Pointer(&initialized)) {
		t.Error("a variable that holds a pointer is not where moduleData says")
	}
	if !slices.Contains(itabs(), (*itab)(Tag(reflect.TypeFor[io.Writer](), reflect.TypeOf(io.Discard)))) {
		t.Error("the runtime's table lacks an itab")
	}
}

func TestCompiledListsEveryTypeThatReflectFinds(t *testing.T) {
	all := Compiled()
	if len(all) < 100 || !slices.Contains(all, reflect.TypeOf(initialized)) {
		t.Fatalf("%d types, which should include *point", len(all))
	}
	for _, listed := range all {
		if !slices.Contains(typesByString(listed.String()), headerOf(listed)) {
			t.Fatalf("the runtime does not list %v", listed)
		}
	}
	if last := all[len(all)-1]; last.String() < "map" {
		t.Errorf("the list, which is sorted, ends early, at %v", last)
	}
}

func TestRetypeAndFailAssertionMatchTheRuntime(t *testing.T) {
	type celsius float64
	if got := Retype(reflect.ValueOf(1.5), reflect.TypeFor[celsius]()).Interface(); got != celsius(1.5) {
		t.Errorf("retyped as %#v", got)
	}
	defer func() {
		if got, want := fmt.Sprint(recover()), "interface conversion: interface {} is int, not string"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}()
	FailAssertion(reflect.TypeFor[any](), reflect.TypeFor[string](), Tag(reflect.TypeFor[any](), reflect.TypeFor[int]()))
}
