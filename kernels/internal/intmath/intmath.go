// Package intmath rounds sizes up, for the tilings of the back ends.
package intmath

// CeilDiv returns a/b, rounded up. a is not negative, and b is positive.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// RoundUp returns the least multiple that is at least a.
func RoundUp(a, multiple int) int { return CeilDiv(a, multiple) * multiple }
