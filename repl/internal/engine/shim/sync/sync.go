// Package sync stands for the generic part of the standard one in cells.
package sync

import "sync"

// OnceValue is [sync.OnceValue].
func OnceValue[T any](f func() T) func() T {
	both := OnceValues(func() (T, bool) { return f(), true })
	return func() T {
		result, _ := both()
		return result
	}
}

// OnceValues is [sync.OnceValues].
func OnceValues[A, B any](f func() (A, B)) func() (A, B) {
	var a A
	var b B
	once := sync.OnceFunc(func() { a, b = f() })
	return func() (A, B) {
		once()
		return a, b
	}
}
