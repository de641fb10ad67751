package nn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kiln/ops"
	"kiln/ops/internal/table"
)

// Timings says where a function spent the device's time.
type Timings struct {
	// Ops has a row for each kind of op, and Layers for each layer that ran ops
	// itself. Both are sorted by time, longest first, and sum to Total.
	Ops, Layers []Timing
	Total       Timing
	// Fused has a row for each kind of kernel that did the work of several ops, longest first. It is named
	// by those ops, a step of a backward pass as "Mul'", and Calls counts its launches.
	Fused []Timing
	// Wall is the time that the function took, with the cost of watching it.
	Wall time.Duration
}

// A Timing is the work of some ops.
type Timing struct {
	Name string
	// Calls counts ops: one and its backward pass are a single call.
	Calls             int
	Forward, Backward time.Duration
	FLOPs, Bytes      int64
}

// Time is the device's time, forward and backward.
func (t Timing) Time() time.Duration { return t.Forward + t.Backward }

// TFLOPS is the rate of arithmetic, in TFLOP/s.
func (t Timing) TFLOPS() float64 { return float64(t.FLOPs) / float64(max(t.Time(), 1)) / 1e3 }

// GBps is the rate of memory traffic, in GB/s.
func (t Timing) GBps() float64 { return float64(t.Bytes) / float64(max(t.Time(), 1)) }

// Profile runs f once and times each op on the device. The ops of a fused kernel share its time equally. Layers are named by their
// path in model, which may be nil. Run f before too, since a first call is slow.
func Profile(model any, f func()) *Timings {
	requireFunction("nn.Profile", f != nil)
	type timed struct {
		layer string
		ops.OpEvent
	}
	var events []timed
	t := tracer{op: func(c *call, event ops.OpEvent) {
		name := "(no layer)"
		if c != nil {
			name = c.name
		}
		event.Inputs, event.Outputs = nil, nil
		events = append(events, timed{name, event})
	}}
	ops.Synchronize()
	start := time.Now()
	t.trace(walkOptional("nn.Profile", model), f)
	ops.Synchronize()
	p := &Timings{Total: Timing{Name: "total"}, Wall: time.Since(start)}
	byOp, byLayer := timingsByName{}, timingsByName{}
	fused, counted, launched := timingsByName{}, map[uint64]bool{}, map[uint64]bool{}
	for _, e := range events {
		for _, launch := range e.Launches() {
			if len(launch.Ops) > 1 && !launched[launch.ID] {
				launched[launch.ID] = true
				row := fused.row(strings.Join(launch.Ops, " "))
				row.add(ops.OpEvent{Backward: strings.HasSuffix(row.Name, "'")}, launch.Elapsed)
				row.Calls++
			}
		}
		elapsed, first := e.Elapsed(), e.ID == 0 || !counted[e.ID]
		counted[e.ID] = true
		for _, row := range []*Timing{byOp.row(e.Op), byLayer.row(e.layer), &p.Total} {
			row.add(e.OpEvent, elapsed)
			if first {
				row.Calls++
			}
		}
	}
	p.Ops, p.Layers, p.Fused = byOp.sorted(), byLayer.sorted(), fused.sorted()
	return p
}

func (t *Timing) add(event ops.OpEvent, elapsed time.Duration) {
	t.FLOPs += event.FLOPs
	t.Bytes += event.Bytes
	if event.Backward {
		t.Backward += elapsed
	} else {
		t.Forward += elapsed
	}
}

type timingsByName map[string]*Timing

func (m timingsByName) row(name string) *Timing {
	if m[name] == nil {
		m[name] = &Timing{Name: name}
	}
	return m[name]
}

func (m timingsByName) sorted() (rows []Timing) {
	for _, row := range m {
		rows = append(rows, *row)
	}
	slices.SortFunc(rows, func(a, b Timing) int { return cmp.Or(cmp.Compare(b.Time(), a.Time()), cmp.Compare(a.Name, b.Name)) })
	return rows
}

// String shows the costliest ops and layers.
func (p *Timings) String() string {
	return fmt.Sprintf("%s\n\n%s\n\n%s%s ms on the device in %d ops, %s ms in all",
		p.table("op", p.Ops), p.table("layer", p.Layers), p.fusedTable(), milliseconds(p.Total.Time()), p.Total.Calls, milliseconds(p.Wall))
}

func (p *Timings) fusedTable() string {
	const shown = 10
	if len(p.Fused) == 0 {
		return ""
	}
	rows := [][]string{{"fused into one kernel", "launches", "ms"}}
	for _, t := range p.Fused[:min(len(p.Fused), shown)] {
		rows = append(rows, []string{t.Name, table.Count(t.Calls), milliseconds(t.Time())})
	}
	if len(p.Fused) > shown {
		rows = append(rows, []string{fmt.Sprintf("and %d more", len(p.Fused)-shown)})
	}
	return table.Format(1, rows) + "\n\n"
}

func (p *Timings) table(heading string, timings []Timing) string {
	const shown = 15
	rows := [][]string{{heading, "calls", "forward ms", "backward ms", "share", "TFLOP/s", "GB/s"}}
	for _, t := range timings[:min(len(timings), shown)] {
		share := 100 * float64(t.Time()) / float64(max(p.Total.Time(), 1))
		rows = append(rows, []string{t.Name, table.Count(t.Calls), milliseconds(t.Forward), milliseconds(t.Backward),
			fmt.Sprintf("%.1f%%", share), fmt.Sprintf("%.3f", t.TFLOPS()), fmt.Sprintf("%.1f", t.GBps())})
	}
	if len(timings) > shown {
		rows = append(rows, []string{fmt.Sprintf("and %d more", len(timings)-shown)})
	}
	return table.Format(1, rows)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()*1e3) }
