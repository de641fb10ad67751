package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

type topKArgs struct {
	values, indices, src, from, to          kernels.Addr
	rows, width, runs, fromLength, toLength int
}

// longestRun is the most keys that one block sorts.
const longestRun = 2048

// TopK writes each row's largest values and where they were.
func (b *Backend) TopK(values, indices, src kernels.View) {
	defer b.enter().leave()
	rows, width, k := src.Shape[0], src.Shape[1], values.Shape[1]
	run := min(max(intmath.PowerOfTwo(width), 2), longestRun)
	args := topKArgs{
		values: values.Addr, indices: indices.Addr, src: src.Addr, rows: rows, width: width,
		runs: intmath.PowerOfTwo(intmath.CeilDiv(width, run)), fromLength: run, toLength: min(run, k),
	}
	bytes := 8 * rows * args.runs * args.toLength
	args.to, args.from = b.scratch(bytes), b.scratch(bytes)
	launch(b, kernel{"order", "top_k_sort"}, grid{x: rows * args.runs, threads: run / 2, shared: 8 * run}, &args)
	for {
		args.from, args.to, args.fromLength = args.to, args.from, args.toLength
		keys := flat(rows * args.runs * args.fromLength)
		if args.runs == 1 {
			launch(b, kernel{"order", "top_k_read"}, keys, &args)
			return
		}
		args.runs, args.toLength = args.runs/2, min(2*args.fromLength, k)
		launch(b, kernel{"order", "top_k_merge"}, keys, &args)
	}
}

type cumSumArgs struct {
	dst, src    kernels.Addr
	rows, width int
}

// CumSum writes each row's running sum.
func (b *Backend) CumSum(dst, src kernels.View) {
	defer b.enter().leave()
	args := cumSumArgs{dst.Addr, src.Addr, src.Shape[0], src.Shape[1]}
	launch(b, kernel{"order", "cum_sum"}, grid{x: min(args.rows, maxBlocks), threads: threadsFor(args.width, 64, 1024)}, &args)
}

type searchArgs struct {
	dst, sorted, values       kernels.Addr
	count, width, valuesWidth int
}

// Search counts, for each value, the entries of its sorted row that are at most it.
func (b *Backend) Search(dst, sorted, values kernels.View) {
	defer b.enter().leave()
	args := searchArgs{dst.Addr, sorted.Addr, values.Addr, values.Len(), sorted.Shape[1], values.Shape[1]}
	launch(b, kernel{"order", "search"}, flat(args.count), &args)
}
