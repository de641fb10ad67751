// Package intmath rounds and divides sizes, for the tilings of the back ends.
package intmath

import "math/bits"

// CeilDiv returns a/b, rounded up. a is not negative, and b is positive.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// RoundUp returns the least multiple that is at least a.
func RoundUp(a, multiple int) int { return CeilDiv(a, multiple) * multiple }

// PowerOfTwo returns the least power of two that is at least n.
func PowerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

// Reciprocal returns the numbers with which a kernel divides by d, which is positive, without a division:
// for any n below 2³¹, n/d is (n·magic>>32 + n) >> shift. See Granlund and Montgomery, "Division by
// invariant integers using multiplication" (1994).
func Reciprocal(d int) (magic, shift int) {
	shift = bits.Len(uint(d - 1))
	return (1<<shift-d)<<32/d + 1, shift
}
