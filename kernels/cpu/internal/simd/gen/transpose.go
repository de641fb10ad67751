package main

import "fmt"

// transpose writes the transposition of 8 by 8 blocks. It reads along eight rows
// of x at a time, since x is the one more likely to be out of the caches.
func (a *assembler) transpose() {
	a.function("transposeAVX2", "(rows, cols int, y, x Mat)", 48)
	a.emit("MOVQ y_Ptr+16(FP), R12")
	a.emit("MOVQ y_Stride+24(FP), R8")
	a.emit("MOVQ x_Ptr+32(FP), R13")
	a.emit("MOVQ x_Stride+40(FP), R10")
	a.emit("SHLQ $2, R8")
	a.emit("SHLQ $2, R10")
	a.emit("LEAQ (R8)(R8*2), R9")
	a.emit("LEAQ (R10)(R10*2), R11")
	a.emit("MOVQ cols+8(FP), DX")
	a.line("strip:")
	a.emit("MOVQ R12, DI")
	a.emit("MOVQ R13, SI")
	a.emit("LEAQ (SI)(R10*4), BX")
	a.emit("MOVQ rows+0(FP), CX")
	a.line("block:")
	a.transposeFour(0)
	a.transposeFour(16)
	a.emit("ADDQ $32, SI")
	a.emit("ADDQ $32, BX")
	a.emit("SUBQ $8, CX")
	a.emit("JNZ block")
	a.emit("ADDQ $32, R12")
	a.emit("LEAQ (R13)(R10*8), R13")
	a.emit("SUBQ $8, DX")
	a.emit("JNZ strip")
	a.leave()
}

// transposeFour turns four columns of the rows at SI and BX into rows at DI, which it advances.
func (a *assembler) transposeFour(offset int) {
	for i, index := range []string{"", "(R10*1)", "(R10*2)", "(R11*1)"} {
		a.emit("VMOVUPS %d(SI)%s, X%d", offset, index, i)
		a.emit("VINSERTF128 $1, %d(BX)%s, Y%d, Y%[3]d", offset, index, i)
	}
	a.emit("VUNPCKLPS Y1, Y0, Y4")
	a.emit("VUNPCKHPS Y1, Y0, Y5")
	a.emit("VUNPCKLPS Y3, Y2, Y6")
	a.emit("VUNPCKHPS Y3, Y2, Y7")
	for i, index := range []string{"", "(R8*1)", "(R8*2)", "(R9*1)"} {
		a.emit("VSHUFPS $%#x, Y%d, Y%d, Y0", []int{0x44, 0xee}[i%2], 6+i/2, 4+i/2)
		a.store("Y0", fmt.Sprint("(DI)", index), false)
	}
	a.emit("LEAQ (DI)(R8*4), DI")
}
