package train

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
)

// A History is the course of a run. Each Rewind or Load starts a new branch,
// and the last is the one in training.
type History struct {
	Branches []Branch
}

// A Branch is a run of consecutive steps.
type Branch struct {
	// Name tells branches apart by their number and learning rate.
	Name string
	// Start is the number of steps before the branch: Losses[i] and Rates[i] are
	// those of step Start+i+1.
	Start         int
	Losses, Rates []float64
	Validation    []Point
	// Stops are the losses of steps that met a Condition, and so were not taken.
	Stops []Point
	// Metrics has by name the values from Metric in training and from Trainer.Record, and
	// ValidationMetrics those from Metric in validation.
	Metrics, ValidationMetrics map[string][]Measurement
}

// A Measurement is the value of a metric at a step.
type Measurement struct {
	Step  int
	Value float64
}

func measure(curves *map[string][]Measurement, name string, step int, value float64) {
	if *curves == nil {
		*curves = map[string][]Measurement{}
	}
	(*curves)[name] = append((*curves)[name], Measurement{step, value})
}

// A Point is a loss at a step.
type Point struct {
	Step int
	Loss float64
}

// History returns the losses so far. It waits for the device.
func (t *Trainer) History() (h History) {
	t.record.edit(func(*Branch) {
		for _, b := range t.record.branches {
			h.Branches = append(h.Branches, b.after(-1))
		}
	})
	for i := range h.Branches {
		h.Branches[i].Name = fmt.Sprintf("run %d%s", i+1, describeRates(h.Branches[i].Rates))
	}
	return h
}

// HistorySince returns the part of the current branch that came after a step, with no Name.
// Its cost does not grow with the steps before, as that of History does.
func (t *Trainer) HistorySince(step int) (news Branch) {
	t.record.edit(func(b *Branch) { news = b.after(step) })
	return news
}

// after returns a copy of what the branch holds for later steps.
func (b *Branch) after(step int) Branch {
	skipped := min(max(step-b.Start, 0), len(b.Losses))
	ofPoint := func(p Point) int { return p.Step }
	part := Branch{
		Start: b.Start + skipped, Losses: slices.Clone(b.Losses[skipped:]), Rates: slices.Clone(b.Rates[skipped:]),
		Validation: later(b.Validation, step, ofPoint), Stops: later(b.Stops, step, ofPoint),
	}
	for to, from := range map[*map[string][]Measurement]map[string][]Measurement{&part.Metrics: b.Metrics, &part.ValidationMetrics: b.ValidationMetrics} {
		for name, curve := range from {
			for _, m := range later(curve, step, func(m Measurement) int { return m.Step }) {
				measure(to, name, m.Step, m.Value)
			}
		}
	}
	return part
}

func later[T any](points []T, step int, stepOf func(T) int) []T {
	return slices.Clone(points[sort.Search(len(points), func(i int) bool { return stepOf(points[i]) > step }):])
}

// describeRates names the rate that held for at least two thirds of the steps, or else the range.
func describeRates(rates []float64) string {
	if len(rates) == 0 {
		return ""
	}
	median, same := slices.Sorted(slices.Values(rates))[len(rates)/2], 0
	for _, rate := range rates {
		if float32(rate) == float32(median) { // as a checkpoint rounds them
			same++
		}
	}
	switch {
	case same == len(rates):
		return fmt.Sprintf(", rate %.3g", median)
	case 3*same >= 2*len(rates):
		return fmt.Sprintf(", mostly rate %.3g", median)
	}
	return fmt.Sprintf(", rates %.3g to %.3g", slices.Min(rates), slices.Max(rates))
}

// Current returns the branch in training.
func (h History) Current() Branch {
	if len(h.Branches) == 0 {
		return Branch{}
	}
	return h.Branches[len(h.Branches)-1]
}

// String has a line for each branch.
func (h History) String() string {
	lines := make([]string, len(h.Branches))
	for i, b := range h.Branches {
		lines[i] = fmt.Sprintf("%s: no steps since step %d", b.Name, b.Start)
		if n := len(b.Losses); n > 0 {
			lines[i] = fmt.Sprintf("%s: steps %d to %d, loss %.4g → %.4g", b.Name, b.Start+1, b.Start+n, b.Losses[0], b.Losses[n-1])
		}
		if n := len(b.Validation); n > 0 {
			lines[i] += fmt.Sprintf(", validation %.4g", b.Validation[n-1].Loss)
		}
		for _, name := range slices.Sorted(maps.Keys(b.ValidationMetrics)) {
			if curve := b.ValidationMetrics[name]; len(curve) > 0 {
				lines[i] += fmt.Sprintf(", validation %s %.4g", name, curve[len(curve)-1].Value)
			}
		}
		if n := len(b.Stops); n > 0 {
			lines[i] += fmt.Sprintf(", stopped at step %d with a loss of %.4g", b.Stops[n-1].Step, b.Stops[n-1].Loss)
		}
	}
	return strings.Join(lines, "\n")
}
