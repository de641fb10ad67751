package vm

import (
	"go/token"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/syntax"
)

// A frame is a call in progress.
type frame struct {
	pc     *int // an index of code.Sites
	code   *Code
	caller *frame
	thread *thread

	deferred  []func()
	deferring bool
	panic     *panicking
}

type panicking struct {
	value any
	from  *frame
}

func (t *thread) newFrame(code *Code) *frame {
	fr := &frame{code: code, caller: t.top, thread: t}
	if stackInUse() > t.maxStack {
		t.overflow()
	}
	if !code.Wrapper {
		t.poll()
	}
	return fr
}

// execute runs the body and the deferred calls. It leaves a panic in fr.panic.
func (fr *frame) execute(run func([]reflect.Value) []reflect.Value, in []reflect.Value) []reflect.Value {
	fr.thread.top = fr
	defer fr.finish()
	return run(in)
}

// finish is deferred, and defers itself again around each deferred call, so
// that the rest run however that one ends.
func (fr *frame) finish() {
	t := fr.thread
	if value := recover(); value != nil {
		fr.panic = t.trackPanic(value, fr)
	}
	last := len(fr.deferred) - 1
	if last < 0 || t.skipDeferred {
		t.top = fr.caller
		return
	}
	call := fr.deferred[last]
	fr.deferred, fr.deferring = fr.deferred[:last], true
	defer fr.finish()
	call()
}

// trackPanic returns the record of a panic that has reached fr, which is a new
// one unless this same panic came out of a frame above.
func (t *thread) trackPanic(value any, fr *frame) *panicking {
	p := t.panic
	t.panic = nil
	if p != nil && *(*rtype.Words)(unsafe.Pointer(&p.value)) == *(*rtype.Words)(unsafe.Pointer(&value)) {
		return p
	}
	return &panicking{value, fr}
}

// written returns the nearest frame, from fr down, whose code a user wrote.
func (fr *frame) written() *frame {
	for fr != nil && fr.code.Wrapper {
		fr = fr.caller
	}
	return fr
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
	t := current()
	fr := &frame{code: new(Code), thread: t, deferred: calls}
	fr.execute(func([]reflect.Value) []reflect.Value { return nil }, nil)
	if fr.panic != nil {
		t.panic = fr.panic
		panic(fr.panic.value)
	}
}

// A DroppedError is what a statement panics with when it drops an error from one of kiln's functions.
type DroppedError struct {
	Callee string
	Err    error
}

func (e *DroppedError) Error() string { return e.Callee + " failed: " + e.Err.Error() }
func (e *DroppedError) Unwrap() error { return e.Err }

// Panic is the built-in panic.
func Panic(value any) {
	t := current()
	t.panic = &panicking{value, t.top}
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

func (fr *frame) site() token.Pos {
	if fr.pc == nil {
		return token.NoPos
	}
	return fr.code.Sites[*fr.pc]
}

// locate gives err the trace from fr down, and the innermost position in a cell
// unless it has one.
func (fr *frame) locate(err *fault.Error) *fault.Error {
	const most = 20 // frames, besides the outermost
	for previous := token.NoPos; fr != nil; fr = fr.caller {
		site, n := fr.site(), len(err.Trace)
		if site == token.NoPos {
			continue
		}
		if n > 0 && fr.caller != nil && (site == previous || n >= most) {
			err.Trace[n-1].Repeats++
			continue
		}
		position, origin := fr.code.Files.Locate(site)
		if origin == syntax.FromCell && err.Line == 0 {
			err.Position = position
		}
		if origin != syntax.Standard {
			err.Trace, previous = append(err.Trace, fault.Frame{Function: fr.code.Name, Position: position}), site
		}
	}
	return err
}

// Position returns the innermost line of a cell that the calling goroutine is running.
func Position() (fault.Position, bool) {
	found := new(fault.Error)
	if t := current(); t != nil {
		found = t.top.locate(found)
	}
	return found.Position, found.Line > 0
}
