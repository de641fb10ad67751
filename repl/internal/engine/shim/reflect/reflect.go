// Package reflect stands for the generic part of the standard one in cells.
package reflect

import "reflect"

// TypeFor is [reflect.TypeFor].
func TypeFor[T any]() reflect.Type { return reflect.TypeOf(new(T)).Elem() }

// TypeAssert is [reflect.TypeAssert].
func TypeAssert[T any](v reflect.Value) (T, bool) {
	held, ok := v.Interface().(T)
	return held, ok
}
