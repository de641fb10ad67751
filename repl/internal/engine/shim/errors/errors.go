// Package errors stands for the generic part of the standard one in cells.
package errors

import "errors"

// AsType is [errors.AsType].
func AsType[E error](err error) (found E, ok bool) {
	ok = errors.As(err, &found)
	return found, ok
}
