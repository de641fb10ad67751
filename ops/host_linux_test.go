package ops_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"kiln/ops"
)

// limitHost does what ulimit -v does, until the test ends.
func limitHost(t *testing.T, room uint64) {
	ops.EmptyCache()
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		t.Fatal(err)
	}
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		t.Fatal(err)
	}
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &before); err != nil {
		t.Fatal(err)
	}
	set := func(limit unix.Rlimit) {
		if err := unix.Setrlimit(unix.RLIMIT_AS, &limit); err != nil {
			t.Fatal(err)
		}
	}
	set(unix.Rlimit{Cur: pages*uint64(os.Getpagesize()) + room, Max: before.Max})
	t.Cleanup(func() { set(before); ops.EmptyCache() })
}

func TestTheHostRunsOutOfMemory(t *testing.T) {
	if ops.Device() != "cpu" {
		t.Skip("the GPU's driver needs address space of its own")
	}
	const mebi = 1 << 20
	limitHost(t, 1280*mebi)
	// A softmax of bfloat16 works on a float32 copy of each row.
	wide, large := ops.Ones(1).To(ops.BFloat16).Expand(48*mebi).Contiguous(), ops.Ones(80*mebi)
	spare := wide.Clone()
	var held []tensor
	checkFails(t, "× [1048576] from Zeros", func() {
		for range 1000 {
			held = append(held, ops.Zeros(mebi))
		}
	})
	checkFails(t, "the host can spare", func() { large.Floats() })

	// The result has an idle block to go in, and the rest must be returned for the kernel.
	ops.Discard(append(held, spare, large)...)
	checkValues(t, ops.Softmax(wide, 0).Slice(0, 0, 1).Scale(48*mebi).Round(), 1)
}
