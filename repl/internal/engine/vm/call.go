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
	fn            uintptr // the offset of the func value
	args, results closures.Transfer
	dead          closures.Eraser
	compiled      abi.Caller
}

// callStep returns the step of a call. One of an interpreted function copies
// straight from frame to frame, and one of a compiled function goes through package abi.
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
	params, returned := operandsOf(ir.Shapes(call.Args), ir.Shapes(call.Results))
	s := &callSite{
		site: call.Site, fn: b.layout.Offset(call.Func), dead: closures.NewEraser(b.layout.Operands(call.Dead)),
		args: closures.NewTransfer(params, args), results: closures.NewTransfer(results, returned), compiled: abi.NewCaller(args, results),
	}
	return func(f *closures.Frame) closures.Step {
		fr := frameOf(f)
		t, fn := fr.thread(), *(*unsafe.Pointer)(fr.at(s.fn))
		if fr.Site = s.site; fn == nil {
			builtin.FailNil()
		}
		s.dead.Erase(unsafe.Pointer(fr))
		c := (*funcValue)(rtype.Unstub(fn))
		if !c.interpreted() {
			s.compiled(fn, unsafe.Pointer(fr))
			t.resume()
			return next
		}
		b, first := t.begin(c.fn.definition.Load())
		callee := t.newFrame(b, fr.depth)
		s.args.Copy(unsafe.Pointer(callee), unsafe.Pointer(fr))
		if len(b.env) > 0 {
			b.captures.Copy(unsafe.Pointer(callee), unsafe.Pointer(c))
		}
		callee.caller, t.top = fr, callee
		first.Run(&callee.Frame)
		t.top = fr
		s.results.Copy(unsafe.Pointer(fr), unsafe.Pointer(callee))
		t.recycle(callee)
		return next
	}
}
