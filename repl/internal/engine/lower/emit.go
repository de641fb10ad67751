package lower

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"

	"kiln/repl/internal/engine/ir"
)

// A value is an operand, with the type that its shape stands for.
type value struct {
	*ir.Value
	typ   types.Type // nil for what no Go expression stands for
	lends *ir.Value  // the register that it points to, if it is borrowed
}

// as returns v with another type of the same shape.
func (v value) as(t types.Type) value {
	v.typ = t
	return v
}

func operandsOf(values []value) []*ir.Value {
	operands := make([]*ir.Value, len(values))
	for i, v := range values {
		operands[i] = v.Value
	}
	return operands
}

// An emitter builds the instructions of one function.
type emitter struct {
	out         *ir.Function
	constants   map[any]*ir.Value // those that can be compared
	labels      int
	unreachable bool

	free  map[reflect.Type][]value // registers for temporaries
	temps *[]value                 // of the statement being lowered

	pos      token.Pos    // of what is being lowered
	inScope  *ir.Variable // the latest declared there
	computed *ir.Value    // the temporary that the last instruction alone defines
}

func newEmitter() emitter {
	return emitter{
		out: &ir.Function{Sites: make([]ir.Site, 1)}, constants: map[any]*ir.Value{},
		free: map[reflect.Type][]value{}, temps: new([]value),
	}
}

func (e *emitter) emit(in ir.Instruction) {
	if e.computed = nil; !e.unreachable {
		e.out.Body = append(e.out.Body, in)
	}
}

// literal returns a constant operand. v has a shape for its type.
func (e *emitter) literal(v reflect.Value, t types.Type) value {
	constant := &ir.Value{Shape: v.Type(), Constant: v, Zero: v.IsZero()}
	switch v.Kind() {
	case reflect.Array, reflect.Struct, reflect.Slice, reflect.Map:
		return value{Value: constant, typ: t}
	}
	return value{Value: e.intern(v.Interface(), constant), typ: t}
}

func (e *emitter) intern(key any, constant *ir.Value) *ir.Value {
	if e.constants[key] == nil {
		e.constants[key] = constant
	}
	return e.constants[key]
}

func (e *emitter) zeroOf(shape reflect.Type) value {
	if known := e.constants[shape]; known != nil { // reflect.Zero would allocate a large one again
		return value{Value: known}
	}
	return value{Value: e.intern(shape, &ir.Value{Shape: shape, Constant: reflect.Zero(shape), Zero: true})}
}

func (e *emitter) int(n int) value { return e.literal(reflect.ValueOf(n), intType) }

func (e *emitter) bool(b bool) value { return e.literal(reflect.ValueOf(b), boolType) }

// register returns a new register, which it adds to list if that is not nil.
func (e *emitter) register(list *[]*ir.Value, shape reflect.Type, t types.Type) value {
	v := &ir.Value{Shape: shape, Index: len(e.out.Registers)}
	if e.out.Registers = append(e.out.Registers, v); list != nil {
		*list = append(*list, v)
	}
	return value{Value: v, typ: t}
}

// temporary returns a register, with anything in it, until the end of the statement.
func (e *emitter) temporary(shape reflect.Type, t types.Type) value {
	var v value
	if free := e.free[shape]; len(free) > 0 {
		v, e.free[shape] = free[len(free)-1].as(t), free[:len(free)-1]
	} else {
		v = e.register(nil, shape, t)
	}
	*e.temps = append(*e.temps, v)
	return v
}

// statement calls lower, and frees the temporaries that it used.
func (e *emitter) statement(lower func()) {
	outer := e.temps
	e.temps = new([]value)
	lower()
	for _, v := range *e.temps {
		e.free[v.Shape] = append(e.free[v.Shape], v)
	}
	e.temps, e.computed = outer, nil
}

// A computation is an instruction that has one result.
type computation interface {
	ir.Instruction
	Retarget(dst *ir.Value)
}

// copyTo emits dst = src.
func (e *emitter) copyTo(dst, src value) {
	e.emit(&ir.Move{Result: ir.Result{Dst: dst.Value}, X: src.Value})
}

// move is copyTo for the last use of src. If the instruction before computed src, it sets dst instead.
func (e *emitter) move(dst, src value) {
	if src.Value != e.computed || e.unreachable {
		e.copyTo(dst, src)
		return
	}
	e.out.Body[len(e.out.Body)-1].(computation).Retarget(dst.Value)
	e.computed = nil
	if i := slices.IndexFunc(*e.temps, func(v value) bool { return v.Value == src.Value }); i >= 0 {
		*e.temps, e.free[src.Shape] = slices.Delete(*e.temps, i, i+1), append(e.free[src.Shape], src)
	}
}

// site returns the place in the source of what is being lowered, for an instruction that may panic.
func (e *emitter) site() ir.SiteIndex {
	site, last := ir.Site{Pos: e.pos, Scope: e.inScope}, len(e.out.Sites)-1
	if last == 0 || e.out.Sites[last] != site {
		e.out.Sites = append(e.out.Sites, site)
	}
	return ir.SiteIndex(len(e.out.Sites) - 1)
}

// mark says that a statement begins at pos. Each has a site of its own, later than those before.
func (e *emitter) mark(pos token.Pos) {
	e.pos, e.out.Sites = pos, append(e.out.Sites, ir.Site{Pos: pos, Scope: e.inScope})
	e.emit(&ir.Statement{Site: e.site()})
}

// safepoint lets an interrupt stop the function here.
func (e *emitter) safepoint() { e.emit(&ir.Safepoint{Site: e.site()}) }

// A label is a place to jump to.
type label struct {
	*ir.Label
	owner *emitter
	used  bool
}

func (e *emitter) newLabel() *label {
	e.labels++
	return &label{Label: &ir.Label{Index: e.labels}, owner: e}
}

// goTo jumps to a label of this function.
func (e *emitter) goTo(l *label) {
	l.used = l.used || !e.unreachable
	e.emit(&ir.Jump{To: l.Label})
	e.unreachable = true
}

// jumpIf jumps to a label of this function if the condition is as wanted.
func (e *emitter) jumpIf(condition ir.Condition, want bool, to *label) {
	to.used = to.used || !e.unreachable
	e.emit(&ir.Branch{Condition: condition, Want: want, To: to.Label})
}

// when emits then under a condition.
func (e *emitter) when(condition ir.Condition, then func()) {
	skip := e.newLabel()
	e.jumpIf(condition, false, skip)
	e.statement(then)
	e.here(skip)
}

// here places a label that only earlier instructions jump to. If none does, it is left out.
func (e *emitter) here(l *label) {
	if l.used {
		e.loopHead(l)
	}
}

// loopHead places a label that later instructions may jump to.
func (e *emitter) loopHead(l *label) {
	e.unreachable = false
	if last := len(e.out.Body) - 1; last >= 0 {
		if jump, ok := e.out.Body[last].(*ir.Jump); ok && jump.To == l.Label {
			e.out.Body = e.out.Body[:last]
		}
	}
	e.emit(l.Label)
}
