//go:build simulator

package nccl

import (
	"fmt"

	"kiln/kernels/cuda/internal/simulator"
)

// A Library is the simulator's stand-in for NCCL.
type Library struct{}

// Open returns the stand-in.
func Open(int) (*Library, error) { return &Library{}, nil }

func (l *Library) join(comm *uintptr, size int, id ID, rank int) (err error) {
	*comm, err = simulator.JoinRanks(id.Bytes, rank, size)
	return err
}

//go:uintptrescapes
func (l *Library) call(name string, args ...uintptr) error { return simulator.CallNCCL(name, args...) }

func (l *Library) failure(name string, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: status %d", name, status)
}
