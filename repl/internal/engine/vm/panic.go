package vm

import (
	"fmt"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// A panicking is a panic under way. It passes through the frames of functions that defer
// nothing, and is caught and raised again by the others and wherever compiled code has called.
type panicking struct {
	value any
	from  *frame
	shown bool // the debugger has already stopped for it
}

// trackPanic returns the record of what recover has returned: nil, the record of
// the same panic from a frame above, or a new one.
func (t *thread) trackPanic(value any) *panicking {
	if value == nil {
		return nil
	}
	p := t.panic
	t.panic = nil
	if p == nil || *(*rtype.Words)(unsafe.Pointer(&p.value)) != *(*rtype.Words)(unsafe.Pointer(&value)) {
		p = &panicking{value: value, from: t.top}
	}
	if t.run.debugger() != nil && p.from != nil && p.from.body.byUser() { // The standard library recovers panics of its own.
		t.stopAtPanic(p, AllPanics)
	}
	return p
}

// failure returns the error of a panic that nothing has recovered.
func (p *panicking) failure() *fault.Error {
	err := p.from.locate(&fault.Error{Kind: fault.Panic, Value: p.value})
	err.Message = fmt.Sprint(p.value) // which may call a cell's method, and fail there
	if _, dropped := p.value.(*DroppedError); dropped {
		err.Kind, err.Message = fault.Dropped, err.Message+"\n\tto go on after such an error, assign it to a variable or to _"
	}
	return err
}

// runAndFinish runs a frame's steps and then its deferred calls, and goes on with any panic that they do not recover.
func (fr *frame) runAndFinish(first closures.Step) {
	func() {
		defer fr.finish()
		first.Run(&fr.Frame)
	}()
	// The stack was unwound to here, which keeps a deep panic's cost linear.
	if fr.deferring = false; fr.panic != nil {
		fr.thread().panic = fr.panic
		panic(fr.panic.value)
	}
}

// finish is deferred, and defers itself again around each deferred call, so
// that the rest run however that one ends.
func (fr *frame) finish() {
	t := fr.thread()
	if p := t.trackPanic(recover()); p != nil {
		fr.panic = p
	}
	t.top = fr
	last := len(fr.deferred) - 1
	if last < 0 || t.skipDeferred {
		return
	}
	call := fr.deferred[last]
	fr.deferred[last] = nil
	fr.deferred, fr.deferring = fr.deferred[:last], true
	defer fr.finish()
	call()
}

// Frame returns the call in progress.
func Frame() unsafe.Pointer { return unsafe.Pointer(current().top) }

// Defer adds a deferred call to a [Frame].
func Defer(fr unsafe.Pointer, call func()) {
	(*frame)(fr).deferred = append((*frame)(fr).deferred, call)
}

// TakeDeferred removes and returns the deferred calls of a [Frame].
func TakeDeferred(fr unsafe.Pointer) (calls []func()) {
	calls, (*frame)(fr).deferred = (*frame)(fr).deferred, nil
	return calls
}

// RunDeferred makes calls as a function that has deferred them does when it returns.
func RunDeferred(calls []func()) {
	nowhere := newBody(NewFunc(reflect.TypeFor[func()]()), &Code{Function: &ir.Function{Sites: make([]ir.Site, 1)}})
	fr := &frame{Frame: closures.Frame{Poller: &current().Poller}, body: nowhere, deferred: calls}
	fr.runAndFinish(nil)
}

// A DroppedError is what a statement panics with when it drops an error from one of kiln's functions.
type DroppedError struct {
	What string // such as "nn.Load failed"
	Err  error
}

func (e *DroppedError) Error() string { return e.What + ": " + e.Err.Error() }
func (e *DroppedError) Unwrap() error { return e.Err }

// Panic is the built-in panic.
func Panic(value any) {
	t := current()
	t.panic = &panicking{value: value, from: t.top}
	panic(value)
}

// Recover is the built-in recover.
func Recover() any {
	fr := current().top.written()
	if fr == nil || fr.panic != nil { // "defer recover()", run by the panic itself
		return nil
	}
	if fr = fr.caller.written(); fr == nil || !fr.deferring || fr.panic == nil {
		return nil
	}
	value := fr.panic.value
	fr.panic = nil
	return value
}
