package ptx

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A writer gathers a kernel's text and arguments. Registers and literals are passed
// around as the text that names them.
type writer struct {
	*kernels.Program
	tiling
	target Target

	// head reads the arguments, and body does the work.
	head, body  strings.Builder
	registers   [3]int
	sharedBytes int
	arguments   []byte
	scalars     []scalarArgument
	busyPartsAt int
	// known holds what was computed once and may be used again, by a description of it.
	known map[string]string

	place  threadPlace
	values []value
}

// A class is a kind of register.
type class int

const (
	word class = iota
	double
	predicate
)

func newWriter(p *kernels.Program, target Target) *writer {
	return &writer{
		Program: p, tiling: tile(p, target.Multiprocessors), target: target, registers: [3]int{1, 1, 1},
		arguments: make([]byte, 8*len(p.Arrays)), known: map[string]string{}, values: make([]value, len(p.Code)),
	}
}

func (w *writer) register(c class) string {
	w.registers[c]++
	return [...]string{"%w", "%d", "%q"}[c] + strconv.Itoa(w.registers[c]-1)
}

// line writes an instruction.
func (w *writer) line(name string, operands ...string) {
	w.body.WriteString(name + " " + strings.Join(operands, ", ") + ";\n")
}

// emit writes an instruction whose result goes to a new register, and returns that.
func (w *writer) emit(c class, name string, operands ...string) string {
	result := w.register(c)
	w.line(name, append([]string{result}, operands...)...)
	return result
}

// once returns what compute returned the first time that it was given this description.
func (w *writer) once(compute func() string, description ...any) string {
	key := fmt.Sprintln(description...)
	if _, ok := w.known[key]; !ok {
		w.known[key] = compute()
	}
	return w.known[key]
}

func (w *writer) argument(c class, offset int) string {
	result := w.register(c)
	fmt.Fprintf(&w.head, "ld.param.b%d %s, [args+%d];\n", 32<<c, result, offset)
	return result
}

func (w *writer) alignArguments(bytes int) {
	w.arguments = append(w.arguments, make([]byte, -len(w.arguments)&(bytes-1))...)
}

// number returns a register that holds n, as an argument of 32 bits.
func (w *writer) number(n int) string {
	w.arguments = binary.LittleEndian.AppendUint32(w.arguments, uint32(n))
	return w.argument(word, len(w.arguments)-4)
}

// address returns a register that holds where an array begins.
func (w *writer) address(array int) string {
	return w.once(func() string { return w.argument(double, 8*array) }, "address", array)
}

// scalar returns a literal, or a register that holds an argument.
func (w *writer) scalar(s kernels.Scalar, f form) string {
	switch {
	case s.Slot == 0 && f == asFloat:
		return fmt.Sprintf("0f%08X", f.of(s.Word))
	case s.Slot == 0:
		return strconv.Itoa(int(f.of(s.Word)))
	}
	return w.once(func() string {
		w.alignArguments(8)
		offset := len(w.arguments)
		w.arguments, w.scalars = append(w.arguments, make([]byte, 8)...), append(w.scalars, scalarArgument{s.Slot, offset, f})
		if f == asFloat {
			return w.argument(word, offset)
		}
		return w.argument(double, offset)
	}, "scalar", s.Slot, f)
}

func literal(n int) string { return strconv.Itoa(n) }

// add returns a + b, as 32-bit integers.
func (w *writer) add(a, b string) string {
	switch {
	case a == "0":
		return b
	case b == "0":
		return a
	}
	return w.emit(word, "add.u32", a, b)
}

// A divisor divides numbers below 2³¹ by a multiplication and a shift.
type divisor struct{ value, magic, shift string }

func (w *writer) divisor(d int) divisor {
	magic, shift := intmath.Reciprocal(d)
	return divisor{w.number(d), w.number(magic), w.number(shift)}
}

func (w *writer) divide(n string, by divisor) (quotient, remainder string) {
	quotient = w.emit(word, "shr.u32", w.add(w.emit(word, "mul.hi.u32", n, by.magic), n), by.shift)
	return quotient, w.emit(word, "sub.u32", n, w.emit(word, "mul.lo.u32", quotient, by.value))
}

// divideByConstant divides a thread's number in its block. The assembler would make a general division of div.
func (w *writer) divideByConstant(n string, d int) (quotient, remainder string) {
	const shift = 21 // exact while n and d are at most 1024
	quotient = w.emit(word, "shr.u32", w.emit(word, "mul.lo.u32", n, literal((1<<shift+d-1)/d)), literal(shift))
	return quotient, w.emit(word, "sub.u32", n, w.emit(word, "mul.lo.u32", quotient, literal(d)))
}

// both returns a predicate that is true where a and b are. An empty one is always true.
func (w *writer) both(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return w.once(func() string { return w.emit(predicate, "and.pred", a, b) }, "both", a, b)
}

// guarded returns the name of an instruction that runs only where condition is true.
func guarded(condition, name string) string {
	if condition == "" {
		return name
	}
	return "@" + condition + " " + name
}

// vector returns the suffix of an instruction that moves the registers together, and its operand.
func vector(registers []string) (suffix, operand string) {
	if len(registers) == 1 {
		return "", registers[0]
	}
	return ".v" + literal(len(registers)), "{" + strings.Join(registers, ", ") + "}"
}
