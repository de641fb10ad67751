package vm

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// A body is code that is ready to run, on yaegi or as closures.
type body struct {
	first  closures.Step
	layout *closures.Layout
	code   *Code
	fn     *Func
	byUser func() bool // [Code.byUser], remembered

	program *closures.Program // nil on yaegi
	marked  func() *body      // the one to run under a debugger; nil on yaegi

	env, resultBoxes []abi.Operand
	captures         closures.Transfer // from a func value to env
	registers        closures.Eraser
	cost             int  // the bytes of stack and heap that a call counts towards the limit on recursion
	slot             uint // in a thread's spare frames
}

var bodies atomic.Int64

func nextSlot() uint { return uint(bodies.Add(1) % spareSlots) }

// newBody lays out the part of a frame that calls fill in.
func newBody(fn *Func, code *Code) *body {
	b := &body{layout: closures.NewLayout(reflect.TypeFor[frame]()), code: code, fn: fn, slot: nextSlot(), byUser: sync.OnceValue(code.byUser)}
	b.layout.Add(slices.Collect(fn.shape.Ins()), code.Params)
	b.layout.Add(slices.Collect(fn.shape.Outs()), code.Results)
	b.env = b.layout.Add(ir.Shapes(code.Env), code.Env)
	b.resultBoxes = b.layout.Add(ir.Shapes(code.ResultBoxes), code.ResultBoxes)
	if len(b.env) > 0 {
		b.captures = closures.NewTransfer(b.env, fn.capturedOperands(ir.Shapes(code.Env)))
	}
	return b
}

// seal finishes a body whose own code begins at first.
func (b *body) seal(first closures.Step) *body {
	const callStack, wrapperStack, mostHeap = 256, 512, 64 << 10 // generous bounds; Go too keeps large variables off the stack
	b.first, b.cost = b.wrap(first), callStack+min(int(b.layout.Seal()), mostHeap)
	b.registers = b.layout.Eraser()
	if b.code.Defers || b.code.Observer != nil {
		b.cost += wrapperStack
	}
	return b
}

// wrap returns the step that a call begins with: first, inside what the function does before and after its own code.
func (b *body) wrap(first closures.Step) closures.Step {
	if b.code.Defers {
		first = b.withDeferredCalls(first)
	}
	if b.code.Observer != nil {
		first = b.observed(first)
	}
	return first
}

// compile promotes a function to closures.
func compile(fn *Func, code *Code) *body {
	b := newBody(fn, code)
	b.layout.AddRest(code.Registers)
	b.program = closures.Compile(code.Function, b.layout, closures.Host{Call: b.callStep, Attend: b.attend})
	b.marked = sync.OnceValue(b.withMarks)
	return b.seal(b.program.First())
}

// attend is [closures.Host.Attend]. A loop goes on with or without marks, as a debugger comes and goes.
func (b *body) attend(fr *closures.Frame, to *ir.Label) closures.Step {
	t := frameOf(fr).thread()
	switch t.attend(); {
	case to == nil:
		return nil
	case t.run.debugger() != nil:
		return b.marked().program.At(to)
	}
	return b.program.At(to)
}

// withDeferredCalls returns a step that runs first and then the calls that it has deferred.
func (b *body) withDeferredCalls(first closures.Step) closures.Step {
	layouts := make([]rtype.Layout, len(b.resultBoxes))
	for i, result := range b.fn.results {
		layouts[i] = rtype.LayoutOf(result.Shape)
	}
	return func(f *closures.Frame) closures.Step {
		fr := frameOf(f)
		for i, box := range b.resultBoxes {
			*(*unsafe.Pointer)(fr.at(box.Offset)) = layouts[i].New()
		}
		fr.runAndFinish(first)
		for i, box := range b.resultBoxes {
			layouts[i].Copy(fr.at(b.fn.results[i].Offset), *(*unsafe.Pointer)(fr.at(box.Offset)))
		}
		return nil
	}
}
