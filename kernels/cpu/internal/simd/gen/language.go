package main

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// A value is a node in a formula: 32 bits for each element.
type value = *node

type node struct {
	op   *operation // nil for an operand or a constant
	args []value

	name string // of an operand
	kind kind
	bits uint32 // of a constant

	parent value // of a plane
	index  int
}

// plane returns one matrix, of at most six, of an operand of planes.
func (n *node) plane(i int) value {
	return &node{name: n.name + strconv.Itoa(i), kind: matrix, parent: n, index: i}
}

// kind is an operand's Go type.
type kind string

const (
	constant kind = ""
	matrix   kind = "Mat"
	halves   kind = "Halves" // read into, and written from, the low 16 bits
	planes   kind = "Planes"
	column   kind = "Column"
	scalar   kind = "float32"
)

// An operation is one instruction, and the Go expression that does the same.
type operation struct {
	avx, golang string
	// avx512 is set where the instruction has another name there.
	avx512 string
	// compares marks a choice: its instruction is the predicate of VCMPPS.
	compares bool
}

func (o *operation) of(args ...value) value { return &node{op: o, args: args} }

func unary(avx, golang string) func(value) value {
	o := &operation{avx: avx, golang: golang}
	return func(a value) value { return o.of(a) }
}

func binary(avx, golang string) func(a, b value) value {
	o := &operation{avx: avx, golang: golang}
	return func(a, b value) value { return o.of(a, b) }
}

func rounding(mode, function string) func(value) value {
	o := &operation{avx: "VROUNDPS " + mode + ",", avx512: "VRNDSCALEPS " + mode + ",", golang: "float32(math." + function + "(float64(%s)))"}
	return func(a value) value { return o.of(a) }
}

func choice(predicate, comparison string) func(a, b, yes, no value) value {
	o := &operation{avx: predicate, golang: "pick(%s " + comparison + " %s, %s, %s)", compares: true}
	return func(a, b, yes, no value) value { return o.of(a, b, yes, no) }
}

var (
	add  = binary("VADDPS", "%s + %s")
	sub  = binary("VSUBPS", "%s - %s")
	mul  = binary("VMULPS", "float32(%s * %s)")
	div  = binary("VDIVPS", "%s / %s")
	sqrt = unary("VSQRTPS", "float32(math.Sqrt(float64(%s)))")
	// If either argument is NaN, these give the second.
	larger  = binary("VMAXPS", "pick(%[1]s > %[2]s, %[1]s, %[2]s)")
	smaller = binary("VMINPS", "pick(%[1]s < %[2]s, %[1]s, %[2]s)")

	nearest = rounding("$8", "RoundToEven")
	floor   = rounding("$9", "Floor")
	ceil    = rounding("$10", "Ceil")

	ifEqual  = choice("$0", "==")
	ifLess   = choice("$17", "<")
	ifLessEq = choice("$18", "<=")

	and       = binary("VANDPS", "float(bits(%s) & bits(%s))")
	or        = binary("VORPS", "float(bits(%s) | bits(%s))")
	xor       = binary("VXORPS", "float(bits(%s) ^ bits(%s))")
	addBits   = binary("VPADDD", "float(bits(%s) + bits(%s))")
	mulLow    = binary("VPMULLD", "float(bits(%s) * bits(%s))")
	fromWhole = unary("VCVTDQ2PS", "float32(int32(bits(%s)))")

	highProduct = &operation{golang: "float(uint32(uint64(bits(%s)) * uint64(bits(%s)) >> 32))"}
	fused       = &operation{avx: "VFMADD213PS", golang: "%s*%s + %s"}
)

// mulHigh is the upper half of the product of a's bits and by.
func mulHigh(a value, by uint32) value { return highProduct.of(a, pattern(by)) }

// fma is a·b + c, with one rounding or two.
func fma(a, b, c value) value { return fused.of(a, b, c) }

func shiftLeft(a value, by string) value {
	return unary("VPSLLD $"+by+",", "float(bits(%s) << "+by+")")(a)
}

func shiftRight(a value, by string) value {
	return unary("VPSRLD $"+by+",", "float(bits(%s) >> "+by+")")(a)
}

func pattern(bits uint32) value { return &node{bits: bits} }

func num(x float64) value { return pattern(math.Float32bits(float32(x))) }

// A formula is a loop over rows and columns. All its operands are read before
// any is written.
type formula struct {
	name, doc string
	isMap     bool
	operands  []value
	effects   []effect
}

// An effect takes a value to an operand.
type effect struct {
	action   action
	to, from value
}

type action int

const (
	store  action = iota
	rowSum        // accumulated in float64
	rowMax        // keeps NaN
)

// declare adds parameters, all of one kind, and returns them.
func (f *formula) declare(k kind, names string) []value {
	first := len(f.operands)
	for name := range strings.FieldsSeq(names) {
		f.operands = append(f.operands, &node{name: name, kind: k})
	}
	return f.operands[first:]
}

func (f *formula) matrix(name string) value { return f.declare(matrix, name)[0] }
func (f *formula) column(name string) value { return f.declare(column, name)[0] }
func (f *formula) scalar(name string) value { return f.declare(scalar, name)[0] }

func (f *formula) store(to, from value) { f.effects = append(f.effects, effect{store, to, from}) }
func (f *formula) sum(to, from value)   { f.effects = append(f.effects, effect{rowSum, to, from}) }
func (f *formula) max(to, from value)   { f.effects = append(f.effects, effect{rowMax, to, from}) }

func (f *formula) symbol(set string) string {
	if f.isMap {
		return "map" + f.name + set
	}
	return strings.ToLower(f.name[:1]) + f.name[1:] + set
}

func (f *formula) signature() string {
	s := "(rows, cols int"
	for i, o := range f.operands {
		s += ", " + o.name
		if i+1 == len(f.operands) || f.operands[i+1].kind != o.kind {
			s += " " + string(o.kind)
		}
	}
	return s + ")"
}

// schedule lists the values so that each follows its arguments, and counts their uses.
func (f *formula) schedule() (order []value, uses map[value]int) {
	uses = map[value]int{}
	var visit func(v value)
	visit = func(v value) {
		if uses[v]++; uses[v] > 1 {
			return
		}
		for _, arg := range v.args {
			if arg.op != nil { // before the leaves, which would only hold registers meanwhile
				visit(arg)
			}
		}
		for _, arg := range v.args {
			if arg.op == nil {
				visit(arg)
			}
		}
		order = append(order, v)
	}
	for _, e := range f.effects {
		visit(e.from)
	}
	return order, uses
}

// planes returns those that the formula reads or writes.
func (f *formula) planes() []value {
	all, _ := f.schedule()
	for _, e := range f.effects {
		all = append(all, e.to)
	}
	return slices.DeleteFunc(all, func(v value) bool { return v.parent == nil })
}

// arrays returns the operands in memory that the formula reads or writes.
func (f *formula) arrays() (used []value) {
	_, uses := f.schedule()
	for _, e := range f.effects {
		uses[e.to]++
	}
	for _, v := range f.planes() {
		uses[v.parent]++
	}
	for _, o := range f.operands {
		if uses[o] > 0 && o.kind != scalar {
			used = append(used, o)
		}
	}
	return used
}
