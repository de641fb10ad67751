package ir

import (
	"go/token"
	"reflect"
	"slices"
)

// An Instruction is one of the types of this file.
type Instruction interface {
	// operands returns the registers that it sets whole, and the values that it reads. Either may hold nils.
	operands() (sets, reads []*Value)
}

// A Result is the one register that an instruction sets, which may also be one that it reads.
type Result struct{ Dst *Value }

// Retarget makes the instruction set another register.
func (r *Result) Retarget(dst *Value) { r.Dst = dst }

func (r *Result) from(reads ...*Value) (_, _ []*Value) { return []*Value{r.Dst}, reads }

// A Condition is X Op Y, of numbers, strings, booleans or pointers. With no Y,
// the first word of a slice, map or interface is compared with nil.
type Condition struct {
	X  *Value
	Op token.Token
	Y  *Value
}

// Control.
type (
	// A Statement marks where one begins. A loop's is reached on every iteration.
	Statement struct{ Site SiteIndex }
	// A Safepoint is where a loop can be interrupted. Every backward jump passes one.
	Safepoint struct{ Site SiteIndex }
	// A Label is a place to jump to.
	Label struct{ Index int }
	// A Jump goes to a label.
	Jump struct{ To *Label }
	// A Branch goes to a label if the condition is as wanted.
	Branch struct {
		Condition
		Want bool
		To   *Label
	}
	// A Call calls a func value as one that takes and returns the shapes of its operands.
	Call struct {
		Func          *Value
		Args, Results []*Value
		Site          SiteIndex
		// Method, if not 0, says that Func is an interface: it is the offset in the itab
		// of the method to call, which gets the interface's second word before Args.
		Method uintptr
		// Borrowed has registers whose addresses the callee is given, and does not keep.
		Borrowed []*Value
		// Quick says that the callee neither blocks nor runs the user's code.
		Quick bool
		// Resumes says that the callee may be compiled code. If that blocks through an interrupt, the
		// session goes on without the cell, which must then stop as soon as the call returns.
		Resumes bool
		// Dead has registers to clear first, so that they keep nothing alive. See [Function.MarkDead].
		Dead []*Value
	}
)

// Computing.
type (
	// A Move copies a value.
	Move struct {
		Result
		X *Value
	}
	// A Unary is Op X.
	Unary struct {
		Result
		Op token.Token
		X  *Value
	}
	// A Binary is X Op Y, other than a comparison. The count of a shift is an int64 or a uint64.
	Binary struct {
		Result
		X    *Value
		Op   token.Token
		Y    *Value
		Site SiteIndex // of a division by zero or a negative count
	}
	// A Compare gives a condition's value.
	Compare struct {
		Result
		Condition
	}
	// A Convert converts between numeric types.
	Convert struct {
		Result
		X *Value
	}
	// A Length is len of a map, or cap of a slice.
	Length struct {
		Result
		X *Value
	}
)

// Memory.
type (
	// A Load reads a place.
	Load struct {
		Result
		From Place
	}
	// A Store writes a place.
	Store struct {
		To Place
		X  *Value
	}
	// An Increase is To += X, of numbers.
	Increase struct {
		To Place
		X  *Value
	}
	// An Address points to a place. A register's address may be used only by the next Call, which lists it as Borrowed.
	Address struct {
		Result
		Of Place
	}
	// A New points to a new copy of X.
	New struct {
		Result
		X *Value
	}
	// An Interface is an interface value whose first word is Tag, and which holds X.
	Interface struct {
		Result
		Tag, X *Value
	}
	// An Append is append(Slice, X).
	Append struct {
		Result
		Slice, X *Value
	}
	// A MapLoad is Map[Key]. OK, if not nil, is set to whether the key is there.
	MapLoad struct {
		Result
		OK *Value
		Entry
	}
	// A MapInsert points to Map[Key], which it adds if need be.
	MapInsert struct {
		Result
		Entry
	}
)

// An Entry is an element of a map.
type Entry struct {
	Map, Key *Value
	Type     reflect.Type // the map's true type, which knows how to hash
	Site     SiteIndex
}

// Retarget makes a call that has one result set another register.
func (c *Call) Retarget(dst *Value) { c.Results = []*Value{dst} }

func (*Statement) operands() (_, _ []*Value)  { return nil, nil }
func (*Safepoint) operands() (_, _ []*Value)  { return nil, nil }
func (*Label) operands() (_, _ []*Value)      { return nil, nil }
func (*Jump) operands() (_, _ []*Value)       { return nil, nil }
func (b *Branch) operands() (_, _ []*Value)   { return nil, []*Value{b.X, b.Y} }
func (s *Store) operands() (_, _ []*Value)    { return nil, s.To.operands(s.X) }
func (i *Increase) operands() (_, _ []*Value) { return nil, i.To.operands(i.X) }

func (c *Call) operands() (_, _ []*Value) {
	return c.Results, slices.Concat([]*Value{c.Func}, c.Args, c.Borrowed)
}

func (m *Move) operands() (_, _ []*Value)      { return m.from(m.X) }
func (u *Unary) operands() (_, _ []*Value)     { return u.from(u.X) }
func (b *Binary) operands() (_, _ []*Value)    { return b.from(b.X, b.Y) }
func (c *Compare) operands() (_, _ []*Value)   { return c.from(c.X, c.Y) }
func (c *Convert) operands() (_, _ []*Value)   { return c.from(c.X) }
func (l *Length) operands() (_, _ []*Value)    { return l.from(l.X) }
func (l *Load) operands() (_, _ []*Value)      { return l.from(l.From.operands()...) }
func (a *Address) operands() (_, _ []*Value)   { return a.from(a.Of.operands()...) }
func (n *New) operands() (_, _ []*Value)       { return n.from(n.X) }
func (i *Interface) operands() (_, _ []*Value) { return i.from(i.Tag, i.X) }
func (a *Append) operands() (_, _ []*Value)    { return a.from(a.Slice, a.X) }
func (m *MapInsert) operands() (_, _ []*Value) { return m.from(m.Map, m.Key) }
func (m *MapLoad) operands() (_, _ []*Value)   { return []*Value{m.Dst, m.OK}, []*Value{m.Map, m.Key} }
