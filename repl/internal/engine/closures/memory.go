package closures

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// A footprint is a size, with a bit for each word that is a pointer.
type footprint struct{ size, pointers uintptr }

type scalarAndPointer struct {
	F0 uintptr
	F1 unsafe.Pointer
}

// movers has a mover for each common footprint. Their types are structs, not arrays: Go copies an array two
// words at a time, and the processor stalls on such a read if the words have just been written singly.
var movers = map[footprint]mover{
	{1, 0}: typed[uint8]{}, {2, 0}: typed[uint16]{}, {4, 0}: typed[uint32]{}, {8, 0}: typed[uint64]{},
	{16, 0}: typed[struct{ a, b uint64 }]{}, {24, 0}: typed[struct{ a, b, c uint64 }]{}, {32, 0}: typed[struct{ a, b, c, d uint64 }]{},
	{8, 0b1}: typed[unsafe.Pointer]{}, {16, 0b1}: typed[text]{}, {16, 0b11}: typed[rtype.Words]{}, {24, 0b1}: typed[rtype.Slice]{},
	{16, 0b10}: typed[scalarAndPointer]{},
}

const largestTyped = 32

func moverOf(shape reflect.Type) mover {
	if key := (footprint{size: shape.Size()}); key.size <= largestTyped {
		for _, offset := range rtype.PointerOffsets(shape) {
			key.pointers |= 1 << (offset / word)
		}
		if m, ok := movers[key]; ok {
			return m
		}
	}
	return untyped{rtype.LayoutOf(shape)}
}

// memory makes the step of an instruction that moves or allocates.
func (c *compiler) memory(in ir.Instruction, next Step) Step {
	switch in := in.(type) {
	case *ir.Move:
		return c.store(ir.RegisterPlace(in.Dst), in.X, next)
	case *ir.Store:
		return c.store(in.To, in.X, next)
	case *ir.Load:
		return moverOf(in.Dst.Shape).load(c.Offset(in.Dst), c.place(in.From), next)
	case *ir.Address:
		dst, p := c.Offset(in.Dst), c.place(in.Of)
		return func(fr *Frame) Step { *at[unsafe.Pointer](fr, dst) = p.locate(fr); return next }
	case *ir.Length:
		return c.length(in, next)
	case *ir.New:
		return c.allocate(c.Offset(in.Dst), in.X, next)
	case *ir.Interface:
		return c.makeInterface(in, next)
	case *ir.Append:
		return moverOf(in.X.Shape).append(c.Offset(in.Dst), c.Offset(in.Slice), c.Offset(in.X), builtin.SliceOf(in.X.Shape), next)
	case *ir.MapLoad:
		return c.mapLoad(in, next)
	case *ir.MapInsert:
		ops, site, dst, m, key := builtin.MapOf(in.Type), in.Site, c.Offset(in.Dst), c.Offset(in.Map), c.Offset(in.Key)
		return func(fr *Frame) Step {
			fr.Site = site
			*at[unsafe.Pointer](fr, dst) = ops.Insert(*at[unsafe.Pointer](fr, m), addressIn(fr, key))
			return next
		}
	}
	return unknown(reflect.TypeOf(in))
}

func (c *compiler) store(to ir.Place, x *ir.Value, next Step) Step {
	p := c.place(to)
	// A large zero is stored by clearing, since as a constant it would take that much room in every frame.
	if layout := rtype.LayoutOf(x.Shape); x.Zero && x.Shape.Size() > largestTyped {
		return func(fr *Frame) Step { layout.Clear(p.locate(fr), 1); return next }
	}
	return moverOf(x.Shape).store(p, c.Offset(x), next)
}

func (c *compiler) length(in *ir.Length, next Step) Step {
	dst, x := c.Offset(in.Dst), c.Offset(in.X)
	if in.X.Shape.Kind() == reflect.Map {
		return func(fr *Frame) Step { *at[int](fr, dst) = len(*at[map[int]int](fr, x)); return next }
	}
	return typed[uint64]{}.load(dst, &place{root: x, offset: unsafe.Offsetof(rtype.Slice{}.Cap)}, next)
}

// allocate returns a step that points dst to a new copy of x.
func (c *compiler) allocate(dst uintptr, x *ir.Value, next Step) Step {
	layout := rtype.LayoutOf(x.Shape)
	if x.Zero {
		return func(fr *Frame) Step { *at[unsafe.Pointer](fr, dst) = layout.New(); return next }
	}
	from, fill := c.Offset(x), moverOf(x.Shape).copy()
	return func(fr *Frame) Step {
		p := layout.New()
		fill(p, addressIn(fr, from))
		*at[unsafe.Pointer](fr, dst) = p
		return next
	}
}

func (c *compiler) makeInterface(in *ir.Interface, next Step) Step {
	dst, tag := c.Offset(in.Dst), c.Offset(in.Tag)
	if !rtype.Direct(in.X.Shape) {
		return c.allocate(dst+word, in.X, typed[unsafe.Pointer]{}.load(dst, &place{root: tag}, next))
	}
	x := c.Offset(in.X)
	return func(fr *Frame) Step {
		*at[rtype.Words](fr, dst) = rtype.Words{F0: *at[unsafe.Pointer](fr, tag), F1: *at[unsafe.Pointer](fr, x)}
		return next
	}
}

func (c *compiler) mapLoad(in *ir.MapLoad, next Step) Step {
	find, site, dst, m, key := builtin.MapOf(in.Type).Find, in.Site, c.Offset(in.Dst), c.Offset(in.Map), c.Offset(in.Key)
	found, missing := next, next
	if in.OK != nil {
		found, missing = setBool(c.Offset(in.OK), true, next), setBool(c.Offset(in.OK), false, next)
	}
	fill, layout := moverOf(in.Dst.Shape).copy(), rtype.LayoutOf(in.Dst.Shape)
	return func(fr *Frame) Step {
		fr.Site = site
		if elem := find(*at[unsafe.Pointer](fr, m), addressIn(fr, key)); elem != nil {
			fill(addressIn(fr, dst), elem)
			return found
		}
		layout.Clear(addressIn(fr, dst), 1)
		return missing
	}
}
