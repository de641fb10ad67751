// Package reach visits everything that a value leads to, unexported fields included.
package reach

import (
	"reflect"
	"slices"
	"unsafe"
)

// A Visitor sees one value, addressable and open to reflection, and the struct
// field through which it was last reached. It says whether to look inside.
type Visitor func(v reflect.Value, field Field) (enter bool)

// A Field is one field of a struct type. The zero Field is none.
type Field struct {
	Owner reflect.Type
	Index int
}

type place struct {
	address unsafe.Pointer
	typ     reflect.Type
	length  int
}

type pending struct {
	value reflect.Value
	field Field
}

// Walk visits root, which is addressable, and what it holds. It enters each
// pointer, slice and map once, and skips the elements of arrays of numbers. It
// does not recurse, so a long list is no danger.
func Walk(root reflect.Value, visit Visitor) {
	entered := map[place]bool{}
	for stack := []pending{{value: root}}; len(stack) > 0; {
		next := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		v := Open(next.value)
		if !visit(v, next.field) {
			continue
		}
		if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
			p := place{v.UnsafePointer(), v.Type(), 0}
			if kind == reflect.Slice {
				p.length = v.Len()
			}
			if v.IsNil() || entered[p] {
				continue
			}
			entered[p] = true
		}
		stack = appendContents(stack, v, next.field)
	}
}

func appendContents(stack []pending, v reflect.Value, field Field) []pending {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			stack = append(stack, pending{v.Elem(), field})
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && !IsNumber(v.Type().Elem()); i++ {
			stack = append(stack, pending{v.Index(i), field})
		}
	case reflect.Map:
		for _, e := range Entries(v) {
			stack = append(stack, pending{e.Key, field}, pending{e.Value, field})
		}
	case reflect.Struct:
		for i := range v.NumField() {
			stack = append(stack, pending{v.Field(i), Field{v.Type(), i}})
		}
	}
	return stack
}

// Open returns v, or a copy if it has no address, such that it can be read and set.
func Open(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
	}
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

// IsNumber reports whether t is a number or a boolean.
func IsNumber(t reflect.Type) bool { return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Complex128 }

// Packages whose private state belongs to this process, and may be changing in other goroutines.
var systemPackages = []string{
	"context", "crypto/tls", "database/sql", "errors", "log", "log/slog", "net", "net/http",
	"os", "os/exec", "reflect", "runtime", "sync", "time", "unique", "weak",
	"kiln/kernels/cuda", "kiln/ops/internal/pool", "kiln/repl/internal/screen",
}

// IsSystem reports whether t is a struct whose insides mean nothing outside
// this process: a file, a connection, a lock, an error known by its address.
func IsSystem(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || !slices.Contains(systemPackages, t.PkgPath()) {
		return false
	}
	for f := range t.Fields() {
		if !f.IsExported() {
			return true
		}
	}
	return false
}
