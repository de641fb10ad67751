// What generated programs have to work with.
package main

import (
	"fmt"
	"iter"
)

type Shape interface{ Area() int }

type Level int16

func (l Level) Area() int      { return int(l) * 2 }
func (l Level) String() string { return fmt.Sprint("L", int(l)) }

type Pair struct {
	A int
	b string
}

func (p Pair) Area() int      { return p.A + len(p.b) }
func (p Pair) Plus(n int) int { return p.A + n }
func (p *Pair) Grow(n int)    { p.A += n }

func (p Pair) Swapped() Pair {
	p.A, p.b = len(p.b), cut(fmt.Sprint(p.A))
	return p
}

type Box struct {
	Pair
	grid  [3]int
	level Level
}

type Tree struct {
	Value int
	Kids  []Tree
}

func (t Tree) Pruned() Tree { return Tree{t.Size(), nil} }

func (t Tree) Size() int {
	for _, kid := range t.Kids {
		t.Value += kid.Size()
	}
	return t.Value
}

func logged[T any](v T) T {
	fmt.Print(v, ";")
	return v
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func swap[T any](a, b *T)          { *a, *b = *b, *a }
func first[A, B any](a A, _ B) A   { return a }
func small(n int) int              { return n % 4 }
func cut(s string) string          { return s[:min(len(s), 4)] }
func adder(by int) func(int) int   { return func(n int) int { return n + by } }
func divide(a, b int) (q, r int)   { return a / (b | 1), a % (b | 1) }
func sum(numbers ...int) (all int) { return fold(numbers, 0, func(a, b int) int { return a + b }) }
func kind(v any) string            { return cut(fmt.Sprintf("%T", v)) }
func report()                      { fmt.Println("recovered", recover()) }
func keep(f func() int)            { closures = append(closures, f) }

var closures []func() int

func kept() []int {
	defer func() { closures = nil }()
	return mapped(closures, func(f func() int) int { return f() })
}

func fold[T, A any](xs []T, all A, f func(A, T) A) A {
	for _, x := range xs {
		all = f(all, x)
	}
	return all
}

func mapped[A, B any](xs []A, f func(A) B) []B {
	return fold(xs, nil, func(out []B, x A) []B { return append(out, f(x)) })
}

func guarded(xs []int, i int) (x int) {
	defer func() {
		if recover() != nil {
			x = -1
		}
	}()
	return xs[i]
}

func send[T any](v T) <-chan T {
	c := make(chan T)
	go func() { c <- v }()
	return c
}

func count(from int) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		defer fmt.Print("counted;")
		_ = yield(from, "a") && yield(from+1, "bc")
	}
}

// Wide is large enough to be reached by address.
type Wide struct {
	tag  bool
	rows [2][12]Pair
}

func (w Wide) Corner() *Pair { return &w.rows[1][3] }

func (w Wide) String() string { return fmt.Sprint(w.rows[0][0], w.rows[1][:4], w.rows[1][11]) }
