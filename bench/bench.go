// Package bench times kiln on the workloads of peer/bench.py, in the same way, and
// prints the same JSON lines. It serves the command kiln bench.
package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"kiln/ops"
)

// Run times each case and writes a line for it. A case is WORKLOAD:PRECISION:MODE, or "ops".
func Run(out io.Writer, cases []string) error {
	var jobs []func(*json.Encoder) error
	for _, name := range cases {
		job, err := parse(name)
		if err != nil {
			return err
		}
		jobs = append(jobs, job)
	}
	lines := json.NewEncoder(out)
	lines.SetEscapeHTML(false)
	for i, job := range jobs {
		if err := guarded(job, lines); err != nil {
			return fmt.Errorf("%s: %w", cases[i], err)
		}
	}
	return nil
}

var precisions = map[string]ops.Precision{"fp32": ops.FP32, "tf32": ops.TF32, "bf16": ops.BF16}

func parse(name string) (func(*json.Encoder) error, error) {
	if name == "ops" {
		return benchOps, nil
	}
	if parts := strings.Split(name, ":"); len(parts) == 3 {
		precision, known := precisions[parts[1]]
		if build := workloads[parts[0]]; build != nil && known && (parts[2] == "eager" || parts[2] == "graph") {
			return modelCase{name, build, precision, parts[2] == "graph"}.run, nil
		}
	}
	return nil, fmt.Errorf("%q is no case: give ops, or WORKLOAD:PRECISION:MODE with a workload of %s; a precision of fp32, tf32 or bf16; and a mode of eager or graph",
		name, strings.Join(slices.Sorted(maps.Keys(workloads)), ", "))
}

// guarded turns the failure of an op, such as running out of memory, into an error.
func guarded(job func(*json.Encoder) error, lines *json.Encoder) (err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *ops.Error:
			err = failure
		default:
			panic(failure)
		}
	}()
	return job(lines)
}

func onGPU() bool { return ops.Device() != "cpu" }

// medianMS is the median, over five rounds of so many calls, of the milliseconds for one.
func medianMS(step func(), calls int) float64 {
	var rounds [5]float64
	for i := range rounds {
		ops.Synchronize()
		start := time.Now()
		for range calls {
			step()
		}
		ops.Synchronize()
		rounds[i] = time.Since(start).Seconds() * 1e3 / float64(calls)
	}
	slices.Sort(rounds[:])
	return rounds[len(rounds)/2]
}

// captured returns step as a graph.
func captured(step func()) (run func()) {
	graph := ops.Capture(func() *ops.Tensor {
		step()
		return nil
	})
	return func() { graph.Run() }
}

// unfused turns fusion off until restore is called.
func unfused() (restore func()) {
	ops.SetFusion(false)
	return func() { ops.SetFusion(os.Getenv("KILN_FUSION") != "off") }
}

// warmUpRuns is how many runs a graph takes to be captured and replayed.
const warmUpRuns = 3

// agree returns an error unless got is within a relative distance of want.
func agree(what string, got, want *ops.Tensor, tolerance float64) error {
	want = want.Detach().To(ops.Float32)
	miss := got.Detach().Sub(want).Norm().Item() / want.Norm().Item()
	if math.IsNaN(miss) || miss > tolerance {
		return fmt.Errorf("%s is off by %.2g of its size, more than %g", what, miss, tolerance)
	}
	return nil
}

func rounded(x float64, places int) float64 {
	scale := math.Pow10(places)
	return math.Round(x*scale) / scale
}
