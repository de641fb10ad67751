package models

import (
	"slices"

	"kiln/ops"
)

// A config can be checked before its model is made.
type config[C any] interface {
	withDefaults() (C, error)
}

// complete returns c with its defaults. An impossible configuration panics with an error of op.
func complete[C config[C]](op string, c C) C {
	c, err := c.withDefaults()
	if err != nil {
		panic(ops.Errorf(op, "%v", err))
	}
	return c
}

// The most levels, and layers in one level, that a configuration may ask for.
const maxLevels, maxLevelLayers = 16, 256

// maxSize bounds each size in a configuration, so that no product of them overflows.
const maxSize = 1 << 24

func sizesValid(sizes ...int) bool {
	return !slices.ContainsFunc(sizes, func(n int) bool { return n < 1 || n > maxSize })
}
