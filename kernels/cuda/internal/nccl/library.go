//go:build !simulator

package nccl

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"

	"kiln/kernels/cuda/internal/library"
)

// oldestVersion is the first with ncclCommSplit.
const oldestVersion = 21800

// A Library is NCCL, open.
type Library struct {
	caller    *library.Caller
	initRank  func(comm *uintptr, size int32, id ID, rank int32) int32
	explain   func(status int32) string
	lastError func(comm uintptr) string
}

// Open loads NCCL.
func Open(driverVersion int) (*Library, error) {
	lib, err := library.Open(library.NCCL, driverVersion)
	if err != nil {
		return nil, err
	}
	l, version := &Library{caller: lib.Caller()}, new(int32)
	if err := l.caller.Call("ncclGetVersion", uintptr(unsafe.Pointer(version))); err != nil {
		return nil, err
	}
	if *version < oldestVersion {
		return nil, fmt.Errorf("%s is older than version 2.18", lib.Path)
	}
	for name, function := range map[string]any{"ncclCommInitRank": &l.initRank, "ncclGetErrorString": &l.explain, "ncclGetLastError": &l.lastError} {
		address, err := lib.Symbol(name)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	return l, nil
}

// join is the one call that takes a struct by value.
func (l *Library) join(comm *uintptr, size int, id ID, rank int) error {
	return l.failure("ncclCommInitRank", l.initRank(comm, int32(size), id, int32(rank)))
}

//go:uintptrescapes
func (l *Library) call(name string, args ...uintptr) error {
	status, err := l.caller.Value(name, args...)
	if err != nil {
		return err
	}
	return l.failure(name, int32(status))
}

func (l *Library) failure(name string, status int32) error {
	if status == 0 {
		return nil
	}
	if detail := l.lastError(0); detail != "" {
		return fmt.Errorf("%s: %s (%s)", name, l.explain(status), detail)
	}
	return fmt.Errorf("%s: %s", name, l.explain(status))
}
