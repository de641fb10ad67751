// Package cmp stands for the standard one in cells.
package cmp

import "cmp"

// Less is [cmp.Less].
func Less[T cmp.Ordered](x, y T) bool { return x < y || x != x && y == y }

// Compare is [cmp.Compare].
func Compare[T cmp.Ordered](x, y T) int {
	switch {
	case x < y, x != x && y == y:
		return -1
	case x > y, y != y && x == x:
		return 1
	}
	return 0
}

// Or is [cmp.Or].
func Or[T comparable](values ...T) (zero T) {
	for i := range values {
		if values[i] != zero {
			return values[i]
		}
	}
	return zero
}
