//go:build !amd64 && !arm64

package simd

func native() []*Set { return nil }
