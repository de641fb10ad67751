package render

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Progress is the form of a progress bar.
type Progress struct {
	Done, Total int // a Total of 0 is not known
	From        int // the count at which the bar is empty
	Elapsed     time.Duration
	Pace        time.Duration // of one step, lately; 0 if not known
	Detail      string
	Ended       bool
}

// Draw implements [Form].
func (p Progress) Draw(target Target) Output {
	const cells, width = 20, 240
	count, share := Count(int64(p.Done)), 0.0
	if p.Total > 0 {
		count, share = count+"/"+Count(int64(p.Total)), unit(float64(p.Done-p.From)/float64(p.Total-p.From))
	}
	times := clock(p.Elapsed)
	switch {
	case p.Ended && p.Done < p.Total:
		times = "stopped after " + times
	case !p.Ended && p.Pace > 0 && p.Total > 0:
		times += " · " + clock(time.Duration(min(float64(p.Pace)*float64(p.Total-p.Done), 1e18))) + " left"
	}
	if p.Pace.Round(time.Millisecond) >= time.Second {
		times += fmt.Sprintf(" · %.1f s a step", p.Pace.Seconds())
	} else if p.Pace > 0 {
		times += " · " + strconv.FormatFloat(p.Pace.Seconds()*1000, 'g', 3, 64) + " ms a step"
	}
	text := strings.TrimSpace(fmt.Sprintf("▕%-*s▏ %s · %s  %s", cells, textBar(share, cells), count, times, p.Detail))
	bar := fmt.Sprintf(`<span style="display:inline-block;width:%dpx;height:8px;border-radius:4px;background:rgba(134,140,150,.25)">`+
		`<span style="display:block;width:%.0fpx;height:8px;border-radius:4px;background:%s"></span></span>`, width, share*width, Accent)
	return Card{Text: text, Markup: Line(bar, count, Span(Muted, times), Span("font-weight:600", p.Detail))}.Draw(target)
}

func clock(d time.Duration) string {
	seconds := int(d.Round(time.Second).Seconds())
	if seconds >= 3600 {
		return fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
	}
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}
