package slices

import (
	"cmp"
	"iter"
	"sort"
)

// Sorting is left to package sort, which is compiled, and puts equal elements
// where package slices does. For the commonest types of element, package lower
// calls a compiled instance of Sort or SortFunc in place of these.

// Sort is [slices.Sort].
func Sort[S ~[]E, E cmp.Ordered](s S) {
	sort.Slice(s, func(i, j int) bool { return s[i] < s[j] || s[i] != s[i] && s[j] == s[j] })
}

// SortFunc is [slices.SortFunc].
func SortFunc[S ~[]E, E any](s S, order func(a, b E) int) {
	sort.Slice(s, func(i, j int) bool { return order(s[i], s[j]) < 0 })
}

// SortStableFunc is [slices.SortStableFunc].
func SortStableFunc[S ~[]E, E any](s S, order func(a, b E) int) {
	sort.SliceStable(s, func(i, j int) bool { return order(s[i], s[j]) < 0 })
}

// IsSorted is [slices.IsSorted].
func IsSorted[S ~[]E, E cmp.Ordered](s S) bool { return IsSortedFunc(s, cmp.Compare[E]) }

// IsSortedFunc is [slices.IsSortedFunc].
func IsSortedFunc[S ~[]E, E any](s S, order func(a, b E) int) bool {
	return sort.SliceIsSorted(s, func(i, j int) bool { return order(s[i], s[j]) < 0 })
}

// Sorted is [slices.Sorted].
func Sorted[E cmp.Ordered](values iter.Seq[E]) []E { return collectAnd(values, Sort[[]E]) }

// SortedFunc is [slices.SortedFunc].
func SortedFunc[E any](values iter.Seq[E], order func(E, E) int) []E {
	return collectAnd(values, func(s []E) { SortFunc(s, order) })
}

// SortedStableFunc is [slices.SortedStableFunc].
func SortedStableFunc[E any](values iter.Seq[E], order func(E, E) int) []E {
	return collectAnd(values, func(s []E) { SortStableFunc(s, order) })
}

func collectAnd[E any](values iter.Seq[E], arrange func([]E)) []E {
	s := Collect(values)
	arrange(s)
	return s
}
