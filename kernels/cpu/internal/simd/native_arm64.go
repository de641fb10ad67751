package simd

import "unsafe"

// Every arm64 processor has NEON. It serves the matrix product, and Go the rest.
func native() []*Set {
	neon := *portable
	neon.Name, neon.panels = "NEON", []func(*Panel){panelNEON}
	return []*Set{&neon}
}

// A tileNEON is up to TileRows rows of a panel, 16 or 4 columns wide. No operand is optional.
type tileNEON struct {
	a                 [TileRows]unsafe.Pointer // the last row repeats, if there are fewer
	taps              []int
	rows, depth, step int
	b, c, bias, add   Mat
}

//go:noescape
func multiply16(t *tileNEON)

//go:noescape
func multiply4(t *tileNEON)

var zeroRow [16]float32

func orZeros(m Mat, row, col int) Mat {
	if m.Ptr == nil {
		return Repeat(zeroRow[:])
	}
	return m.At(row, col)
}

func panelNEON(p *Panel) {
	t := tileNEON{taps: p.A.Taps, depth: p.A.Depth, step: p.A.Step}
	for i := 0; i < p.Rows; i += TileRows {
		t.rows = min(TileRows, p.Rows-i)
		for row := range t.a {
			t.a[row] = p.A.row(i + min(row, t.rows-1))
		}
		j := 0
		for j+4 <= p.Cols {
			t.b, t.c, t.bias, t.add = p.B.At(0, j), p.C.At(i, j), orZeros(p.Bias, 0, j), orZeros(p.Add, i, j)
			if p.Cols == 16 {
				multiply16(&t)
				j += 16
			} else {
				multiply4(&t)
				j += 4
			}
		}
		for ; j < p.Cols; j++ {
			for row := range t.rows {
				p.finish(i+row, j, []float32{p.one(t.a[row], j)})
			}
		}
	}
}
