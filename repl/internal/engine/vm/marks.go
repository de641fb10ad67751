package vm

import (
	"context"

	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/syntax"
)

// withMarks compiles a promoted body again, with steps that consult the debugger before each statement
// and after each call. The two share a layout, so a call that is under way can change from one to the other.
func (b *body) withMarks() *body {
	if !b.byUser() {
		return b
	}
	lines := make([]line, len(b.code.Sites))
	host := closures.Host{Attend: b.attend}
	host.Statement = func(site ir.SiteIndex, next closures.Step) closures.Step {
		pos := b.code.Sites[site].Pos
		lines[site] = line{b.code.Files.Path(pos), b.code.Files.Locate(pos).Line}
		return func(f *closures.Frame) closures.Step {
			fr := frameOf(f)
			previous := ir.SiteIndex(fr.statement)
			fr.Site, fr.statement = site, int32(site)
			// Sites are numbered in the order of the source, so one that is not later begins another iteration of a loop.
			fr.atStatement(lines[site], site <= previous || lines[site].number != lines[previous].number)
			return next
		}
	}
	host.Call = func(call *ir.Call, next closures.Step) closures.Step {
		if call.Quick {
			return b.callStep(call, next)
		}
		return b.callStep(call, func(f *closures.Frame) closures.Step {
			frameOf(f).afterCall()
			return next
		})
	}
	marked := *b
	marked.program, marked.slot = closures.Compile(b.code.Function, b.layout, host), nextSlot()
	marked.first = b.wrap(func(f *closures.Frame) closures.Step {
		frameOf(f).statement = 0
		return marked.program.First()
	})
	return &marked
}

// byUser reports whether a user wrote the code, so that a debugger shows it.
func (c *Code) byUser() bool {
	return !c.Wrapper && len(c.Sites) > 1 && c.Files.Origin(c.Sites[1].Pos) != syntax.Standard
}

// atStatement stops before a statement if there is cause to. newLine is false if the frame's previous one began the line.
func (fr *frame) atStatement(at line, newLine bool) {
	t := fr.thread()
	d := t.run.debugger()
	if d == nil {
		return
	}
	causes := func() (breakpoint Breakpoint, stepped bool) {
		if !newLine {
			return nil, false
		}
		return (*d.breakpoints.Load())[at], d.step.Load().endsAtStatement(fr)
	}
	if breakpoint, stepped := causes(); breakpoint == nil && !stepped && !d.pausing.Load() && !d.halted.Load() {
		return
	}
	d.halt(t, func(ctx context.Context) {
		// The user may have changed the causes while another goroutine was stopped.
		switch breakpoint, stepped := causes(); {
		case breakpoint != nil && breakpoint(ctx, fr.describe()):
			d.stop(ctx, t, fr, AtBreakpoint, nil)
		case stepped:
			d.stop(ctx, t, fr, AfterStep, nil)
		case d.pausing.Load():
			d.stop(ctx, t, fr, AtPause, nil)
		}
	})
	t.leaveIfStopped()
}

// afterCall stops in the middle of a statement, if a step has left the function that it began in.
func (fr *frame) afterCall() {
	t := fr.thread()
	if d := t.run.debugger(); d != nil {
		if s := d.step.Load(); s != nil && s.callers[fr] {
			t.stopHere(AfterStep)
		}
	}
}

// A step is a motion under way. It never changes.
type step struct {
	motion  Motion
	thread  *thread
	from    *frame
	code    *Code // of from
	callers map[*frame]bool
}

func newStep(t *thread, top *frame, motion Motion) *step {
	from := top.visible()
	s := &step{motion: motion, thread: t, from: from, code: from.body.code, callers: map[*frame]bool{}}
	for fr := from.caller.visible(); fr != nil; fr = fr.caller.visible() {
		s.callers[fr] = true
	}
	return s
}

// endsAtStatement reports whether s, which may be nil, has gone far enough when a frame begins a line.
func (s *step) endsAtStatement(fr *frame) bool {
	switch {
	case s == nil:
		return false
	case fr.thread() != s.thread:
		return fr.continues(s.thread) && (s.motion != StepOut || !s.thread.run.yieldsTurn)
	case s.motion == StepIn || s.callers[fr]:
		return true
	case s.motion == StepOut:
		return false
	case fr == s.from || fr.body.code.LoopIn == s.code.Function:
		return true
	}
	// The function has returned to compiled code, such as a trainer, which has called another or the same again.
	caller := fr.caller.visible()
	return caller == nil || s.callers[caller]
}

// continues reports whether, to the user, a frame goes on with the work of another thread. Each step
// of a trainer in the background has a thread of its own, and so has the Go after each magic in a cell.
func (fr *frame) continues(earlier *thread) bool {
	t := fr.thread()
	if t.role != mainThread || earlier.role != mainThread || t.run.yieldsTurn != earlier.run.yieldsTurn {
		return false
	}
	return !t.run.yieldsTurn || fr.body.code.Name == ""
}
