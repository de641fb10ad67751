//go:build go1.28

package rtype

// This package mirrors the type descriptors and interface tables of Go 1.26 and 1.27. If a later
// Go changed them, cells would corrupt memory, so the build stops here until someone has checked.
var _ int = "kiln must be built with Go 1.26 or 1.27: put GOTOOLCHAIN=go1.26.8 before the command"
