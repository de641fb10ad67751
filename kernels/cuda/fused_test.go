package cuda

import (
	"os"
	"regexp"
	"testing"

	"kiln/kernels"
)

func TestTheSourceListsTheMapOpsInOrder(t *testing.T) {
	source, err := os.ReadFile("src/map_ops.cuh")
	if err != nil {
		t.Fatal(err)
	}
	listed := regexp.MustCompile(`(?m)^ +OP\((\w+),`).FindAllSubmatch(source, -1)
	if len(listed) != kernels.MapOpCount {
		t.Fatalf("the source has %d ops, and package kernels %d", len(listed), kernels.MapOpCount)
	}
	for i, match := range listed {
		if want := kernels.MapOp(i).String(); string(match[1]) != want {
			t.Errorf("op %d is %s, want %s", i, match[1], want)
		}
	}
}
