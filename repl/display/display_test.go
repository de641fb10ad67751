package display_test

import (
	"slices"
	"strings"
	"testing"

	"kiln/repl/display"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/screen/screentest"
	"kiln/repl/wire"
)

type report struct{ title string }

func (r report) Display() any { return display.Markdown("# " + r.title) }

func TestShowGivesEachMediumWhatItCanUse(t *testing.T) {
	for medium, types := range map[wire.Medium]int{wire.PlainText: 1, wire.Terminal: 1, wire.Document: 2, wire.Jupyter: 2} {
		front := screentest.Install(t, medium)
		display.Show(report{"Loss"}, display.HTML("<b>x</b>"), display.SVG("<svg/>"))
		sent := screentest.Sent[wire.Display](front)
		for i, want := range [][2]string{{"text/markdown", "# Loss"}, {"text/html", "<b>x</b>"}, {"image/svg+xml", "<svg/>"}} {
			if data := sent[i].Data; len(data) != types || len(data[wire.Text]) == 0 || types > 1 && string(data[want[0]]) != want[1] {
				t.Errorf("medium %d got %q", medium, data)
			}
		}
	}
}

func TestHandleEndsOnItsLastValue(t *testing.T) {
	front := screentest.Install(t, wire.Jupyter)
	h := display.New("start")
	for i := range 10_000 {
		h.Update(i)
	}
	screen.Result(h)
	screen.Flush()
	sent := screentest.Sent[wire.Display](front)
	if last := sent[len(sent)-1]; !last.Update || last.ID != sent[0].ID || string(last.Data[wire.Text]) != "9999" {
		t.Errorf("the last of %d is %+v", len(sent), last)
	}
	if len(screentest.Sent[wire.Result](front)) > 0 {
		t.Error("the handle was shown again")
	}
}

func TestProgress(t *testing.T) {
	front := screentest.Install(t, wire.PlainText)
	expectBar := func(part string) {
		t.Helper()
		sent := screentest.Sent[wire.Display](front)
		if bar := string(sent[len(sent)-1].Data[wire.Text]); !strings.Contains(bar, part) {
			t.Errorf("no %q in %q", part, bar)
		}
	}
	if got := slices.Collect(display.Progress(3)); !slices.Equal(got, []int{0, 1, 2}) {
		t.Errorf("counted %v", got)
	}
	expectBar("3/3")
	for i := range display.Progress(10) {
		if i == 4 {
			break
		}
	}
	expectBar("4/10 · stopped")
}
