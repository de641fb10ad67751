package vm

import (
	"go/token"
	"unsafe"

	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/syntax"
)

// A frame is a call in progress. Its parameters, results and registers follow it, as its body's layout says.
type frame struct {
	closures.Frame
	body   *body
	caller *frame // in a spare frame, this is the next spare one
	depth  int    // an estimate of the bytes of stack that this call and its callers use; see [body.cost]

	deferred  []func()
	deferring bool
	statement int32 // under a debugger, the site of the statement that began last
	panic     *panicking

	yaegi *yaegiFrame // while yaegi runs it
}

func frameOf(fr *closures.Frame) *frame { return (*frame)(unsafe.Pointer(fr)) }

func (fr *frame) thread() *thread { return (*thread)(unsafe.Pointer(fr.Poller)) }

func (fr *frame) at(offset uintptr) unsafe.Pointer { return unsafe.Add(unsafe.Pointer(fr), offset) }

// spareSlots is how many bodies a thread keeps frames for.
const spareSlots = 128

// spareFrame returns a frame for a call of b on top of a frame of that depth,
// or nil if the caller must use [thread.newFrame].
func (t *thread) spareFrame(b *body, depth int) *frame {
	spare := &t.spare[b.slot%spareSlots]
	fr := *spare
	if depth += b.cost; fr == nil || fr.body != b || depth > t.maxStack {
		return nil
	}
	*spare, fr.depth = fr.caller, depth
	return fr
}

func (t *thread) newFrame(b *body, depth int) *frame {
	if depth += b.cost; depth > t.maxStack {
		t.overflow()
	}
	// Any frames that are cached in this slot belong to another function.
	t.spare[b.slot] = nil
	fr := (*frame)(b.layout.New())
	fr.body, fr.Poller, fr.depth = b, &t.Poller, depth
	return fr
}

// keep saves the frame of a call that has returned, whose registers have been erased, for another.
// A call that panics leaves its frame as it is, for the trace.
func (t *thread) keep(fr *frame) {
	spare := &t.spare[fr.body.slot%spareSlots]
	fr.caller, *spare = *spare, fr
}

// written returns the nearest frame, from fr down, whose code a user wrote.
func (fr *frame) written() *frame {
	for fr != nil && fr.body.code.Wrapper {
		fr = fr.caller
	}
	return fr
}

func (fr *frame) siteIndex() ir.SiteIndex {
	if fr.yaegi != nil && fr.yaegi.pc != nil {
		return *fr.yaegi.pc
	}
	return fr.Site
}

func (fr *frame) site() token.Pos { return fr.body.code.Sites[fr.siteIndex()].Pos }

// locate gives err the trace from fr down, and the innermost position in a cell
// unless it has one.
func (fr *frame) locate(err *fault.Error) *fault.Error {
	const most = 20 // frames, besides the outermost
	for previous := token.NoPos; fr != nil; fr = fr.caller {
		site, n := fr.site(), len(err.Trace)
		if site == token.NoPos {
			continue
		}
		if n > 0 && fr.caller != nil && (site == previous || n >= most) {
			err.Trace[n-1].Repeats++
			continue
		}
		position, origin := fr.body.code.Files.Locate(site), fr.body.code.Files.Origin(site)
		if origin == syntax.FromCell && err.Line == 0 {
			err.Position = position
		}
		if origin != syntax.Standard {
			err.Trace, previous = append(err.Trace, fault.Frame{Function: fr.body.code.Name, Position: position}), site
		}
	}
	return err
}

// Position returns the innermost line of a cell that the calling goroutine is running.
func Position() (fault.Position, bool) {
	found := new(fault.Error)
	if t := current(); t != nil {
		found = t.top.locate(found)
	}
	return found.Position, found.Line > 0
}
