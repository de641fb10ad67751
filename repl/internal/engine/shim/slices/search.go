// Package slices stands for the standard one in cells.
package slices

import (
	"cmp"
	"sort"
)

// IndexFunc is [slices.IndexFunc].
func IndexFunc[S ~[]E, E any](s S, matches func(E) bool) int {
	for i := range s {
		if matches(s[i]) {
			return i
		}
	}
	return -1
}

// Index is [slices.Index].
func Index[S ~[]E, E comparable](s S, wanted E) int {
	return IndexFunc(s, func(e E) bool { return wanted == e })
}

// Contains is [slices.Contains].
func Contains[S ~[]E, E comparable](s S, wanted E) bool { return Index(s, wanted) != -1 }

// ContainsFunc is [slices.ContainsFunc].
func ContainsFunc[S ~[]E, E any](s S, matches func(E) bool) bool { return IndexFunc(s, matches) != -1 }

// BinarySearch is [slices.BinarySearch].
func BinarySearch[S ~[]E, E cmp.Ordered](s S, target E) (int, bool) {
	return BinarySearchFunc(s, target, cmp.Compare[E])
}

// BinarySearchFunc is [slices.BinarySearchFunc].
func BinarySearchFunc[S ~[]E, E, T any](s S, target T, order func(E, T) int) (int, bool) {
	at := sort.Search(len(s), func(i int) bool { return order(s[i], target) >= 0 })
	return at, at < len(s) && order(s[at], target) == 0
}

// Equal is [slices.Equal].
func Equal[S ~[]E, E comparable](a, b S) bool {
	return EqualFunc(a, b, func(x, y E) bool { return x == y })
}

// EqualFunc is [slices.EqualFunc].
func EqualFunc[S1 ~[]E1, S2 ~[]E2, E1, E2 any](a S1, b S2, equal func(E1, E2) bool) bool {
	same := len(a) == len(b)
	for i := 0; same && i < len(a); i++ {
		same = equal(a[i], b[i])
	}
	return same
}

// Compare is [slices.Compare].
func Compare[S ~[]E, E cmp.Ordered](a, b S) int { return CompareFunc(a, b, cmp.Compare[E]) }

// CompareFunc is [slices.CompareFunc].
func CompareFunc[S1 ~[]E1, S2 ~[]E2, E1, E2 any](a S1, b S2, order func(E1, E2) int) int {
	for i := range min(len(a), len(b)) {
		if sign := order(a[i], b[i]); sign != 0 {
			return sign
		}
	}
	return cmp.Compare(len(a), len(b))
}

// fold returns what is left when keep has chosen between each element and the best before it.
func fold[E any](name string, s []E, keep func(best, next E) E) E {
	if len(s) == 0 {
		panic("slices." + name + ": empty list")
	}
	best := s[0]
	for _, next := range s[1:] {
		best = keep(best, next)
	}
	return best
}

// Max is [slices.Max].
func Max[S ~[]E, E cmp.Ordered](s S) E { return fold("Max", s, func(a, b E) E { return max(a, b) }) }

// Min is [slices.Min].
func Min[S ~[]E, E cmp.Ordered](s S) E { return fold("Min", s, func(a, b E) E { return min(a, b) }) }

// MaxFunc is [slices.MaxFunc].
func MaxFunc[S ~[]E, E any](s S, order func(a, b E) int) E { return extreme("MaxFunc", s, order, 1) }

// MinFunc is [slices.MinFunc].
func MinFunc[S ~[]E, E any](s S, order func(a, b E) int) E { return extreme("MinFunc", s, order, -1) }

func extreme[E any](name string, s []E, order func(a, b E) int, direction int) E {
	return fold(name, s, func(best, next E) E {
		if cmp.Compare(order(next, best), 0) == direction {
			return next
		}
		return best
	})
}
