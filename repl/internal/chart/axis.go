package chart

import (
	"math"
	"strconv"
)

// An Axis says how values map to one side of a panel.
type Axis struct {
	Label    string
	Log      bool
	Min, Max float64 // the range; if they are equal, it is the data's
	// Names take the place of the numbers 0, 1, 2 and so on.
	Names []string
}

// shows reports whether x has a place on the axis.
func (a Axis) shows(x float64) bool { return finite(x) && (x > 0 || !a.Log) }

// A scale is an axis with its range settled.
type scale struct {
	log    bool
	lo, hi float64 // powers of ten, if log
	whole  bool    // the data are all integers
}

// An extent gathers the range of data.
type extent struct {
	lo, hi          float64
	seen, fractions bool
}

func (e *extent) add(x float64) {
	if !e.seen {
		e.lo, e.hi, e.seen = x, x, true
	}
	if x < e.lo {
		e.lo = x
	} else if x > e.hi {
		e.hi = x
	}
	e.fractions = e.fractions || x != math.Trunc(x)
}

// scale covers the data, with a margin that is a share of their range.
func (a Axis) scale(data extent, margin float64) scale {
	if !data.seen {
		data.lo, data.hi = 1, 1
	}
	if a.Min < a.Max && a.shows(a.Max) {
		data.lo, data.hi, margin = min(data.lo, a.Max), a.Max, 0
		if a.shows(a.Min) { // a log axis cannot begin at zero
			data.lo = a.Min
		}
	}
	s := scale{a.Log, data.lo, data.hi, !data.fractions}
	if s.log {
		s.lo, s.hi = math.Log10(s.lo), math.Log10(s.hi)
	}
	pad := (s.hi/2 - s.lo/2) * (2 * margin) // halved first, so that the range cannot overflow
	if size := max(math.Abs(s.lo), math.Abs(s.hi)); s.hi-s.lo <= max(size*1e-13, 1e-300) {
		if pad = size / 10; size < 1e-290 || s.log || s.whole && size < 10 {
			pad = 1
		}
	}
	if s.lo != 0 || s.hi == 0 || s.log { // an axis that begins at zero stays there
		s.lo = max(s.lo-min(pad, math.MaxFloat64/8), -math.MaxFloat64)
	}
	s.hi = min(s.hi+min(pad, math.MaxFloat64/8), math.MaxFloat64)
	return s
}

// widen makes the range factor times as long, about its middle.
func (s *scale) widen(factor float64) {
	more := (s.hi/2 - s.lo/2) * (factor - 1)
	s.lo, s.hi = max(s.lo-more, -math.MaxFloat64), min(s.hi+more, math.MaxFloat64)
}

// share says how far along the scale x lies, from 0 to 1 if it is within range.
func (s scale) share(x float64) float64 {
	if s.log {
		x = math.Log10(x)
	}
	return min(max((x/2-s.lo/2)/(s.hi/2-s.lo/2), -1e6), 1e6)
}

type tick struct {
	value float64
	text  string
}

// ticks returns about count round values within range, and three if it can.
func (s scale) ticks(count int) (ticks []tick) {
	for more := 0; more < 4 && len(ticks) < 3; more++ {
		ticks = s.roundValues(max(count, 2) + more)
	}
	return ticks
}

func (s scale) roundValues(count int) []tick {
	switch {
	case !s.log:
		return linearTicks(s.lo, s.hi, count, s.whole)
	case s.hi-s.lo < 0.8:
		return linearTicks(math.Pow(10, s.lo), min(math.Pow(10, s.hi), math.MaxFloat64), count, s.whole)
	}
	multiples, stride := []float64{1}, int(math.Ceil((s.hi-s.lo)/float64(count)))
	if 3*(s.hi-s.lo) <= float64(count)+1 || s.hi-s.lo < 2 {
		multiples = []float64{1, 2, 5}
	}
	var ticks []tick
	for power := int(math.Floor(s.lo)); power <= int(math.Ceil(s.hi)); power++ {
		for _, multiple := range multiples {
			value := multiple * math.Pow10(power)
			if at := s.share(value); power%stride == 0 && at > -1e-9 && at < 1+1e-9 {
				ticks = append(ticks, tick{value, significant(value, 4)})
			}
		}
	}
	return ticks
}

func linearTicks(lo, hi float64, count int, whole bool) []tick {
	rough := hi/float64(count) - lo/float64(count)
	power := int(math.Floor(math.Log10(rough)))
	step := math.Pow10(power)
	switch ratio := rough / step; {
	case ratio > 6:
		step, power = 10*step, power+1
	case ratio > 2.6:
		step *= 5
	case ratio > 1.3:
		step *= 2
	}
	if whole && step < 1 && hi-lo >= 1 {
		step, power = 1, 0
	}
	size := max(math.Abs(lo), math.Abs(hi))
	var ticks []tick
	for i := range 3 * count {
		value := (math.Ceil(lo/step-1e-9) + float64(i)) * step
		if !(value-step*1e-9 <= hi) {
			break
		}
		text := strconv.FormatFloat(value+0, 'f', max(-power, 0), 64)
		if value == 0 || size >= 1e7 || size < 1e-3 {
			text = significant(value, min(max(int(math.Log10(size))-power+2, 1), 17))
		}
		ticks = append(ticks, tick{value, text})
	}
	return ticks
}
