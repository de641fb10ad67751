package closures

import (
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
)

// A place is an [ir.Place] in terms of offsets.
type place struct {
	route      ir.Route
	root       uintptr
	global     *unsafe.Pointer
	offset     uintptr
	nilSite    ir.SiteIndex
	subscripts []subscript
}

type subscript struct {
	index, stride uintptr
	length        int // -1 for the root's
	site          ir.SiteIndex
	unsigned      bool
}

func (c *compiler) place(p ir.Place) *place {
	_, offset, subscripts := p.Resolve()
	found := &place{route: p.Route, offset: offset, nilSite: p.Nil}
	if p.Route == ir.Global {
		found.global = (*unsafe.Pointer)(p.Root.Constant.UnsafePointer())
	} else {
		found.root = c.Offset(p.Root)
	}
	for _, s := range subscripts {
		found.subscripts = append(found.subscripts, subscript{c.Offset(s.Index), s.Stride, s.Length, s.Check, s.Unsigned})
	}
	return found
}

// direct reports whether the place has no index but that of its route. Steps reach such places with no call of locate.
func (p *place) direct() bool {
	return len(p.subscripts) == 0 || len(p.subscripts) == 1 && p.route == ir.Elements
}

// locate returns the place's address.
func (p *place) locate(fr *Frame) unsafe.Pointer {
	address := addressIn(fr, p.root)
	switch p.route {
	case ir.Pointer:
		if address = *(*unsafe.Pointer)(address); address == nil {
			return p.fail(fr)
		}
	case ir.Global:
		address = *p.global
	case ir.Elements:
		address = *(*unsafe.Pointer)(address)
	}
	for k := range p.subscripts {
		s := &p.subscripts[k]
		i, length := *at[int](fr, s.index), s.length
		if length < 0 {
			length = at[text](fr, p.root).Len
		}
		if uint(i) >= uint(length) {
			return s.fail(fr, i, length)
		}
		address = unsafe.Add(address, uintptr(i)*s.stride)
	}
	return unsafe.Add(address, p.offset)
}

// text is the first two words of a string or a slice, which are laid out alike.
type text struct {
	Data unsafe.Pointer
	Len  int
}

func (p *place) fail(fr *Frame) unsafe.Pointer {
	fr.Site = p.nilSite
	builtin.FailNil()
	return nil
}

func (s *subscript) fail(fr *Frame, i, length int) unsafe.Pointer {
	if fr.Site = s.site; s.unsigned {
		builtin.FailUnsignedIndex(uint(i), length)
	}
	builtin.FailIndex(i, length)
	return nil
}

// failed raises the panic for a step that has found p's pointer nil or its index out of range.
//
//go:noinline
func (p *place) failed(fr *Frame) Step {
	p.locate(fr)
	panic("unreachable")
}

// A mover makes the steps that copy values of one size, with pointers in the same words.
type mover interface {
	load(dst uintptr, from *place, next Step) Step
	store(to *place, x uintptr, next Step) Step
	append(dst, slice, x uintptr, ops *builtin.Slice, next Step) Step
	copy() func(dst, src unsafe.Pointer)
}

// typed moves values as a T.
type typed[T any] struct{}

//go:noinline
func (typed[T]) copy() func(dst, src unsafe.Pointer) {
	return func(dst, src unsafe.Pointer) { *(*T)(dst) = *(*T)(src) }
}

func (typed[T]) load(dst uintptr, p *place, next Step) Step {
	root, offset, global := p.root, p.offset, p.global
	switch {
	case !p.direct():
		return func(fr *Frame) Step { *at[T](fr, dst) = *(*T)(p.locate(fr)); return next }
	case p.route == ir.InRegister:
		from := root + offset
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, from); return next }
	case p.route == ir.Global:
		return func(fr *Frame) Step { *at[T](fr, dst) = *(*T)(unsafe.Add(*global, offset)); return next }
	case p.route == ir.Pointer:
		return func(fr *Frame) Step {
			if base := *at[unsafe.Pointer](fr, root); base != nil {
				*at[T](fr, dst) = *(*T)(unsafe.Add(base, offset))
				return next
			}
			return p.failed(fr)
		}
	}
	index, stride := p.subscripts[0].index, p.subscripts[0].stride
	return func(fr *Frame) Step {
		if s, i := at[text](fr, root), *at[uintptr](fr, index); i < uintptr(s.Len) {
			*at[T](fr, dst) = *(*T)(unsafe.Add(s.Data, i*stride+offset))
			return next
		}
		return p.failed(fr)
	}
}

func (m typed[T]) store(p *place, x uintptr, next Step) Step {
	root, offset, global := p.root, p.offset, p.global
	switch {
	case !p.direct():
		return func(fr *Frame) Step { *(*T)(p.locate(fr)) = *at[T](fr, x); return next }
	case p.route == ir.InRegister:
		return m.load(root+offset, &place{root: x}, next)
	case p.route == ir.Global:
		return func(fr *Frame) Step { *(*T)(unsafe.Add(*global, offset)) = *at[T](fr, x); return next }
	case p.route == ir.Pointer:
		return func(fr *Frame) Step {
			if base := *at[unsafe.Pointer](fr, root); base != nil {
				*(*T)(unsafe.Add(base, offset)) = *at[T](fr, x)
				return next
			}
			return p.failed(fr)
		}
	}
	index, stride := p.subscripts[0].index, p.subscripts[0].stride
	return func(fr *Frame) Step {
		if s, i := at[text](fr, root), *at[uintptr](fr, index); i < uintptr(s.Len) {
			*(*T)(unsafe.Add(s.Data, i*stride+offset)) = *at[T](fr, x)
			return next
		}
		return p.failed(fr)
	}
}

//go:noinline
func (typed[T]) append(dst, slice, x uintptr, _ *builtin.Slice, next Step) Step {
	return func(fr *Frame) Step { *at[[]T](fr, dst) = append(*at[[]T](fr, slice), *at[T](fr, x)); return next }
}

// untyped moves values of any shape, with a call of the runtime.
type untyped struct{ rtype.Layout }

func (m untyped) copy() func(dst, src unsafe.Pointer) { return m.Copy }

//go:noinline
func (m untyped) load(dst uintptr, p *place, next Step) Step {
	return func(fr *Frame) Step { m.Copy(addressIn(fr, dst), p.locate(fr)); return next }
}

//go:noinline
func (m untyped) store(p *place, x uintptr, next Step) Step {
	return func(fr *Frame) Step { m.Copy(p.locate(fr), addressIn(fr, x)); return next }
}

//go:noinline
func (untyped) append(dst, slice, x uintptr, ops *builtin.Slice, next Step) Step {
	return func(fr *Frame) Step {
		*at[rtype.Slice](fr, dst) = ops.AppendOne(*at[rtype.Slice](fr, slice), addressIn(fr, x))
		return next
	}
}
