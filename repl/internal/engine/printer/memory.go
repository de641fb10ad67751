package printer

import (
	"fmt"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// native reports whether yaegi's own expressions may reach into a value of that shape. Until
// the function returns yaegi keeps each of their steps, which would keep what a pointer in it
// points to alive, and it allocates room for each step's whole value on every call.
func native(shape reflect.Type) bool { return !rtype.HasPointers(shape) && small(shape) }

func small(shape reflect.Type) bool { return shape.Size() <= 256 }

// memory prints an instruction that moves or allocates.
func (p *printer) memory(in ir.Instruction) {
	switch in := in.(type) {
	case *ir.Load:
		p.load(in.Dst, in.From)
	case *ir.Store:
		p.store(in.To, in.X)
	case *ir.Increase:
		sum := p.newScratch(in.X.Shape)
		p.load(sum, in.To)
		p.emit("%v = %v + %v", sum, sum, in.X)
		p.store(in.To, sum)
	case *ir.Address:
		if text, ok := p.reach(in.Of); ok && in.Of.Route == ir.InRegister {
			p.emit("%v = %v(&%v)", in.Dst, p.typeName(rtype.PointerShape), text)
		} else {
			p.access(in.Of, func(at locator, args ...operand) { p.host(at.address, in.Dst, args...) })
		}
	case *ir.New:
		if layout := rtype.LayoutOf(in.X.Shape); in.X.Zero {
			p.host(layout.New, in.Dst)
		} else {
			p.host(func(x unsafe.Pointer) unsafe.Pointer { return clone(layout, x) }, in.Dst, p.borrowed(in.X))
		}
	case *ir.Interface:
		layout, direct := rtype.LayoutOf(in.X.Shape), rtype.Direct(in.X.Shape)
		p.host(func(tag, x unsafe.Pointer) rtype.Words {
			if direct {
				return rtype.Words{F0: tag, F1: *(*unsafe.Pointer)(x)}
			}
			return rtype.Words{F0: tag, F1: clone(layout, x)}
		}, in.Dst, p.operand(in.Tag), p.borrowed(in.X))
	case *ir.Append:
		if native(in.X.Shape) {
			p.emit("%v = append(%v, %v)", in.Dst, p.inRegister(in.Slice), p.inRegister(in.X))
		} else {
			p.host(builtin.SliceOf(in.X.Shape).AppendOne, in.Dst, p.operand(in.Slice), p.borrowed(in.X))
		}
	case *ir.MapLoad:
		p.mapLoad(in)
	case *ir.MapInsert:
		p.mark(in.Site)
		p.host(builtin.MapOf(in.Type).Insert, in.Dst, p.operand(in.Map), p.borrowed(in.Key))
	default:
		panic(fmt.Sprintf("no text for %T", in))
	}
}

func clone(layout rtype.Layout, x unsafe.Pointer) unsafe.Pointer {
	made := layout.New()
	layout.Copy(made, x)
	return made
}

func (p *printer) mapLoad(in *ir.MapLoad) {
	switch p.mark(in.Site); {
	case in.OK == nil && !rtype.Opaque(in.Type) && native(in.Dst.Shape):
		p.emit("%v = %v[%v]", in.Dst, p.inRegister(in.Map), in.Key)
	case in.OK == nil:
		get := builtin.MapOf(in.Type).Get
		p.host(func(m, key, elem unsafe.Pointer) { get(m, key, elem) }, nil, p.operand(in.Map), p.borrowed(in.Key), p.borrowed(in.Dst))
	default:
		p.host(builtin.MapOf(in.Type).Get, in.OK, p.operand(in.Map), p.borrowed(in.Key), p.borrowed(in.Dst))
	}
}

func (p *printer) load(dst *ir.Value, from ir.Place) {
	if text, ok := p.reach(from); ok {
		p.emit("%v = %v", dst, text)
		return
	}
	layout := rtype.LayoutOf(dst.Shape)
	p.access(from, func(at locator, args ...operand) {
		load := func(root unsafe.Pointer, i int, dst unsafe.Pointer) { layout.Copy(dst, at.address(root, i)) }
		p.host(load, nil, append(args, p.borrowed(dst))...)
	})
}

func (p *printer) store(to ir.Place, x *ir.Value) {
	if text, ok := p.reach(to); ok {
		p.emit("%v = %v", text, x)
		return
	}
	layout := rtype.LayoutOf(x.Shape)
	p.access(to, func(at locator, args ...operand) {
		if x.Zero {
			p.host(func(root unsafe.Pointer, i int) { layout.Clear(at.address(root, i), 1) }, nil, args...)
			return
		}
		store := func(root unsafe.Pointer, i int, x unsafe.Pointer) { layout.Copy(at.address(root, i), x) }
		p.host(store, nil, append(args, p.borrowed(x))...)
	})
}

// reach prints the checks that come before a use of a place, and returns its text if yaegi can reach it.
func (p *printer) reach(place ir.Place) (text string, ok bool) {
	_, _, subscripts := place.Resolve()
	for _, s := range subscripts {
		if s.Check != 0 {
			p.checkIndex(place.Root, s)
		}
	}
	p.mark(place.Nil)
	switch {
	case place.Route == ir.InRegister && (small(place.Start) || len(place.Path) == 0):
		text = p.text(p.inRegister(place.Root))
	case !native(place.Start) || place.Route == ir.Global:
		return "", false
	case place.Route == ir.Elements:
		text = p.text(p.inRegister(place.Root))
	default:
		text = fmt.Sprintf("%s(%s)", p.typeName(reflect.PointerTo(place.Start)), p.text(p.inRegister(place.Root)))
		if len(place.Path) == 0 {
			return "*" + text, true
		} else if place.Path[0].Index != nil {
			text = "(*" + text + ")"
		}
	}
	for _, part := range place.Path {
		if part.Index == nil {
			text += fmt.Sprint(".F", part.Field)
		} else {
			text += "[" + p.text(p.inRegister(part.Index)) + "]"
		}
	}
	return text, true
}

func (p *printer) checkIndex(root *ir.Value, s ir.Subscript) {
	i, length := p.operand(p.inRegister(s.Index)), operand{p.int(s.Length), intShape}
	if s.Length < 0 {
		length = p.operand(p.newScratch(intShape))
		p.emit("%v = len(%v)", length.text, p.inRegister(root))
	}
	var failure any = builtin.FailIndex
	if s.Unsigned {
		failure = builtin.FailUnsignedIndex
	}
	p.failIf(i.text+" >= "+length.text, s.Check, failure, i, length)
	if !s.Index.IsConstant() || s.Index.Constant.Int() < 0 {
		p.failIf(i.text+" < "+p.int(0), s.Check, failure, i, length)
	}
}

// A locator finds an address from a root and an index that is in range.
type locator struct {
	follows        bool // root points to the pointer to start from
	stride, offset uintptr
}

func (l locator) address(root unsafe.Pointer, i int) unsafe.Pointer {
	if l.follows {
		root = *(*unsafe.Pointer)(root)
	}
	if root == nil {
		builtin.FailNil()
	}
	return unsafe.Add(root, uintptr(i)*l.stride+l.offset)
}

// access reaches a place that yaegi cannot. It prints the calls for all subscripts but the last, and
// then calls use, which prints the final one from a locator and the arguments of its address method.
func (p *printer) access(place ir.Place, use func(at locator, args ...operand)) {
	_, offset, subscripts := place.Resolve()
	root := p.operand(place.Root)
	if place.Route == ir.InRegister || place.Route == ir.Elements {
		root = p.borrowed(place.Root)
	}
	at, index := locator{follows: place.Route == ir.Global || place.Route == ir.Elements}, operand{p.int(0), intShape}
	var partial *ir.Value
	for k, s := range subscripts {
		if k == 1 {
			partial = p.newScratch(rtype.PointerShape)
		}
		if k > 0 {
			p.host(at.address, partial, root, index)
			at, root = locator{}, p.operand(partial)
		}
		at.stride, index = s.Stride, p.operand(s.Index)
	}
	at.offset = offset
	if use(at, root, index); partial != nil {
		p.emit("%v = %v", partial, p.zero(partial.Shape))
	}
}
