package vm

import (
	"go/token"
	"go/types"
	"slices"
	"unsafe"

	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/ir"
)

// A StackFrame is a call as a debugger shows it. It is valid while its goroutine is stopped, or for good after a panic has ended that.
type StackFrame struct {
	Function string // "" for a cell's own statements
	fault.Position
	Path string // of the cell or file
	// Site is the same for frames at one place in one function, which have the same Locals but for their addresses.
	Site   *ir.Site
	Locals []Local // earliest first, without those that others shadow
}

// A Local is a variable in a [StackFrame].
type Local struct {
	Name    string
	Type    types.Type
	Address unsafe.Pointer
}

// visible returns the nearest frame, from fr down, that a debugger shows, or nil.
func (fr *frame) visible() *frame {
	for fr != nil && (fr.site() == token.NoPos || !fr.body.byUser()) {
		fr = fr.caller
	}
	return fr
}

// stack describes the visible frames from fr down.
func (fr *frame) stack() (frames []StackFrame) {
	const most = 1000
	for fr = fr.visible(); fr != nil && len(frames) < most; fr = fr.caller.visible() {
		frames = append(frames, fr.describe())
	}
	return frames
}

func (fr *frame) describe() StackFrame {
	code, index := fr.body.code, fr.siteIndex()
	described := StackFrame{Function: code.Name, Position: code.Files.Locate(fr.site()), Path: code.Files.Path(fr.site()), Site: &code.Sites[index]}
	for _, v := range code.InScope(index) {
		described.Locals = slices.DeleteFunc(described.Locals, func(outer Local) bool { return outer.Name == v.Object.Name() })
		if address := fr.addressOf(v); address != nil {
			described.Locals = append(described.Locals, Local{v.Object.Name(), v.Type, address})
		}
	}
	return described
}

// addressOf returns where a variable is, or nil if yaegi has returned and only deferred calls are left.
func (fr *frame) addressOf(v *ir.Variable) (address unsafe.Pointer) {
	switch {
	case fr.body.program != nil:
		address = fr.at(fr.body.layout.Offset(v.Register))
	case fr.yaegi != nil:
		address = fr.yaegi.variables[slices.Index(fr.body.code.Variables, v)]
	}
	if v.Boxed && address != nil {
		return *(*unsafe.Pointer)(address)
	}
	return address
}
