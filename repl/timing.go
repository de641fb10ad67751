package repl

import (
	"errors"
	"fmt"
	"go/types"
	"math"
	"strconv"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"kiln/ops"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/render"
)

const (
	defaultRuns = 7
	shortestRun = 100 * time.Millisecond // %timeit adds loops until a run takes this long
)

// measure times work, with what it leaves queued on the device and without what was queued before.
func (r run) measure(work func() error) (time.Duration, error) {
	if err := r.call(r.ctx, ops.Synchronize); err != nil {
		return 0, err
	}
	start := time.Now()
	err := work()
	if err == nil {
		err = r.call(r.ctx, ops.Synchronize)
	}
	return time.Since(start), err
}

func (r run) time(part cell.Part) (values []any, err error) {
	if part.Text() == "" {
		return nil, misuse(part)
	}
	before := cpuTime()
	wall, err := r.measure(func() error {
		values, err = r.cell(part.Source())
		return err
	})
	if err == nil {
		r.printf("Wall time: %s, CPU time: %s\n", seconds(wall.Seconds()), seconds((cpuTime() - before).Seconds()))
	}
	return values, err
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (r run) timeit(part cell.Part) ([]any, error) {
	options := map[string]int{"n": 0, "r": defaultRuns}
	for letter, digits := range part.Options() {
		count, err := strconv.Atoi(digits)
		if err != nil || count == 0 {
			return nil, misuse(part)
		}
		options[letter] = count
	}
	if part.Text() == "" {
		return nil, misuse(part)
	}
	times, loops, err := r.repeat(part, options["n"], options["r"])
	if err != nil {
		return nil, unwrapLoop(err, r.name)
	}
	mean, deviation := meanAndDeviation(times)
	r.printf("%s ± %s per loop (mean ± std. dev. of %s, %s each)\n",
		seconds(mean), seconds(deviation), counted(len(times), "run"), counted(loops, "loop"))
	return nil, nil
}

// repeat returns the seconds that a loop took in each run. With loops at 0 it
// finds how many are needed, which also warms the code up.
func (r run) repeat(part cell.Part, loops, runs int) (times []float64, _ int, _ error) {
	loop, err := r.compileLoop(part)
	if err != nil {
		return nil, 0, err
	}
	timeOf := func(n int) (time.Duration, error) {
		return r.measure(func() error { return r.call(r.ctx, func() { loop(n) }) })
	}
	if loops == 0 {
		if loops, err = calibrate(timeOf); err != nil {
			return nil, 0, err
		}
	}
	for range runs {
		took, err := timeOf(loops)
		if err != nil {
			return nil, 0, err
		}
		times = append(times, took.Seconds()/float64(loops))
	}
	return times, loops, nil
}

func calibrate(timeOf func(loops int) (time.Duration, error)) (int, error) {
	for scale := 1; ; scale *= 10 {
		for _, loops := range []int{scale, 2 * scale, 5 * scale} {
			took, err := timeOf(loops)
			if err != nil {
				return 0, err
			}
			// Ranks must run the same number of loops, since the statement may be a collective or a step of training.
			if enough, err := onAnyRank("%timeit", took >= shortestRun); enough || err != nil {
				return loops, err
			}
		}
	}
}

// compileLoop returns a function that runs the part's code so many times. The
// loop opens on a line before the code's first, which unwrapLoop takes away.
func (r run) compileLoop(part cell.Part) (func(int), error) {
	source, discard := part.Source(), ""
	switch r.assistant().TypeOf(source).(type) {
	case nil, *types.Tuple: // statements, or a call with no value or with several
	default:
		discard = "_ ="
	}
	values, err := r.code("(func(_loops int) { for range _loops { " + discard + "\n" + source + "\n}})")
	if err != nil {
		return nil, err
	}
	loop, ok := single(values).(func(int))
	if !ok {
		return nil, misuse(part)
	}
	return loop, nil
}

func unwrapLoop(err error, name string) error {
	e, ok := errors.AsType[*engine.Error](err)
	if !ok {
		return err
	}
	for _, e := range append([]*engine.Error{e}, e.More...) {
		positions := []*engine.Position{&e.Position}
		for i := range e.Trace {
			positions = append(positions, &e.Trace[i].Position)
		}
		for _, p := range positions {
			if p.Cell == name && p.Line > 1 {
				p.Line--
			}
		}
	}
	return err
}

func meanAndDeviation(xs []float64) (mean, deviation float64) {
	for _, x := range xs {
		mean += x / float64(len(xs))
	}
	for _, x := range xs {
		deviation += (x - mean) * (x - mean) / float64(len(xs))
	}
	return mean, math.Sqrt(deviation)
}

// seconds writes a time to three digits, as in "1.25 ms".
func seconds(t float64) string {
	if t >= 999.5 {
		return time.Duration(t * float64(time.Second)).Round(time.Second).String()
	}
	units := []string{"s", "ms", "µs", "ns"}
	for ; t < 0.9995 && len(units) > 1; units = units[1:] {
		t *= 1000
	}
	return fmt.Sprintf("%.3g %s", t, units[0])
}

func counted(n int, noun string) string {
	return render.Count(int64(n)) + " " + english.PluralWord(n, noun, "")
}
