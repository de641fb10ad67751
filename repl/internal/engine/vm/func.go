// Package vm is the run-time system of lowered code.
//
// A function starts on yaegi, and is promoted to closures if it loops or is called
// often ([Promotion]). Either way it computes with shapes (see package rtype), and
// all else is done here: calls and closures ([Func]), defer, panic and recover
// (frame), goroutines and interrupts ([Machine]), channels, and breakpoints ([Debugger]).
package vm

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/printer"
	"kiln/repl/internal/engine/syntax"
)

// Code is the body of a function.
type Code struct {
	*ir.Function
	Name  string
	Files *syntax.Files
	// Wrapper marks code that no user wrote, which traces and recover see through.
	Wrapper bool
	// LoopIn is the enclosing function, if the code is the body of a range-over-func loop.
	LoopIn *ir.Function
	// Observer, if not nil, is told of calls. TrueType is then the method's, receiver first.
	Observer *Observer
	TrueType reflect.Type
}

// A Promotion says which functions are compiled to closures.
type Promotion int

// The promotions.
const (
	PromoteHot  Promotion = iota // those that loop, have an Observer, or have been called hotCalls times
	PromoteNone                  // for tests, in which yaegi is the reference
	PromoteAll
)

const hotCalls = 8

// A Func is a function whose body is made when first needed and can be replaced.
type Func struct {
	definition atomic.Pointer[definition]

	shape           reflect.Type
	params, results []abi.Operand   // in a frame, where they lie alike for all functions of one shape
	in, out         *abi.Assignment // both nil if calls from compiled code need reflection
}

// A definition is one body of a Func, in the forms that it has been needed in.
type definition struct {
	promoted atomic.Pointer[body]
	calls    atomic.Int32

	load                  func() (*Code, *fault.Error)
	interpreted, compiled func() (*body, error)
}

// NewFunc returns a function with no body yet.
func NewFunc(shape reflect.Type) *Func {
	f := &Func{shape: shape}
	f.params, f.results = operandsOf(slices.Collect(shape.Ins()), slices.Collect(shape.Outs()))
	if in, out := abi.Assign(f.params), abi.Assign(f.results); in != nil && out != nil {
		f.in, f.out = in, out
	}
	return f
}

// operandsOf returns where the parameters and results of a function lie in its frames.
func operandsOf(in, out []reflect.Type) (params, results []abi.Operand) {
	params, end := closures.Sequence(unsafe.Sizeof(frame{}), in)
	results, _ = closures.Sequence(end, out)
	return params, results
}

// Define sets the body for all later calls, which ask load for it. It must return the same each time.
func (f *Func) Define(load func() (*Code, *fault.Error)) {
	lazily := func(build func(*Func, *Code) *body) func() (*body, error) {
		return sync.OnceValues(func() (b *body, err error) {
			defer func() {
				if r := recover(); r != nil {
					err = fmt.Errorf("%v", r)
				}
			}()
			code, _ := load()
			return build(f, code), nil
		})
	}
	f.definition.Store(&definition{load: load, interpreted: lazily(interpret), compiled: lazily(compile)})
}

// begin returns the body for a call of d. It is the slow path, taken when d has not been promoted or the thread's poll is due.
func (t *thread) begin(d *definition) *body {
	b := d.promoted.Load()
	if b == nil {
		b = t.choose(d)
	}
	if b.marked != nil && t.run.debugger() != nil {
		b = b.marked()
	}
	if !b.code.Wrapper {
		t.poll()
	}
	return b
}

// choose returns a body for a definition that has not been promoted, and promotes it if it is time.
func (t *thread) choose(d *definition) *body {
	code, failure := d.load()
	if failure != nil {
		t.fail(failure)
	}
	promotion := t.run.machine.promotion
	promote := promotion == PromoteAll || promotion == PromoteHot && (d.calls.Add(1) >= hotCalls || code.Observer != nil || code.Loops())
	build := d.interpreted
	if promote = promote || !printer.Fits(code.Function) || t.run.debugger() != nil; promote {
		build = d.compiled
	}
	b, err := build()
	if err != nil {
		t.fail(&fault.Error{Kind: fault.Unsupported, Message: "the interpreter cannot run this: " + err.Error()})
	}
	if promote {
		d.promoted.Store(b)
	}
	return b
}
