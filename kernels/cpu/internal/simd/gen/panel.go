package main

import (
	"fmt"
	"strings"
)

const tileRows = 6

// A tiler writes the loop for a simd.Panel, which DI points to, with rows of so many vectors.
type tiler struct {
	*assembler
	vectors int
}

func (t tiler) sum(row, v int) string { return t.vector(row*t.vectors + v) }
func (t tiler) spare(n int) string    { return t.vector(tileRows*t.vectors + n) }

func (t tiler) at(pointer string, v int) string { return fmt.Sprintf("%d(%s)", 4*t.lanes*v, pointer) }

// panel goes down the rows a tile at a time. R15 holds the tile's first, R8 to R13 its rows of A.
func (a *assembler) panel(vectors int) {
	t := tiler{a, vectors}
	a.function(fmt.Sprint("panel", vectors, a.name), "(p *Panel)", 8)
	a.emit("MOVQ p+0(FP), DI")
	a.emit("MOVQ Panel_Cols(DI), CX")
	a.emit("SUBQ $%d, CX", (vectors-1)*a.lanes)
	a.setMask()
	a.emit("XORL R15, R15")
	a.line("tile:")
	t.prefetch()
	t.findRows()
	// Masks cost time on some processors, so a full tile has a copy with none.
	a.emit("CMPQ Panel_Cols(DI), $%d", vectors*a.lanes)
	a.emit("JNE masked")
	t.multiply("full", false)
	t.finish("full", false)
	a.line("masked:")
	t.multiply("masked", true)
	t.finish("masked", true)
}

func (t tiler) prefetch() {
	t.pointAtRow("C")
	for row := range tileRows {
		for v := range t.vectors {
			t.emit("PREFETCHT0 %s", t.at("SI", v))
			t.broadcast(0, t.sum(row, v))
		}
		t.emit("ADDQ DX, SI")
	}
	t.emit("MOVQ Panel_AheadRows(DI), CX")
	t.emit("TESTQ CX, CX")
	t.emit("JZ fetched")
	t.point("Ahead")
	t.line("aheadRow:")
	t.emit("XORL AX, AX")
	t.line("aheadLine:")
	t.emit("PREFETCHT1 (SI)(AX*4)")
	t.emit("ADDQ $16, AX")
	t.emit("CMPQ AX, Panel_AheadCols(DI)")
	t.emit("JLT aheadLine")
	t.emit("ADDQ DX, SI")
	t.emit("DECQ CX")
	t.emit("JNZ aheadRow")
	t.emit("MOVQ SI, Panel_Ahead+Mat_Ptr(DI)")
	t.line("fetched:")
}

// findRows repeats the last row where a tile has too few.
func (t tiler) findRows() {
	t.emit("MOVQ Panel_Rows(DI), CX")
	t.emit("DECQ CX")
	each := func(instructions ...string) {
		for row := range tileRows {
			for _, instruction := range instructions {
				t.emit("%s", strings.NewReplacer("ROW", fmt.Sprint("R", 8+row), "NUMBER", fmt.Sprint(row)).Replace(instruction))
			}
		}
	}
	each("LEAQ NUMBER(R15), ROW", "CMPQ ROW, CX", "CMOVQGT CX, ROW")
	t.emit("MOVQ Panel_A+Factor_Starts(DI), AX")
	t.emit("TESTQ AX, AX")
	t.emit("JZ numbered")
	each("MOVQ (AX)(ROW*8), ROW")
	t.line("numbered:")
	t.emit("MOVQ Panel_A+Factor_Ptr(DI), AX")
	each("IMULQ Panel_A+Factor_RowStride(DI), ROW", "LEAQ (AX)(ROW*4), ROW")
}

// pointAtRow is point, at the tile's first row.
func (t tiler) pointAtRow(field string) {
	t.point(field)
	t.emit("MOVQ DX, AX")
	t.emit("IMULQ R15, AX")
	t.emit("ADDQ AX, SI")
}

// point loads a Mat of the panel: its pointer into SI, and its stride in bytes into DX.
func (t tiler) point(field string) {
	t.emit("MOVQ Panel_%s+Mat_Ptr(DI), SI", field)
	t.emit("MOVQ Panel_%s+Mat_Stride(DI), DX", field)
	t.emit("SHLQ $2, DX")
}

func (t tiler) multiply(label string, masked bool) {
	t.point("B")
	t.emit("MOVQ Panel_A+Factor_Step(DI), BX")
	t.emit("XORL R14, R14")
	t.line("%sTap:", label)
	t.emit("MOVQ Panel_A+Factor_Taps(DI), AX")
	t.emit("MOVQ (AX)(R14*8), AX")
	t.emit("MOVQ Panel_A+Factor_Depth(DI), CX")
	t.emit("PCALIGN $32")
	t.line("%sStep:", label)
	for v := range t.vectors {
		t.load(t.at("SI", v), t.spare(v), masked && v == t.vectors-1)
	}
	for row := range tileRows {
		value := t.spare(t.vectors)
		t.emit("VBROADCASTSS (R%d)(AX*4), %s", 8+row, value)
		for v := range t.vectors {
			t.emit("VFMADD231PS %s, %s, %s", t.spare(v), value, t.sum(row, v))
		}
	}
	t.emit("ADDQ BX, AX")
	t.emit("ADDQ DX, SI")
	t.emit("DECQ CX")
	t.emit("JNZ %sStep", label)
	t.emit("INCQ R14")
	t.emit("CMPQ R14, Panel_A+Factor_Taps+8(DI)")
	t.emit("JLT %sTap", label)
}

func (t tiler) finish(label string, masked bool) {
	t.emit("MOVQ Panel_Rows(DI), CX")
	t.emit("SUBQ R15, CX")
	for _, field := range []string{"Bias", "Add", "C"} {
		done := label + field + "Done"
		t.emit("CMPQ Panel_%s+Mat_Ptr(DI), $0", field)
		t.emit("JEQ %s", done)
		t.pointAtRow(field)
		for row := range tileRows {
			for v := range t.vectors {
				if last := masked && v == t.vectors-1; field == "C" {
					t.store(t.sum(row, v), t.at("SI", v), last)
				} else {
					t.load(t.at("SI", v), t.spare(0), last)
					t.emit("VADDPS %s, %s, %[2]s", t.spare(0), t.sum(row, v))
				}
			}
			if row+1 < tileRows {
				t.emit("CMPQ CX, $%d", row+1)
				t.emit("JEQ %s", done)
				t.emit("ADDQ DX, SI")
			}
		}
		t.line("%s:", done)
	}
	t.emit("ADDQ $%d, R15", tileRows)
	t.emit("CMPQ CX, $%d", tileRows)
	t.emit("JGT tile")
	t.leave()
}
