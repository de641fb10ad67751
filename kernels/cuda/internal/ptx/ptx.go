// Package ptx writes a fused program as a CUDA kernel, in the assembly language that
// the driver compiles.
//
// The text depends on the program's structure: its code, its types, which strides are 0
// or 1, and how threads are arranged. Sizes, other strides and scalars are arguments, so
// one compiled kernel serves many shapes.
package ptx

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// Entry is the name of every kernel.
const Entry = "fused"

// A Target describes the GPU that kernels are written for.
type Target struct {
	Multiprocessors int
	// EarlyLaunch is set if a kernel may be scheduled before the last has ended, which needs sm_90.
	EarlyLaunch bool
	Formulas    *Formulas
}

// A Kernel is a program's text with what a launch needs.
type Kernel struct {
	Text            string
	Blocks, Threads int

	// arguments has room for the arrays' addresses, at its start, and for the scalars.
	arguments []byte
	scalars   []scalarArgument
	// parts is into how many SumColumns cuts the rows. busyPartsAt is the offset of the argument that
	// says how many of those get any rows, or 0 if there is no such argument.
	parts, busyPartsAt int
}

// A scalarArgument is a run's word, converted for the kernel.
type scalarArgument struct {
	slot, offset int
	form         form
}

// A form is how a kernel takes a scalar.
type form uint8

const (
	asFloat form = iota
	asInteger
	asWord
)

func (f form) of(word uint64) uint64 {
	switch value := math.Float64frombits(word); f {
	case asFloat:
		return uint64(math.Float32bits(float32(value)))
	case asInteger:
		return uint64(kernels.Saturate(value))
	}
	return word
}

// Fit tells the kernel how many of its blocks the GPU runs at once, which is known only once it is compiled.
// If the blocks of a sum would take two rounds, the rows go only to the parts that fit in the first. The
// other parts write zeros, since the result was given its size before the kernel was compiled.
func (k *Kernel) Fit(resident int) {
	fitting, rounds := resident/(k.Blocks/k.parts), intmath.CeilDiv(k.Blocks, resident)
	if k.busyPartsAt != 0 && rounds == 2 && 2*fitting >= k.parts {
		binary.LittleEndian.PutUint32(k.arguments[k.busyPartsAt:], uint32(fitting))
	}
}

// AppendArguments appends the kernel's one parameter, for a run.
func (k *Kernel) AppendArguments(buffer []byte, arrays []kernels.Addr, words []uint64) []byte {
	buffer = append(buffer, k.arguments...)
	arguments := buffer[len(buffer)-len(k.arguments):]
	for i, addr := range arrays {
		binary.LittleEndian.PutUint64(arguments[8*i:], uint64(addr))
	}
	for _, s := range k.scalars {
		binary.LittleEndian.PutUint64(arguments[s.offset:], s.form.of(words[s.slot]))
	}
	return buffer
}

// Write returns the kernel that runs p.
func Write(p *kernels.Program, target Target) *Kernel {
	w := newWriter(p, target)
	w.writeBody()
	w.alignArguments(8)
	var text strings.Builder
	version, architecture := "7.0", "sm_80"
	if target.EarlyLaunch {
		version, architecture = "7.8", "sm_90"
	}
	fmt.Fprintf(&text, ".version %s\n.target %s\n.address_size 64\n", version, architecture)
	text.WriteString(target.Formulas.definitions(w.body.String()))
	fmt.Fprintf(&text, ".visible .entry %s(.param .align 8 .b8 args[%d]) .maxntid %d, 1, 1 .minnctapersm %d\n{\n",
		Entry, len(w.arguments), w.threads(), max(foldThreads/w.threads(), 1))
	fmt.Fprintf(&text, ".reg .b32 %%w<%d>;\n.reg .b64 %%d<%d>;\n.reg .pred %%q<%d>;\n", w.registers[word], w.registers[double], w.registers[predicate])
	if w.sharedBytes > 0 {
		fmt.Fprintf(&text, ".shared .align 16 .b8 exchange[%d];\n", w.sharedBytes)
	}
	text.WriteString(w.head.String() + w.body.String() + "ret;\n}\n")
	return &Kernel{
		Text: text.String(), Blocks: w.blocks(), Threads: w.threads(),
		arguments: w.arguments, scalars: w.scalars, parts: w.parts, busyPartsAt: w.busyPartsAt,
	}
}
