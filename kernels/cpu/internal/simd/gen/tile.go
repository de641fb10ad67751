package main

import "fmt"

const tileRows = 6

// A tiler writes the loop for a simd.Tile, which DI points to, with rows of so many vectors.
type tiler struct {
	*assembler
	vectors int
}

func (t tiler) sum(row, v int) string { return t.vector(row*t.vectors + v) }
func (t tiler) spare(n int) string    { return t.vector(tileRows*t.vectors + n) }

func (t tiler) at(pointer string, v int) string { return fmt.Sprintf("%d(%s)", 4*t.lanes*v, pointer) }

func (a *assembler) tile(vectors int) {
	t := tiler{a, vectors}
	a.function(fmt.Sprint("tile", vectors, a.name), "(t *Tile)", 8)
	a.emit("MOVQ t+0(FP), DI")
	a.emit("MOVQ Tile_Cols(DI), CX")
	a.emit("SUBQ $%d, CX", (vectors-1)*a.lanes)
	a.setMask()
	t.point("C")
	for row := range tileRows {
		for v := range vectors {
			a.emit("PREFETCHT0 %s", t.at("SI", v))
			a.broadcast(0, t.sum(row, v))
		}
		a.emit("ADDQ DX, SI")
		a.emit("MOVQ Tile_A+%d(DI), R%d", 8*row, 8+row)
	}
	// Masks cost time on some processors, so a full tile has a copy with none.
	a.emit("CMPQ Tile_Cols(DI), $%d", vectors*a.lanes)
	a.emit("JNE masked")
	t.multiply("full", false)
	t.finish("full", false)
	a.line("masked:")
	t.multiply("masked", true)
	t.finish("masked", true)
}

// point loads a Mat of the tile: its pointer into SI, and its stride in bytes into DX.
func (t tiler) point(field string) {
	t.emit("MOVQ Tile_%s+Mat_Ptr(DI), SI", field)
	t.emit("MOVQ Tile_%s+Mat_Stride(DI), DX", field)
	t.emit("SHLQ $2, DX")
}

func (t tiler) multiply(label string, masked bool) {
	t.point("B")
	t.emit("MOVQ Tile_Step(DI), BX")
	t.emit("XORL R14, R14")
	t.line("%sTap:", label)
	t.emit("MOVQ Tile_Taps(DI), AX")
	t.emit("MOVQ (AX)(R14*8), AX")
	t.emit("MOVQ Tile_Depth(DI), CX")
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
	t.emit("CMPQ R14, Tile_Taps+8(DI)")
	t.emit("JLT %sTap", label)
}

func (t tiler) finish(label string, masked bool) {
	t.emit("MOVQ Tile_Rows(DI), CX")
	for _, field := range []string{"Bias", "Add", "C"} {
		done := label + field + "Done"
		t.point(field)
		t.emit("TESTQ SI, SI")
		t.emit("JZ %s", done)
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
	t.leave()
}
