package lower

import (
	"fmt"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/vm"
)

// A value is an operand: a register or a constant.
type value struct {
	text     string
	shape    reflect.Type
	typ      types.Type    // nil for what no Go expression stands for
	constant reflect.Value // valid for a constant
}

func (v value) String() string { return v.text }

// as returns v with another type of the same shape.
func (v value) as(t types.Type) value {
	v.typ = t
	return v
}

// An emitter builds the text of one yaegi function.
type emitter struct {
	lines       []string
	symbols     map[string]reflect.Value
	named       map[any]string // types, and constants that can be compared
	labels      int
	needed      int // how many lines there are before those that only clear registers
	unreachable bool

	// The registers, in the order of the function's parameters and results.
	env, cells, params, scratch, results []value
	registers                            int
	free                                 map[reflect.Type][]value
	temps                                *[]value // of the statement being lowered

	sites    []token.Pos
	pos      token.Pos // of what is being lowered
	pcIs     token.Pos // what pc is known to stand for here
	computed string    // the temporary that the last line alone defines
}

func newEmitter() emitter {
	return emitter{
		symbols: map[string]reflect.Value{}, named: map[any]string{}, free: map[reflect.Type][]value{},
		temps: new([]value), sites: []token.Pos{token.NoPos},
	}
}

func (e *emitter) emit(format string, args ...any) {
	if !e.unreachable {
		e.lines, e.computed = append(e.lines, fmt.Sprintf(format, args...)), ""
		e.needed = len(e.lines)
	}
}

// goTo jumps to a label of this function.
func (e *emitter) goTo(l *label) {
	e.emit("goto %s", l)
	e.unreachable = true
}

func (e *emitter) symbol(prefix string, key any, v reflect.Value) string {
	name, ok := e.named[key]
	if !ok {
		name = prefix + strconv.Itoa(len(e.symbols))
		e.symbols[name] = v
		if key != nil {
			e.named[key] = name
		}
	}
	return name
}

func (e *emitter) typeName(shape reflect.Type) string {
	return e.symbol("T", shape, reflect.Zero(reflect.PointerTo(shape)))
}

// literal returns a constant operand. v has a shape for its type, or points to one.
func (e *emitter) literal(v reflect.Value, t types.Type) value {
	var key any
	switch v.Kind() {
	case reflect.Array, reflect.Struct, reflect.Slice, reflect.Map, reflect.Func:
	default:
		key = v.Interface()
	}
	return value{e.symbol("K", key, v), v.Type(), t, v}
}

func (e *emitter) int(n int) value { return e.literal(reflect.ValueOf(n), intType) }

func (e *emitter) bool(b bool) value { return e.literal(reflect.ValueOf(b), boolType) }

func (e *emitter) register(list *[]value, shape reflect.Type, t types.Type) value {
	v := value{text: "r" + strconv.Itoa(e.registers), shape: shape, typ: t}
	e.registers++
	*list = append(*list, v)
	return v
}

// borrow returns a register, with anything in it, until owner is released.
func (e *emitter) borrow(owner *[]value, shape reflect.Type, t types.Type) value {
	var v value
	if free := e.free[shape]; len(free) > 0 {
		v, e.free[shape] = free[len(free)-1].as(t), free[:len(free)-1]
	} else {
		v = e.register(&e.scratch, shape, t)
	}
	*owner = append(*owner, v)
	return v
}

// release frees registers, and clears them so that they keep nothing alive.
func (e *emitter) release(owner []value) {
	defer func(needed int) { e.needed = needed }(e.needed)
	for _, v := range owner {
		if rtype.HasPointers(v.shape) && v.shape.Kind() != reflect.String {
			e.emit("%s = %s", v, e.zeroOf(v.shape))
		}
		e.free[v.shape] = append(e.free[v.shape], v)
	}
}

func (e *emitter) zeroOf(shape reflect.Type) value {
	zero := reflect.Zero(shape)
	return value{e.symbol("K", [1]reflect.Type{shape}, zero), shape, nil, zero}
}

// statement calls lower, and releases the temporaries that it used.
func (e *emitter) statement(lower func()) {
	outer := e.temps
	e.temps = new([]value)
	lower()
	e.release(*e.temps)
	e.temps = outer
}

// move emits dst = src, which is the last use of src. If the line before
// computed src, that line writes to the register dst instead.
func (e *emitter) move(dst, src value) {
	if last := len(e.lines) - 1; src.text == e.computed && !e.unreachable {
		e.lines[last], e.computed = dst.text+strings.TrimPrefix(e.lines[last], src.text), ""
		*e.temps = slices.DeleteFunc(*e.temps, func(v value) bool { return v.text == src.text })
		e.free[src.shape] = append(e.free[src.shape], src)
		return
	}
	e.emit("%s = %s", dst, src)
}

// mark records, for a panic in the next line, where in the source it is.
func (e *emitter) mark() {
	if e.pos != e.pcIs {
		e.sites, e.pcIs = append(e.sites, e.pos), e.pos
		e.emit("pc = %s", e.int(len(e.sites)-1))
	}
}

// A label is a place to jump to.
type label struct {
	name  string
	owner *emitter
	used  bool
}

func (e *emitter) newLabel() *label {
	e.labels++
	return &label{name: "L" + strconv.Itoa(e.labels), owner: e}
}

func (l *label) String() string {
	l.used = true
	return l.name
}

// here puts a label that all jumps to are before.
func (e *emitter) here(l *label) {
	if l.used {
		e.loopHead(l)
	}
}

// loopHead puts a label that later lines may jump to.
func (e *emitter) loopHead(l *label) {
	e.unreachable = false
	if last := len(e.lines) - 1; last >= 0 && e.lines[last] == "goto "+l.name {
		e.lines = e.lines[:last]
	}
	if last := len(e.lines) - 1; last >= 0 && strings.HasSuffix(e.lines[last], ":") {
		e.emit("{}") // yaegi cannot label a label
	}
	e.emit("%s:", l)
	e.pcIs = token.NoPos
}

// safepoint lets an interrupt stop the function here.
func (e *emitter) safepoint() {
	e.mark()
	e.emit("_ = %s(pc)", e.typeName(reflect.TypeFor[vm.Safepoint]()))
}

// mostParameters is safely within what reflect allows a function.
const mostParameters = 100

// text returns the function. Scratch registers are parameters too, as far as
// reflect allows, because yaegi allocates a declared variable twice.
func (e *emitter) text() string {
	declare := func(registers []value) (list []string) {
		for _, v := range registers {
			list = append(list, v.text+" "+e.typeName(v.shape))
		}
		return list
	}
	params := declare(slices.Concat(e.env, e.cells, e.params))
	scratch := declare(append([]value{{text: "pc", shape: reflect.TypeFor[int]()}}, e.scratch...))
	n := min(max(mostParameters-len(params)-len(e.results), 0), len(scratch))
	var b strings.Builder
	fmt.Fprintf(&b, "func F(%s) (%s) {\n", strings.Join(append(params, scratch[:n]...), ", "), strings.Join(declare(e.results), ", "))
	for _, declaration := range scratch[n:] {
		b.WriteString("var " + declaration + "\n")
	}
	if len(e.sites) > 1 {
		fmt.Fprintf(&b, "_ = %s(pc)\n", e.typeName(reflect.TypeFor[vm.Entry]()))
	}
	for _, line := range e.lines[:e.needed] {
		b.WriteString(line + "\n")
	}
	return b.String() + "{}\n}\n" // a return that two jumps reach makes yaegi loop
}
