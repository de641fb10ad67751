package snapshot

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"kiln/ops"
	"kiln/repl/internal/reach"
)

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

// omits reports whether the field f, whose value is v, is left out.
func (ns *Names) omits(f reflect.StructField, v reflect.Value) bool {
	return f.Name == "_" || f.Tag.Get("save") == "-" || advice(f) != "" && ns.Check(Variable{Value: v}) != nil
}

func advice(f reflect.StructField) string { return f.Tag.Get("unsaved") }

// Advice says what to do about the fields of a variable that are left out although it is saved.
func (ns *Names) Advice(v Variable) (all []string) {
	ns.walk(v.Value, func(v reflect.Value, _ reach.Field) {
		if v.Kind() != reflect.Struct {
			return
		}
		for f, value := range v.Fields() {
			if text := advice(f); text != "" && ns.omits(f, value) && !slices.Contains(all, text) {
				all = append(all, text)
			}
		}
	})
	return all
}

// walk visits what is saved of a variable, and not the insides of what has its own treatment.
func (ns *Names) walk(root reflect.Value, visit func(reflect.Value, reach.Field)) {
	reach.Walk(root, func(v reflect.Value, field reach.Field) bool {
		if field.Owner != nil && ns.omits(field.Owner.Field(field.Index), v) {
			return false
		}
		visit(v, field)
		return treatmentOf(v.Type()) == byKind
	})
}

// Check returns nil if the value of a variable can be saved, and otherwise what it holds that cannot.
func (ns *Names) Check(v Variable) (err error) {
	var last reach.Field
	defer func() {
		if err != nil && last.Owner != nil {
			err = fmt.Errorf("%w (in %s.%s)", err, last.Owner.Name(), last.Owner.Field(last.Index).Name)
		}
	}()
	defer catch(&err)
	own := Names{declared: maps.Clone(ns.declared), compiled: ns.compiled}
	own.declared.add(v.Value.Type())
	found := map[reflect.Type]bool{}
	ns.walk(v.Value, func(v reflect.Value, field reach.Field) {
		last = field
		if t := v.Type(); !found[t] && own.find(nameOf(t)) != t {
			fail("it holds a value of an older or a local type %s", strings.ReplaceAll(t.String(), "main.", ""))
		}
		found[v.Type()] = true
		ns.checkValue(v)
	})
	return nil
}

func (ns *Names) checkValue(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == tensorType:
		checkTensor(v.Interface().(*ops.Tensor))
	case v.Type() == tensorType.Elem():
		fail("it holds a copy of an ops.Tensor, where a pointer is needed")
	case treatmentOf(v.Type()) != byKind:
	case kind == reflect.Func && !v.IsNil() && !ns.function(ns.functionName(v)).IsValid():
		fail("it holds a closure")
	case kind == reflect.Chan && !v.IsNil():
		fail("it holds a channel")
	case kind == reflect.UnsafePointer && !v.IsNil():
		fail("it holds an unsafe pointer")
	case reach.IsSystem(v.Type()) && (!v.IsZero() || v.Type().PkgPath() != "sync"):
		fail("it holds a %s, which belongs to this process", v.Type())
	}
}
