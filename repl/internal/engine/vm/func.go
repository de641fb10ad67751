// Package vm is the run-time system of lowered code.
//
// Each lowered function is a small yaegi [Program] that computes with shapes
// (see package rtype). All that yaegi gets wrong or cannot stop is done here:
// calls and closures ([Func]), defer, panic and recover (frame), goroutines and
// interrupts ([Machine]), channels, and the built-ins that allocate.
package vm

import (
	"go/token"
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"

	"kiln/internal/layerhook"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/syntax"
)

// Code is the body of a function.
type Code struct {
	Name    string
	Program Program
	Files   *syntax.Files
	Sites   []token.Pos // by the value of the program's pc

	// Defers says that deferred calls may change the results, so that the
	// program is given pointers to them and returns none.
	Defers bool
	// Wrapper marks code that no user wrote, which traces and recover see through.
	Wrapper bool
	// Layer is the true type, receiver first, of a Forward method.
	Layer reflect.Type
}

// A Func is a function whose body is made when first needed and can be replaced.
type Func struct {
	shape reflect.Type
	load  atomic.Pointer[func() (*Code, *fault.Error)]
}

// NewFunc returns a function with no body yet.
func NewFunc(shape reflect.Type) *Func { return &Func{shape: shape} }

// Define sets the body for all later calls, each of which asks load for it.
func (f *Func) Define(load func() (*Code, *fault.Error)) { f.load.Store(&load) }

// Value returns a func value that calls f with env before its arguments.
func (f *Func) Value(env ...reflect.Value) unsafe.Pointer {
	return rtype.FuncPointer(reflect.MakeFunc(f.shape, func(args []reflect.Value) []reflect.Value {
		t := current()
		if t == nil {
			t = enterCallback()
			defer t.leaveCallback()
		}
		return f.call(t, env, args)
	}))
}

func (f *Func) call(t *thread, env, args []reflect.Value) (results []reflect.Value) {
	code, run := f.body(t)
	if t.askedByYaegi(code) {
		return []reflect.Value{reflect.ValueOf("")}
	}
	fr := t.newFrame(code)
	in := slices.Clip(env)
	if code.Defers {
		for shape := range f.shape.Outs() {
			cell := reflect.New(shape)
			in, results = append(in, reflect.ValueOf(cell.UnsafePointer())), append(results, cell.Elem())
		}
	}
	returned := false
	if code.Layer != nil && layerhook.Active() {
		inputs := boxed(args, code.Layer.In)
		exit := layerhook.Enter(inputs[0], inputs[1:])
		args = withPointers(args, inputs)
		defer func() {
			if !returned {
				exit(nil)
				return
			}
			outputs := boxed(results, code.Layer.Out)
			exit(outputs)
			results = withPointers(results, outputs)
		}()
	}
	if len(in) > 0 {
		args = append(in, args...)
	}
	if out := fr.execute(run, args); !code.Defers {
		results = out
	}
	// The stack was unwound to here, which keeps a deep panic's cost linear.
	if fr.panic != nil {
		t.panic = fr.panic
		panic(fr.panic.value)
	}
	returned = true
	return results
}

func (f *Func) body(t *thread) (*Code, func([]reflect.Value) []reflect.Value) {
	code, err := (*f.load.Load())()
	if err != nil {
		t.fail(err)
	}
	run, failure := code.Program.compiled()
	if failure != nil {
		t.fail(&fault.Error{Kind: fault.Unsupported, Message: "the interpreter cannot run this: " + failure.Error()})
	}
	return code, run
}

func boxed(values []reflect.Value, typeOf func(int) reflect.Type) []any {
	out := make([]any, len(values))
	for i, v := range values {
		out[i] = rtype.Retype(v, typeOf(i)).Interface()
	}
	return out
}

// withPointers returns values with each pointer taken from its box, where a layer's
// hook may have put another tensor.
func withPointers(values []reflect.Value, boxes []any) []reflect.Value {
	values = slices.Clone(values)
	for i, box := range boxes {
		if v := reflect.ValueOf(box); v.Kind() == reflect.Pointer && values[i].Kind() == reflect.UnsafePointer {
			values[i] = reflect.ValueOf(v.UnsafePointer())
		}
	}
	return values
}
