package render

import (
	"fmt"
	"html"
	"strconv"
	"strings"
	"time"

	"kiln/repl/internal/canvas"
	"kiln/repl/wire"
)

// Progress is the form of a progress bar.
type Progress struct {
	Done, Total int // a Total of 0 is not known
	From        int // the count at which the bar is empty
	Elapsed     time.Duration
	Pace        time.Duration // of one step, lately; 0 if not known
	Detail      string
	Ended       bool
	IfStalled   string // shown by the browser itself, once a bar that has not ended gets no more updates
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
	markup := Line(bar, count, Span(Muted, times), Span("font-weight:600", p.Detail))
	if p.IfStalled != "" && !p.Ended && target.Medium == wire.Jupyter {
		markup += delayedNote(p.IfStalled, 4*time.Second+3*p.Pace, count)
	}
	return Card{Text: text, Markup: markup}.Draw(target)
}

// delayedNote is HTML for a line that appears some time after it is displayed. It needs neither the kernel, which
// cannot reach the displays of a reloaded page, nor a script. A browser restarts the clock only for a new key.
func delayedNote(text string, delay time.Duration, key string) string {
	const note = `<svg xmlns="http://www.w3.org/2000/svg" width="640" height="16"><desc>%s</desc>` +
		`<text y="12" font-family="sans-serif" font-size="12" fill="%s" opacity="0">%s<set attributeName="opacity" to="1" begin="%.0fs"/></text></svg>`
	svg := fmt.Appendf(nil, note, key, Alarm, html.EscapeString(text), delay.Seconds())
	return fmt.Sprintf(`<img src="%s" width="640" height="16" style="display:block;margin:0">`, canvas.DataURL(SVGType, svg))
}

func clock(d time.Duration) string {
	seconds := int(d.Round(time.Second).Seconds())
	if seconds >= 3600 {
		return fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
	}
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}
