// Package option checks the options of constructors that share one Option type.
package option

import (
	"slices"
	"strings"

	"kiln/ops"
)

// Require panics in the name of op unless name is among the space-separated allowed.
func Require(op, allowed, name string) {
	if names := strings.Fields(allowed); !slices.Contains(names, name) {
		panic(ops.Errorf(op, "takes the options %s, got %q", strings.Join(names, ", "), name))
	}
}
