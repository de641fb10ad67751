package vm

import (
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// A callSite is a call in promoted code.
type callSite struct {
	site          ir.SiteIndex
	fn, method    uintptr // the offsets of Func in the frame, and of the method in an itab
	args, results closures.Transfer
	dead          closures.Eraser
	compiled      abi.Caller
	next          closures.Step
}

// callStep returns the step of a call. One of an interpreted function copies
// straight from frame to frame, and one of a compiled function goes through package abi.
//
//go:noinline
func (b *body) callStep(call *ir.Call, next closures.Step) closures.Step {
	args, results := b.layout.Operands(call.Args), b.layout.Operands(call.Results)
	if call.Quick {
		site, fn, caller := call.Site, call.Func.Constant.UnsafePointer(), abi.NewCaller(args, results)
		return func(fr *closures.Frame) closures.Step {
			fr.Site = site
			caller(fn, unsafe.Pointer(fr))
			return next
		}
	}
	s := &callSite{site: call.Site, fn: b.layout.Offset(call.Func), method: call.Method, dead: closures.NewEraser(b.layout.Operands(call.Dead)), next: next}
	if s.method != 0 {
		args = append([]abi.Operand{{Shape: rtype.PointerShape, Offset: s.fn + unsafe.Offsetof(rtype.Words{}.F1)}}, args...)
	}
	params, returned := operandsOf(abi.Shapes(args), abi.Shapes(results))
	s.args, s.results, s.compiled = closures.NewTransfer(params, args), closures.NewTransfer(results, returned), abi.NewCaller(args, results)

	// This is the hottest code of the engine, and is written so that all of its common path is inlined.
	return func(f *closures.Frame) closures.Step {
		fr, here := frameOf(f), unsafe.Pointer(f)
		t, fn := fr.thread(), *(*unsafe.Pointer)(fr.at(s.fn))
		if fr.Site = s.site; fn == nil {
			builtin.FailNil()
		}
		if s.dead.Words.Erase(here); s.dead.Spans != nil {
			s.dead.Spans.Erase(here)
		}
		c := (*funcValue)(fn)
		if s.method != 0 {
			fn = unsafe.Add(fn, s.method) // the address of an itab's entry is a func value
			c = (*funcValue)(rtype.Unstub(fn))
		}
		if !c.interpreted() {
			s.compiled(fn, here)
			t.resume()
			return s.next
		}

		d := c.fn.definition.Load()
		b := d.promoted.Load()
		if b == nil || t.Due() {
			b = t.begin(d)
		}
		callee := t.spareFrame(b, fr.depth)
		if callee == nil {
			callee = t.newFrame(b, fr.depth)
		}
		there := unsafe.Pointer(callee)
		s.args.Words.Copy(there, here)
		if b.captures.Words.Copy(there, unsafe.Pointer(c)); s.args.Large != nil || b.captures.Large != nil {
			s.args.Large.Copy(there, here)
			b.captures.Large.Copy(there, unsafe.Pointer(c))
		}
		callee.caller, t.top = fr, callee
		b.first.Run(&callee.Frame)
		t.top = fr
		if s.results.Words.Copy(here, there); s.results.Large != nil {
			s.results.Large.Copy(here, there)
		}
		if b.registers.Words.Erase(there); b.registers.Spans != nil {
			b.registers.Spans.Erase(there)
		}
		t.keep(callee)
		return s.next
	}
}
