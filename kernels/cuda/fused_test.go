package cuda

import (
	"fmt"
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

// The sizes give sums fewer blocks than the GPU runs at once, a few more, and many more.
func TestFusedKernelsTakeEachRowOnceInEitherDirection(t *testing.T) {
	b := openGPU(t)
	for _, size := range [][3]int{{2, 3, 5}, {2, 70 * b.gpu.Multiprocessors, 64}, {3, 301 * b.gpu.Multiprocessors, 10}, {9 * b.gpu.Multiprocessors, 37, 72}} {
		for _, backwards := range []bool{false, true} {
			w := &twin{Backend: b}
			batch, rows, columns, count := size[0], size[1], size[2], 0
			x := w.filled(func() float64 { count++; return float64(count % 251) }, kernels.Float32, size[:]...)
			array := kernels.Array{Strides: x.Strides, Alignment: wideBytes}
			run := func(kind kernels.InstructionKind, out kernels.Array, length func(*kernels.Program) int) []float64 {
				p := &kernels.Program{
					Shape: size[:], FirstRow: 1, FirstColumn: 2, Backwards: backwards, Arrays: []kernels.Array{array, out},
					Code: []kernels.Instruction{{Kind: kernels.Load}, {Kind: kind, Array: 1}},
				}
				y := w.filled(func() float64 { return -1 }, kernels.Float32, length(p))
				b.Fuse([]*kernels.Program{p})[0].Run([]kernels.Addr{x.Addr, y.Addr}, nil)
				return w.values(spanOf(y))
			}
			values, name := w.values(spanOf(x)), fmt.Sprint(size, ", backwards ", backwards)
			compare(t, name+", copy", run(kernels.Store, array, func(*kernels.Program) int { return x.Len() }), values, 0, 0)

			parts := run(kernels.SumColumns, kernels.Array{}, func(p *kernels.Program) int { return batch * b.Parts(p) * columns })
			sumRows := func(matrices []float64, rows int) []float64 {
				sums := make([]float64, batch*columns)
				for i, value := range matrices {
					sums[i/(rows*columns)*columns+i%columns] += value
				}
				return sums
			}
			compare(t, name+", sums", sumRows(parts, len(parts)/batch/columns), sumRows(values, rows), 0, 0)
			w.free()
		}
	}
}
