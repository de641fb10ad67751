package main

import (
	"fmt"
	"slices"
	"strings"
)

// An isa is an instruction set. Both keep the mask of a row's last, partial
// vector in one place: K1, or Y15.
type isa struct {
	name               string
	full, half         string // register prefixes
	lanes, tileVectors int
}

var (
	avx2   = isa{"AVX2", "Y", "X", 8, 2}
	avx512 = isa{"AVX512", "Z", "Y", 16, 4}
)

// An assembler writes one assembly file, and the declarations that go with it.
type assembler struct {
	isa
	text
	declarations *text
	constants    []uint32
}

func newAssembler(set isa, declarations *text) *assembler {
	a := &assembler{isa: set, declarations: declarations}
	if set == avx2 { // masks are windows on these
		a.constants = append(slices.Repeat([]uint32{1<<32 - 1}, 8), make([]uint32, 8)...)
	}
	a.line("%s\n#include \"go_asm.h\"\n#include \"textflag.h\"", header)
	return a
}

func (a *assembler) emit(format string, args ...any) { a.line("\t"+format, args...) }

func (a *assembler) function(name, signature string, argumentBytes int) {
	a.declarations.line("\n//go:noescape\nfunc %s%s", name, signature)
	a.line("\nTEXT ·%s(SB), NOSPLIT, $0-%d", name, argumentBytes)
}

func (a *assembler) leave() {
	a.emit("VZEROUPPER")
	a.emit("RET")
}

func (a *assembler) finish() []byte {
	a.line("")
	for i, bits := range a.constants {
		a.line("DATA constants<>+%d(SB)/4, $%#08x", 4*i, bits)
	}
	a.line("GLOBL constants<>(SB), RODATA|NOPTR, $%d", 4*len(a.constants))
	return a.Bytes()
}

func (a *assembler) vector(n int) string { return fmt.Sprint(a.full, n) }

// as names the low part of a vector register.
func as(prefix, register string) string { return prefix + register[1:] }

func (a *assembler) broadcast(bits uint32, to string) {
	if bits == 0 {
		a.emit("VXORPS %s, %[1]s, %[1]s", to)
		return
	}
	if !slices.Contains(a.constants, bits) {
		a.constants = append(a.constants, bits)
	}
	a.emit("VBROADCASTSS constants<>+%d(SB), %s", 4*slices.Index(a.constants, bits), to)
}

// setMask keeps the first CX lanes, which may be all. It overwrites AX and CX.
func (a *assembler) setMask() {
	if a.isa == avx512 {
		a.emit("MOVL $1, AX")
		a.emit("SHLL CX, AX")
		a.emit("DECL AX")
		a.emit("KMOVW AX, K1")
		return
	}
	a.emit("NEGQ CX")
	a.emit("LEAQ constants<>+32(SB), AX")
	a.emit("VMOVUPS (AX)(CX*4), Y15")
}

func (a *assembler) load(from, to string, masked bool) {
	switch {
	case !masked:
		a.emit("VMOVUPS %s, %s", from, to)
	case a.isa == avx512:
		a.emit("VMOVUPS.Z %s, K1, %s", from, to)
	default:
		a.emit("VMASKMOVPS %s, Y15, %s", from, to)
	}
}

func (a *assembler) store(from, to string, masked bool) {
	switch {
	case !masked:
		a.emit("VMOVUPS %s, %s", from, to)
	case a.isa == avx512:
		a.emit("VMOVUPS %s, K1, %s", from, to)
	default:
		a.emit("VMASKMOVPS %s, Y15, %s", from, to)
	}
}

// choose sets to, which must be none of the others, by comparing x with y.
func (a *assembler) choose(predicate, x, y, yes, no, to string) {
	if a.isa == avx512 {
		a.emit("VCMPPS %s, %s, %s, K2", predicate, y, x)
		a.emit("VBLENDMPS %s, %s, K2, %s", yes, no, to)
		return
	}
	a.emit("VCMPPS %s, %s, %s, %s", predicate, y, x, to)
	a.emit("VBLENDVPS %s, %s, %s, %[1]s", to, yes, no)
}

// keepMasked sets to from x inside the mask, and from other outside it.
func (a *assembler) keepMasked(x, other, to string) {
	if a.isa == avx512 {
		a.emit("VBLENDMPS %s, %s, K1, %s", x, other, to)
	} else {
		a.emit("VBLENDVPS Y15, %s, %s, %s", x, other, to)
	}
}

func (a *assembler) upperHalf(x, to string) {
	if a.isa == avx512 {
		a.emit("VEXTRACTF64X4 $1, %s, %s", x, as("Y", to))
	} else {
		a.emit("VEXTRACTF128 $1, %s, %s", x, as("X", to))
	}
}

// operate emits an operation of one instruction. Go lists operands backwards.
func (a *assembler) operate(op *operation, args []string, to string) {
	instruction := op.avx
	if a.isa == avx512 && op.avx512 != "" {
		instruction = op.avx512
	}
	args = slices.Clone(args)
	slices.Reverse(args)
	a.emit("%s %s, %s", instruction, strings.Join(args, ", "), to)
}
