// Package printer writes a lowered function in the small subset of Go that yaegi gets right:
// a flat list of assignments, gotos and calls, with no untyped constant or nested expression.
//
//	L1: if r3 < r2 {} else { goto L2 }
//	    r4 = r1[r3]
//	    pc = K1
//	    r5 = K2(r4)
//	    r0 = r0 + r5
//	    r3 = r3 + K4
//	    _ = T3(pc)
//	    goto L1
//
// T and K name the types and constants that are handed to yaegi with the text, and pc holds the latest site.
package printer

import (
	"fmt"
	"go/token"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// Printed code signals to package vm by a conversion to one of these types. yaegi lets its
// host implement conversions, and one costs far less than a call.
type (
	// Entry gives the address of the variable pc, from which a trace reads the site of the call in progress.
	Entry int
	// Exposure gives the address of each of the function's variables in turn, for a debugger.
	Exposure unsafe.Pointer
	// Safepoint lets an interrupt stop the goroutine.
	Safepoint int
	// Resumption follows a call of what may be compiled code; see [ir.Call.Resumes].
	Resumption int
)

// MostParameters is safely within what reflect allows a function.
const MostParameters = 100

type printer struct {
	lines   []string
	symbols map[string]reflect.Value
	named   map[any]string
	scratch []*ir.Value // registers of the printer's own
	first   int         // the index of the first of those
	pcIs    ir.SiteIndex
	usesPC  bool
}

// Fits reports whether fn has few enough captured variables for yaegi to take them as parameters.
func Fits(fn *ir.Function) bool {
	return len(fn.Env)+len(fn.ResultBoxes)+len(fn.Params)+len(fn.Results) <= MostParameters
}

// Print returns the source of a function F, and the symbols that it names. F takes
// fn's Env, ResultBoxes and Params, and then more parameters that a call leaves out.
func Print(fn *ir.Function) (source string, symbols map[string]reflect.Value) {
	p := &printer{symbols: map[string]reflect.Value{}, named: map[any]string{}, first: len(fn.Registers)}
	for _, v := range fn.Variables {
		p.emit("_ = %v(%v)", p.typeName(reflect.TypeFor[Exposure]()), "&"+p.text(v.Register))
	}
	for _, in := range fn.Body {
		p.instruction(in)
	}
	declare := func(registers []*ir.Value) (list []string) {
		for _, v := range registers {
			list = append(list, p.text(v)+" "+p.typeName(v.Shape))
		}
		return list
	}
	given := slices.Concat(fn.Env, fn.ResultBoxes, fn.Params)
	others := slices.DeleteFunc(slices.Concat(fn.Registers, p.scratch), func(v *ir.Value) bool {
		return slices.Contains(given, v) || slices.Contains(fn.Results, v)
	})
	// The other registers are parameters too, as far as reflect allows, because yaegi allocates a declared variable twice.
	params, scratch := declare(given), append([]string{"pc " + p.typeName(intShape)}, declare(others)...)
	n := min(max(MostParameters-len(params)-len(fn.Results), 0), len(scratch))
	lines := []string{fmt.Sprintf("func F(%s) (%s) {", strings.Join(append(params, scratch[:n]...), ", "), strings.Join(declare(fn.Results), ", "))}
	for _, declaration := range scratch[n:] {
		lines = append(lines, "var "+declaration)
	}
	if p.usesPC {
		lines = append(lines, fmt.Sprintf("_ = %s(pc)", p.typeName(reflect.TypeFor[Entry]())))
	}
	lines = append(append(lines, p.lines...), "{}", "}\n") // a return that two jumps reach makes yaegi loop
	return strings.Join(lines, "\n"), p.symbols
}

var intShape = reflect.TypeFor[int]()

// emit adds a line, with the text of any values among args.
func (p *printer) emit(format string, args ...any) {
	for i, arg := range args {
		if v, ok := arg.(*ir.Value); ok {
			args[i] = p.text(v)
		}
	}
	p.lines = append(p.lines, fmt.Sprintf(format, args...))
}

func (p *printer) symbol(prefix string, key any, v reflect.Value) string {
	name, ok := p.named[key]
	if !ok {
		name = prefix + strconv.Itoa(len(p.symbols))
		p.symbols[name], p.named[key] = v, name
	}
	return name
}

func (p *printer) typeName(shape reflect.Type) string {
	return p.symbol("T", shape, reflect.Zero(reflect.PointerTo(shape)))
}

// text returns the name of a value. A view is first copied to a register.
func (p *printer) text(v *ir.Value) string {
	switch {
	case v.IsConstant():
		return p.symbol("K", v, v.Constant)
	case v.Whole != nil:
		v = p.inRegister(v)
	}
	return "r" + strconv.Itoa(v.Index)
}

func (p *printer) int(n int) string { return p.symbol("K", n, reflect.ValueOf(n)) }

func (p *printer) zero(shape reflect.Type) string {
	return p.symbol("K", [1]reflect.Type{shape}, reflect.Zero(shape))
}

func (p *printer) newScratch(shape reflect.Type) *ir.Value {
	p.scratch = append(p.scratch, &ir.Value{Shape: shape, Index: p.first + len(p.scratch)})
	return p.scratch[len(p.scratch)-1]
}

// inRegister copies a constant or a view to a register. yaegi would fold an operation on a constant by its own rules.
func (p *printer) inRegister(v *ir.Value) *ir.Value {
	if !v.IsConstant() && v.Whole == nil {
		return v
	}
	register := p.newScratch(v.Shape)
	switch {
	case v.IsConstant():
		p.emit("%v = %v", register, v)
	case v.Path == nil:
		p.emit("%v = len(%v)", register, p.inRegister(v.Whole))
	default:
		p.load(register, ir.Place{Root: v.Whole, Start: v.Whole.Shape, Path: v.Path})
	}
	return register
}

// mark records, for a panic in the next line, where in the source it is.
func (p *printer) mark(site ir.SiteIndex) {
	if site != 0 && site != p.pcIs {
		p.pcIs, p.usesPC = site, true
		p.emit("pc = %v", p.int(int(site)))
	}
}

func (p *printer) notify(event reflect.Type) { p.emit("_ = %v(pc)", p.typeName(event)) }

// failIf calls a function that panics, under a condition.
func (p *printer) failIf(condition string, site ir.SiteIndex, failure any, args ...operand) {
	pcIs := p.pcIs
	p.emit("if %v {", condition)
	p.mark(site)
	p.host(failure, nil, args...)
	p.emit("}")
	p.pcIs = pcIs
}

func (p *printer) instruction(in ir.Instruction) {
	switch in := in.(type) {
	case *ir.Statement:
	case *ir.Safepoint:
		p.mark(in.Site)
		p.notify(reflect.TypeFor[Safepoint]())
	case *ir.Label:
		if last := len(p.lines) - 1; last >= 0 && strings.HasSuffix(p.lines[last], ":") {
			p.emit("{}") // yaegi cannot label a label
		}
		p.emit("L%d:", in.Index)
		p.pcIs = 0
	case *ir.Jump:
		p.emit("goto L%d", in.To.Index)
	case *ir.Branch:
		if condition := p.condition(in.Condition); in.Want {
			p.emit("if %v { goto L%d }", condition, in.To.Index)
		} else {
			p.emit("if %v {} else { goto L%d }", condition, in.To.Index)
		}
	case *ir.Call:
		p.call(in)
	case *ir.Move:
		p.emit("%v = %v", in.Dst, in.X)
	case *ir.Unary:
		p.emit("%v = %v%v", in.Dst, in.Op, p.inRegister(in.X))
	case *ir.Binary:
		p.binary(in)
	case *ir.Compare:
		p.emit("%v = %v", in.Dst, p.condition(in.Condition))
	case *ir.Convert:
		p.emit("%v = %v(%v)", in.Dst, p.typeName(in.Dst.Shape), p.inRegister(in.X))
	case *ir.Length:
		p.emit("%v = %v(%v)", in.Dst, map[reflect.Kind]string{reflect.Map: "len", reflect.Slice: "cap"}[in.X.Shape.Kind()], p.inRegister(in.X))
	default:
		p.memory(in)
	}
}

func (p *printer) condition(c ir.Condition) string {
	x := p.text(p.inRegister(c.X))
	switch {
	case c.Y != nil:
		return fmt.Sprint(x, " ", c.Op, " ", p.text(c.Y))
	case c.X.Shape == rtype.InterfaceShape:
		tag := p.newScratch(rtype.PointerShape)
		p.emit("%v = %v.F0", tag, x)
		return fmt.Sprint(p.text(tag), " ", c.Op, " ", p.zero(rtype.PointerShape))
	}
	return fmt.Sprint(x, " ", c.Op, " nil")
}

func (p *printer) binary(in *ir.Binary) {
	x, y := in.X, in.Y
	if shift := in.Op == token.SHL || in.Op == token.SHR; shift && y.Shape.Kind() == reflect.Int64 {
		y = p.inRegister(y)
		p.failIf(p.text(y)+" < "+p.zero(y.Shape), in.Site, builtin.FailShift, p.operand(y))
	} else {
		p.mark(in.Site)
	}
	if y.IsConstant() {
		x = p.inRegister(x)
	}
	p.emit("%v = %v %v %v", in.Dst, x, in.Op, y)
}
