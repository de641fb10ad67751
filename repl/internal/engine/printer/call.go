package printer

import (
	"reflect"
	"strings"
	"unsafe"

	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// An operand is the text of an argument or result, with its shape.
type operand struct {
	text  string
	shape reflect.Type
}

func (p *printer) operand(v *ir.Value) operand { return operand{p.text(v), v.Shape} }

// borrowed returns the address of v's register, for a call that does not keep it.
func (p *printer) borrowed(v *ir.Value) operand {
	return operand{"&" + p.text(p.inRegister(v)), reflect.PointerTo(v.Shape)}
}

func (p *printer) operands(values ...*ir.Value) (list []operand) {
	for _, v := range values {
		list = append(list, p.operand(v))
	}
	return list
}

func (p *printer) call(c *ir.Call) {
	for _, v := range c.Dead {
		p.emit("%v = %v", v, p.zero(v.Shape))
	}
	args, results := p.operands(c.Args...), p.operands(c.Results...)
	switch p.mark(c.Site); {
	case c.Method != 0:
		fn, receiver := p.newScratch(rtype.PointerShape), p.newScratch(rtype.PointerShape)
		iface := p.inRegister(c.Func)
		p.emit("%v = %v.F0", fn, iface)
		p.emit("%v = %v.F1", receiver, iface)
		p.host(locator{offset: c.Method}.address, fn, p.operand(fn), operand{p.int(0), intShape})
		p.callValue(fn, results, append(p.operands(receiver), args...))
		p.emit("%v = %v", receiver, p.zero(rtype.PointerShape))
	case c.Func.IsConstant() && !c.Func.Zero:
		p.callConstant(c.Func.Constant.UnsafePointer(), results, args)
	default:
		p.callValue(p.inRegister(c.Func), results, args)
	}
	if c.Resumes {
		p.notify(reflect.TypeFor[Resumption]())
	}
}

// host calls the Go function fn, whose parameters are passed as args are. result is nil if it has none.
func (p *printer) host(fn any, result *ir.Value, args ...operand) {
	var results []operand
	if result != nil {
		results = p.operands(result)
	}
	p.callConstant(rtype.FuncPointer(reflect.ValueOf(fn)), results, args)
}

func (p *printer) callValue(fn *ir.Value, results, args []operand) {
	p.invoke("(*"+p.typeName(reflect.PointerTo(funcShape(args, results)))+"("+p.text(fn)+"))", results, args)
}

func (p *printer) callConstant(fn unsafe.Pointer, results, args []operand) {
	shape := funcShape(args, results)
	p.invoke(p.symbol("K", [2]any{fn, shape}, rtype.FuncValue(fn, shape)), results, args)
}

func (p *printer) invoke(fn string, results, args []operand) {
	if len(results) == 0 {
		p.emit("%v(%v)", fn, join(args))
	} else {
		p.emit("%v = %v(%v)", join(results), fn, join(args))
	}
}

func funcShape(args, results []operand) reflect.Type {
	shapes := func(list []operand) (shapes []reflect.Type) {
		for _, o := range list {
			shapes = append(shapes, o.shape)
		}
		return shapes
	}
	return reflect.FuncOf(shapes(args), shapes(results), false)
}

func join(list []operand) string {
	texts := make([]string, len(list))
	for i, o := range list {
		texts[i] = o.text
	}
	return strings.Join(texts, ", ")
}
