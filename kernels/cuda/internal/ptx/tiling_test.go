package ptx

import (
	"testing"

	"kiln/kernels"
)

// The driver refuses a kernel that declares more than 48 KiB of shared memory.
func TestEveryFoldedRowFitsInSharedMemory(t *testing.T) {
	const rows = 64
	for columns := 2; columns <= kernels.MaxFoldedRow; columns++ {
		for _, strides := range [][]int{{columns, 1}, {1, rows}} {
			p := &kernels.Program{
				Shape: []int{rows, columns}, FirstColumn: 1, Arrays: []kernels.Array{{Strides: strides}, {}},
				Code: []kernels.Instruction{{Kind: kernels.Load}, {Kind: kernels.FoldRow}, {Kind: kernels.SumColumns, Array: 1}},
			}
			if at := tile(p, 132); at.tiles != 1 || 4*at.height*at.lanes*at.chunks*at.pack > 48<<10 {
				t.Fatalf("rows of %d with strides %v are tiled as %+v", columns, strides, at)
			}
		}
	}
}
