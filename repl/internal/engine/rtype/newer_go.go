//go:build go1.27

package rtype

// This package mirrors the type descriptors and interface tables of Go 1.26, and Go 1.27
// changed both. Built with that, cells would corrupt memory, so the build stops here.
var _ int = "kiln must be built with Go 1.26: set GOTOOLCHAIN=go1.26.8"
