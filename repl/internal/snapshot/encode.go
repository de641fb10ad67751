package snapshot

import (
	"reflect"
	"strconv"
	"time"
	"unsafe"

	"kiln/ops"
	"kiln/repl/internal/reach"
)

// maxDepth bounds values nested without a pointer between them, within what package json reads back.
const maxDepth = 2000

type encoder struct {
	names    *Names
	manifest manifest
	regions  []region // one for each of manifest.Objects
	maps     []reflect.Value
	mapIndex map[unsafe.Pointer]int
	tensors  tensorTable
}

func (e *encoder) encode(variables []Variable) (err error) {
	defer catch(&err)
	e.survey(variables)
	e.manifest.Variables = map[string]int{}
	for _, v := range variables {
		if r := own(v.Value); r.size() > 0 {
			e.manifest.Variables[v.Name], _ = locate(e.regions, r)
		}
	}
	for _, r := range e.regions {
		e.manifest.Objects = append(e.manifest.Objects, object{nameOf(r.elem), *e.row(r, 0)})
	}
	for _, m := range e.maps {
		entries := object{Type: nameOf(m.Type())}
		for _, entry := range reach.Entries(m) {
			entries.Items = append(entries.Items, e.value(entry.Key, 0), e.value(entry.Value, 0))
		}
		e.manifest.Maps = append(e.manifest.Maps, entries)
	}
	return nil
}

// survey finds the memory and the maps that the variables reach.
func (e *encoder) survey(variables []Variable) {
	e.mapIndex = map[unsafe.Pointer]int{}
	add := func(r region) {
		if r.start != nil && r.size() > 0 {
			e.regions = append(e.regions, r)
		}
	}
	for _, v := range variables {
		add(own(v.Value))
		e.names.walk(v.Value, func(v reflect.Value, _ reach.Field) {
			switch kind := v.Kind(); {
			case v.Type() == tensorType:
			case kind == reflect.Pointer || kind == reflect.Slice:
				add(target(v))
			case kind == reflect.Map:
				if _, seen := e.mapIndex[v.UnsafePointer()]; !seen && !v.IsNil() {
					e.mapIndex[v.UnsafePointer()] = len(e.maps)
					e.maps = append(e.maps, v)
				}
			}
		})
	}
	e.regions = merge(e.regions)
}

// failChanged is for what has appeared since the survey.
func failChanged(t reflect.Type) {
	fail("a goroutine added a %s while the session was being saved; stop it, and save again", t)
}

func (e *encoder) row(r region, depth int) *node {
	n := &node{Len: r.count}
	if reach.IsNumber(r.elem) {
		n.Bytes = r.bytes()
		return n
	}
	for i := range r.count {
		n.Items = append(n.Items, e.value(r.at(i), depth+1))
	}
	return n
}

func (e *encoder) value(v reflect.Value, depth int) *node {
	if depth > maxDepth {
		fail("a %s is nested more than %d deep", v.Type(), maxDepth)
	}
	v = reach.Open(v)
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		if v.IsNil() {
			return nil
		}
	}
	switch treatmentOf(v.Type()) {
	case asTensor:
		return &node{Ref: e.tensors.add(v.Interface().(*ops.Tensor))}
	case asTime:
		return encodeTime(v.Interface().(time.Time))
	case asZero:
		return nil
	}
	return e.byKind(v, depth)
}

func (e *encoder) byKind(v reflect.Value, depth int) *node {
	switch v.Kind() {
	case reflect.String:
		return &node{Text: strconv.Quote(v.String())} // JSON would lose bytes that are not UTF-8
	case reflect.Array:
		return e.row(own(v), depth)
	case reflect.Struct:
		n := &node{Fields: map[string]*node{}}
		for f, value := range v.Fields() {
			if !e.names.omits(f, value) {
				n.Fields[f.Name] = e.value(value, depth+1)
			}
		}
		return n
	case reflect.Pointer, reflect.Slice:
		n := &node{}
		if v.Kind() == reflect.Slice {
			n.Len = v.Len()
		}
		if r := target(v); r.size() > 0 {
			n.Ref, n.Path = locate(e.regions, r)
		}
		return n
	case reflect.Map:
		index, surveyed := e.mapIndex[v.UnsafePointer()]
		if !surveyed {
			failChanged(v.Type())
		}
		return &node{Ref: index}
	case reflect.Interface:
		return &node{Holds: nameOf(v.Elem().Type()), Items: []*node{e.value(v.Elem(), depth+1)}}
	case reflect.Func:
		return &node{Text: e.names.functionName(v)}
	}
	return &node{Bytes: own(v).bytes()}
}
