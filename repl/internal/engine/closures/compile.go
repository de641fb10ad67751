// Package closures compiles a lowered function to Go closures over one typed frame.
//
// Each instruction becomes a [Step] that knows the offsets of its operands in the
// frame, where constants lie too, and returns the step to run next. Jumps, labels
// and statement marks cost nothing. The steps that need a goroutine's state, such as
// calls, are made by the [Host].
//
// Small functions that make steps are marked go:noinline, because Go does not inline
// the calls inside a closure whose maker it has inlined.
package closures

import (
	"fmt"
	"go/token"
	"slices"
	"sync/atomic"
	"unsafe"

	"kiln/repl/internal/engine/ir"
)

// A Frame is the start of the memory of one call. Its registers follow, as a [Layout] says.
type Frame struct {
	Site   ir.SiteIndex // of the latest step that called or failed
	Poller *Poller
}

// A Poller tells the loops of one goroutine when to call [Host.Attend].
type Poller struct {
	PollsLeft int
	Alert     *atomic.Bool
}

// Due counts a poll, and reports whether the host wants attention.
func (p *Poller) Due() bool {
	p.PollsLeft--
	return p.PollsLeft < 0 || p.Alert.Load()
}

// A Step runs an instruction, and returns the next step, or nil at the function's end.
type Step func(*Frame) Step

// Run runs the steps from s on. Unrolling the loop to two steps saves a seventh of the time.
func (s Step) Run(fr *Frame) {
	for s != nil {
		if s = s(fr); s != nil {
			s = s(fr)
		}
	}
}

// A Host supplies what steps cannot do with their frame alone.
type Host struct {
	Call func(call *ir.Call, next Step) Step
	// Attend is called on the way back to a label, when the poller is due. It returns the step to go on at, or nil for the label's.
	Attend func(fr *Frame, to *ir.Label) Step
	// Statement, if not nil, makes a step for the start of each statement.
	Statement func(site ir.SiteIndex, next Step) Step
}

// A Program is a compiled function.
type Program struct {
	steps  []Step // by instruction, and then nil
	labels map[*ir.Label]int
}

// First returns the step that a call begins with.
func (p *Program) First() Step { return p.steps[0] }

// At returns the step that follows a label.
func (p *Program) At(label *ir.Label) Step { return p.steps[p.labels[label]] }

type compiler struct {
	*Program
	*Layout
	host Host
	body []ir.Instruction // without labels
}

// Compile compiles fn, whose registers layout has placed, and adds its constants to layout.
func Compile(fn *ir.Function, layout *Layout, host Host) *Program {
	c := &compiler{Program: &Program{labels: map[*ir.Label]int{}}, Layout: layout, host: host}
	for _, in := range fn.Body {
		if label, ok := in.(*ir.Label); ok {
			c.labels[label] = len(c.body)
		} else if _, ok := in.(*ir.Statement); !ok || host.Statement != nil {
			c.body = append(c.body, in)
		}
	}
	c.steps = make([]Step, len(c.body)+1)
	for i := range slices.Backward(c.body) {
		if c.steps[i] = c.countingLoop(i); c.steps[i] == nil {
			c.steps[i] = c.step(i, c.steps[i+1])
		}
	}
	return c.Program
}

func at[T any](fr *Frame, offset uintptr) *T { return (*T)(unsafe.Add(unsafe.Pointer(fr), offset)) }

func addressIn(fr *Frame, offset uintptr) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(fr), offset)
}

func (c *compiler) step(i int, next Step) Step {
	switch in := c.body[i].(type) {
	case *ir.Statement:
		return c.host.Statement(in.Site, next)
	case *ir.Safepoint:
		return c.safepoint(i, in.Site, next)
	case *ir.Jump:
		return c.target(i, in.To)
	case *ir.Branch:
		if in.Want {
			return c.branch(in.Condition, c.target(i, in.To), next)
		}
		return c.branch(in.Condition, next, c.target(i, in.To))
	case *ir.Call:
		return c.host.Call(in, next)
	case *ir.Unary:
		return arithmetics[in.X.Shape.Kind()].unary(in.Op, c.Offset(in.Dst), c.Offset(in.X), next)
	case *ir.Binary:
		return arithmetics[in.X.Shape.Kind()].binary(in, operands{c.Offset(in.Dst), c.Offset(in.X), c.Offset(in.Y)}, next)
	case *ir.Increase:
		return arithmetics[in.X.Shape.Kind()].increase(c.place(in.To), c.Offset(in.X), next)
	case *ir.Compare:
		if step := c.compareInts(in, next); step != nil {
			return step
		}
		return c.branch(in.Condition, setBool(c.Offset(in.Dst), true, next), setBool(c.Offset(in.Dst), false, next))
	case *ir.Convert:
		return conversion(in.Dst.Shape.Kind(), in.X.Shape.Kind(), c.Offset(in.Dst), c.Offset(in.X), next)
	}
	return c.memory(c.body[i], next)
}

// target returns the step at a label, for a jump from instruction i. Steps are made
// last to first, so that of an earlier label is looked up when the jump is taken.
func (c *compiler) target(i int, to *ir.Label) Step {
	step := &c.steps[c.labels[to]]
	if c.labels[to] > i {
		return *step
	}
	return func(*Frame) Step { return *step }
}

//go:noinline
func (c *compiler) safepoint(i int, site ir.SiteIndex, next Step) Step {
	step, attend := &next, c.host.Attend
	var label *ir.Label
	if jump, ok := c.instruction(i + 1).(*ir.Jump); ok {
		step, label = &c.steps[c.labels[jump.To]], jump.To
	}
	return func(fr *Frame) Step {
		if fr.Poller.Due() {
			fr.Site = site
			if other := attend(fr, label); other != nil {
				return other
			}
		}
		return *step
	}
}

func (c *compiler) instruction(i int) ir.Instruction {
	if i < len(c.body) {
		return c.body[i]
	}
	return nil
}

// branch returns a step that goes on at yes if the condition holds, and otherwise at no.
func (c *compiler) branch(cond ir.Condition, yes, no Step) Step {
	op, x := cond.Op, c.Offset(cond.X)
	if op == token.NEQ {
		op, yes, no = token.EQL, no, yes
	}
	if cond.Y == nil {
		return func(fr *Frame) Step {
			if *at[unsafe.Pointer](fr, x) == nil {
				return yes
			}
			return no
		}
	}
	y := c.Offset(cond.Y)
	switch op {
	case token.GTR:
		op, x, y = token.LSS, y, x
	case token.GEQ:
		op, x, y = token.LEQ, y, x
	}
	return arithmetics[cond.X.Shape.Kind()].branch(op, x, y, yes, no)
}

//go:noinline
func setBool(dst uintptr, value bool, next Step) Step {
	return func(fr *Frame) Step { *at[uint64](fr, dst) = boolWord(value); return next }
}

// boolWord returns the whole word of a register that holds b. Calls copy whole
// words, and a processor stalls when it reads more than has just been written.
func boolWord(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func unknown(what any) Step { panic(fmt.Sprintf("no step for %v", what)) }
