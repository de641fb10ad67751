package engine_test

import (
	"fmt"
	"testing"
)

func BenchmarkCell(b *testing.B) {
	for name, source := range map[string]string{
		"expression": "1 + 1",
		"variable":   "x := 41\nx + 1",
		"compiled":   "ops.Ones(2).Add(ops.Zeros(2)).Len()",
		"function":   "func twice(n int) int { return 2 * n }\ntwice(4)",
	} {
		b.Run(name, func(b *testing.B) {
			s := newSession(b)
			for b.Loop() {
				s.eval(source)
			}
		})
	}
}

func BenchmarkCellAfter5000(b *testing.B) {
	s := newSession(b)
	for i := range 5000 {
		s.eval(fmt.Sprintf("x%d := %d\nfunc f%d() int { return x%d }", i, i, i, i))
	}
	for b.Loop() {
		s.eval("x := 41\nx + 1")
	}
}

// BenchmarkRedeclaringAType times a cell that changes a type and its methods, after that many such cells.
func BenchmarkRedeclaringAType(b *testing.B) {
	for _, before := range []int{0, 2800} {
		b.Run(fmt.Sprint(before), func(b *testing.B) {
			s := newSession(b)
			redeclare := func() {
				s.eval(fmt.Sprintf(`type Net struct { layer *nn.Linear; version%d int }
func (n *Net) Forward(x *ops.Tensor) *ops.Tensor { return n.layer.Forward(x) }
func size(n *Net) int { return len(nn.Params(n)) }
net := &Net{layer: nn.NewLinear(2, 2)}
net.Forward(ops.Ones(1, 2)).Len() + size(net)`, s.cells))
				s.Scope()
			}
			for range before {
				redeclare()
			}
			for b.Loop() {
				redeclare()
			}
		})
	}
}

// BenchmarkIteration times one iteration of a loop around each statement.
func BenchmarkIteration(b *testing.B) {
	const setup = `
type point struct{ x, y float64 }
func (p *point) Norm() float64 { return p.x*p.x + p.y*p.y }
func add(a, b int) int { return a + b }`
	for name, statement := range map[string]string{
		"arithmetic": "sum += i * i",
		"index":      "xs[i&7] += 1",
		"map":        "m[i&7]++",
		"field":      "p.x += p.y",
		"call":       "sum = add(sum, i)",
		"compiled":   "p.x = math.Abs(p.y)",
		"interface":  "p.y = normed.Norm()",
		"closure":    "func() { sum++ }()",
	} {
		b.Run(name, func(b *testing.B) {
			s := newSession(b)
			s.eval(setup)
			s.eval(`func loop(n int) {
	sum, xs, m, p := 0, make([]float64, 8), map[int]int{}, &point{}
	var normed interface{ Norm() float64 } = p
	for i := range n { ` + statement + ` }
}
loop(1)`)
			b.ResetTimer()
			s.eval(fmt.Sprintf("loop(%d)", b.N))
		})
	}
}
