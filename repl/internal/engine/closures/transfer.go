package closures

import (
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/rtype"
)

// Every call copies and erases values, so this file is written for the inliner. A Transfer or an Eraser has a
// part for single words, which is inlined, and one for large values, which callers skip if it is nil. A
// method that did both would be too large to inline.

// fewWords is the size up to which a loop over words beats a call of the runtime.
const fewWords = 8

// A Transfer copies values between two frames.
type Transfer struct {
	Words WordCopies
	Large LargeCopies // nil if there are none
}

type (
	// WordCopies copy a word each.
	WordCopies []wordCopy
	// LargeCopies copy a whole value each.
	LargeCopies []largeCopy

	wordCopy struct {
		to, from uintptr
		pointer  bool
	}
	largeCopy struct {
		to, from uintptr
		layout   rtype.Layout
	}
)

// NewTransfer returns the transfer of each of from to its counterpart in to.
func NewTransfer(to, from []abi.Operand) (t Transfer) {
	for i, o := range from {
		if words(o.Shape) > fewWords {
			t.Large = append(t.Large, largeCopy{to[i].Offset, o.Offset, rtype.LayoutOf(o.Shape)})
			continue
		}
		first := len(t.Words)
		for at := uintptr(0); at < o.Shape.Size(); at += word {
			t.Words = append(t.Words, wordCopy{to: to[i].Offset + at, from: o.Offset + at})
		}
		for _, offset := range rtype.PointerOffsets(o.Shape) {
			t.Words[first+int(offset/word)].pointer = true
		}
	}
	return t
}

// Copy makes the copies.
func (copies WordCopies) Copy(to, from unsafe.Pointer) {
	for _, c := range copies {
		if to, from := unsafe.Add(to, c.to), unsafe.Add(from, c.from); c.pointer {
			*(*unsafe.Pointer)(to) = *(*unsafe.Pointer)(from)
		} else {
			*(*uintptr)(to) = *(*uintptr)(from)
		}
	}
}

// Copy makes the copies.
func (copies LargeCopies) Copy(to, from unsafe.Pointer) {
	for _, c := range copies {
		c.layout.Copy(unsafe.Add(to, c.to), unsafe.Add(from, c.from))
	}
}

// An Eraser clears the pointers in some of a frame's values.
type Eraser struct {
	Words WordErasures
	Spans SpanErasures // nil if there are none
}

type (
	// WordErasures clear the pointer at each offset.
	WordErasures []uintptr
	// SpanErasures clear runs of words.
	SpanErasures []span

	span struct{ offset, size uintptr }
)

// NewEraser returns the eraser of operands.
func NewEraser(operands []abi.Operand) (e Eraser) {
	for _, o := range operands {
		e.add(o)
	}
	return e
}

func (e *Eraser) add(o abi.Operand) {
	switch last := len(e.Spans) - 1; {
	case !rtype.HasPointers(o.Shape):
	case last >= 0 && e.Spans[last].offset+e.Spans[last].size == o.Offset:
		e.Spans[last].size += o.Shape.Size()
	case words(o.Shape) > fewWords || len(e.Words) >= fewWords:
		e.Spans = append(e.Spans, span{o.Offset, o.Shape.Size()})
	default:
		for _, offset := range rtype.PointerOffsets(o.Shape) {
			e.Words = append(e.Words, o.Offset+offset)
		}
	}
}

// Erase clears them in a frame.
func (offsets WordErasures) Erase(frame unsafe.Pointer) {
	for _, offset := range offsets {
		*(*unsafe.Pointer)(unsafe.Add(frame, offset)) = nil
	}
}

// Erase clears them in a frame.
func (spans SpanErasures) Erase(frame unsafe.Pointer) {
	for _, s := range spans {
		rtype.ClearWords(unsafe.Add(frame, s.offset), s.size)
	}
}
