package simd

import "unsafe"

// TileRows is the most rows in a Tile.
const TileRows = 6

// A Tile is a piece of a matrix product that fits in registers:
//
//	C[i, j] = Σ A[i][Taps[t] + k·Step]·B[t·Depth + k, j] + Bias[j] + Add[i, j]
//
// over all taps t and k < Depth. Since A is only ever read one value at a time,
// it may be a matrix, its transpose, or the windows of an image.
type Tile struct {
	// A must be readable for all TileRows, also where Rows is less.
	A           [TileRows]unsafe.Pointer
	Taps        []int
	Depth, Step int
	B, C        Mat
	// Bias and Add are optional, and Add may be C.
	Bias, Add  Mat
	Rows, Cols int
}

// Tiler returns the loop that computes tiles of cols columns, at most Width.
func (s *Set) Tiler(cols int) func(*Tile) { return s.tiles[(cols-1)/s.Lanes] }

func tileGo(t *Tile) {
	for i := 0; i < t.Rows; i += 2 {
		j := 0
		for ; j+4 <= t.Cols; j += 4 {
			upper, lower := t.twoByFour(i, j)
			t.finish(i, j, upper[:])
			if i+1 < t.Rows {
				t.finish(i+1, j, lower[:])
			}
		}
		for ; j < t.Cols; j++ {
			for row := i; row < min(i+2, t.Rows); row++ {
				t.finish(row, j, []float32{t.one(row, j)})
			}
		}
	}
}

// twoByFour keeps its sums in separate variables, which Go holds in registers.
func (t *Tile) twoByFour(i, j int) (upper, lower [4]float32) {
	var u0, u1, u2, u3, l0, l1, l2, l3 float32
	above, below, b := t.A[i], t.A[i+1], t.B.At(0, j).Ptr
	step, stride, offset := 4*t.Step, 4*t.B.Stride, 0
	for _, tap := range t.Taps {
		at := 4 * tap
		for range t.Depth {
			u, l := *(*float32)(unsafe.Add(above, at)), *(*float32)(unsafe.Add(below, at))
			row := (*[4]float32)(unsafe.Add(b, offset))
			u0, l0 = u0+u*row[0], l0+l*row[0]
			u1, l1 = u1+u*row[1], l1+l*row[1]
			u2, l2 = u2+u*row[2], l2+l*row[2]
			u3, l3 = u3+u*row[3], l3+l*row[3]
			at, offset = at+step, offset+stride
		}
	}
	return [4]float32{u0, u1, u2, u3}, [4]float32{l0, l1, l2, l3}
}

func (t *Tile) one(i, j int) (sum float32) {
	b := t.B.Column(j)
	for n, tap := range t.Taps {
		for k := range t.Depth {
			sum += *(*float32)(unsafe.Add(t.A[i], 4*(tap+k*t.Step))) * *b.at(n*t.Depth + k)
		}
	}
	return sum
}

func (t *Tile) finish(i, j int, sums []float32) {
	for n, sum := range sums {
		if t.Bias.Ptr != nil {
			sum += *t.Bias.Column(j + n).at(0)
		}
		if t.Add.Ptr != nil {
			sum += *t.Add.Column(j + n).at(i)
		}
		*t.C.Column(j + n).at(i) = sum
	}
}
