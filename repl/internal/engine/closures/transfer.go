package closures

import (
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/rtype"
)

// fewWords is the size up to which a loop over words beats a call of the runtime.
const fewWords = 8

// A Transfer copies values between two frames.
type Transfer struct {
	scalars, pointers []wordPair
	large             []largePair
}

type wordPair struct{ to, from uintptr }

type largePair struct {
	wordPair
	layout rtype.Layout
}

// NewTransfer returns the transfer of each of from to its counterpart in to.
func NewTransfer(to, from []abi.Operand) (t Transfer) {
	for i, o := range from {
		if words(o.Shape) > fewWords {
			t.large = append(t.large, largePair{wordPair{to[i].Offset, o.Offset}, rtype.LayoutOf(o.Shape)})
			continue
		}
		pointers := rtype.PointerOffsets(o.Shape)
		for at := uintptr(0); at < o.Shape.Size(); at += word {
			if pair := (wordPair{to[i].Offset + at, o.Offset + at}); len(pointers) > 0 && pointers[0] == at {
				t.pointers, pointers = append(t.pointers, pair), pointers[1:]
			} else {
				t.scalars = append(t.scalars, pair)
			}
		}
	}
	return t
}

// Copy makes the transfer.
func (t *Transfer) Copy(to, from unsafe.Pointer) {
	for _, p := range t.scalars {
		*(*uintptr)(unsafe.Add(to, p.to)) = *(*uintptr)(unsafe.Add(from, p.from))
	}
	for _, p := range t.pointers {
		*(*unsafe.Pointer)(unsafe.Add(to, p.to)) = *(*unsafe.Pointer)(unsafe.Add(from, p.from))
	}
	for _, p := range t.large {
		p.layout.Copy(unsafe.Add(to, p.to), unsafe.Add(from, p.from))
	}
}

// An Eraser clears the pointers in some of a frame's values.
type Eraser struct {
	pointers []uintptr
	spans    []span
}

type span struct{ offset, size uintptr }

// NewEraser returns the eraser of operands.
func NewEraser(operands []abi.Operand) (e Eraser) {
	for _, o := range operands {
		e.add(o)
	}
	return e
}

func (e *Eraser) add(o abi.Operand) {
	switch last := len(e.spans) - 1; {
	case !rtype.HasPointers(o.Shape):
	case last >= 0 && e.spans[last].offset+e.spans[last].size == o.Offset:
		e.spans[last].size += o.Shape.Size()
	case words(o.Shape) > fewWords || len(e.pointers) >= fewWords:
		e.spans = append(e.spans, span{o.Offset, o.Shape.Size()})
	default:
		for _, offset := range rtype.PointerOffsets(o.Shape) {
			e.pointers = append(e.pointers, o.Offset+offset)
		}
	}
}

// Erase clears the pointers in a frame.
func (e *Eraser) Erase(frame unsafe.Pointer) {
	for _, offset := range e.pointers {
		*(*unsafe.Pointer)(unsafe.Add(frame, offset)) = nil
	}
	for _, s := range e.spans {
		rtype.ClearWords(unsafe.Add(frame, s.offset), s.size)
	}
}
