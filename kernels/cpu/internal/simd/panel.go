package simd

import "unsafe"

// TileRows is how many rows of a Panel are in registers at a time.
const TileRows = 6

// A Factor is the left side of a product. Row i holds, for each of Taps, Depth
// values that are Step apart, from element Starts[i]·RowStride + the tap of Ptr.
// Since they are read one at a time, it may be a matrix, its transpose, or the
// windows of an image.
type Factor struct {
	Ptr         unsafe.Pointer
	Taps        []int
	Depth, Step int
	// Without Starts, Starts[i] is i.
	Starts    []int
	RowStride int
}

// A Panel is C = A·B + Bias + Add, for no more columns than a Set's Width.
type Panel struct {
	A    Factor
	B, C Mat
	// Bias, which has a stride of 0, and Add are optional. Add may be C.
	Bias, Add  Mat
	Rows, Cols int
	// Ahead is brought into the cache meanwhile: AheadRows more rows, of
	// AheadCols values, with each tile. It need not be readable.
	Ahead                Mat
	AheadRows, AheadCols int
}

// Multiply computes a panel. It may change Ahead.
func (s *Set) Multiply(p *Panel) { s.panels[(p.Cols-1)/s.Lanes](p) }

func (a *Factor) row(i int) unsafe.Pointer {
	if a.Starts != nil {
		i = a.Starts[i]
	}
	return unsafe.Add(a.Ptr, 4*i*a.RowStride)
}

func panelGo(p *Panel) {
	for i := 0; i < p.Rows; i += 2 {
		next, j := min(i+1, p.Rows-1), 0
		for ; j+4 <= p.Cols; j += 4 {
			upper, lower := p.twoByFour(p.A.row(i), p.A.row(next), j)
			if p.finish(i, j, upper[:]); next > i {
				p.finish(next, j, lower[:])
			}
		}
		for ; j < p.Cols; j++ {
			for row := i; row <= next; row++ {
				p.finish(row, j, []float32{p.one(p.A.row(row), j)})
			}
		}
	}
}

// twoByFour keeps its sums in separate variables, which Go holds in registers.
func (p *Panel) twoByFour(above, below unsafe.Pointer, j int) (upper, lower [4]float32) {
	var u0, u1, u2, u3, l0, l1, l2, l3 float32
	b := p.B.At(0, j).Ptr
	step, stride, offset := 4*p.A.Step, 4*p.B.Stride, 0
	for _, tap := range p.A.Taps {
		at := 4 * tap
		for range p.A.Depth {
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

func (p *Panel) one(row unsafe.Pointer, j int) (sum float32) {
	b := p.B.Column(j)
	for n, tap := range p.A.Taps {
		for k := range p.A.Depth {
			sum += *(*float32)(unsafe.Add(row, 4*(tap+k*p.A.Step))) * *b.at(n*p.A.Depth + k)
		}
	}
	return sum
}

func (p *Panel) finish(i, j int, sums []float32) {
	for n, sum := range sums {
		if p.Bias.Ptr != nil {
			sum += *p.Bias.Column(j + n).at(0)
		}
		if p.Add.Ptr != nil {
			sum += *p.Add.Column(j + n).at(i)
		}
		*p.C.Column(j + n).at(i) = sum
	}
}
