package screen_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"kiln/ops"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/screen/screentest"
	"kiln/repl/wire"
)

func expectShown(t *testing.T, front *screentest.Front, want ...string) {
	t.Helper()
	var got []string
	for i, d := range screentest.Sent[wire.Display](front) {
		if got = append(got, string(d.Data[wire.Text])); d.ID != "" && d.Update != (i > 0) {
			t.Errorf("display %d has Update %v", i, d.Update)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("shown %q, want %q", got, want)
	}
}

func TestSlotSkipsFastUpdatesAndShowsTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		front, slot := screentest.Install(t, wire.Jupyter), screen.NewSlot()
		for i := range 1000 {
			slot.Update(i)
		}
		expectShown(t, front, "0")
		time.Sleep(time.Second)
		expectShown(t, front, "0", "999")
		slot.Update([]int{1})
		counts := map[int]int{2: 2}
		slot.Update(counts)
		clear(counts)
		screen.Flush()
		time.Sleep(time.Second)
		expectShown(t, front, "0", "999", "[1]", "map[2:2]")
	})
}

// slow takes a while to describe.
type slow struct{}

func (slow) String() string { time.Sleep(20 * time.Millisecond); return "slow" }

func TestDrawingTakesUnderOnePercent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		front, slot, start := screentest.Install(t, wire.Jupyter), screen.NewSlot(), time.Now()
		for range 6000 {
			time.Sleep(10 * time.Millisecond)
			slot.Update(slow{})
		}
		if drawn, lost := len(screentest.Sent[wire.Display](front)), time.Since(start)-time.Minute; drawn < 20 || lost > time.Minute/100 {
			t.Errorf("%d drawings took %v of a minute", drawn, lost)
		}
	})
}

func TestOnlyOneGoroutineWaitsForTheTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		front, turn, waiting := screentest.Install(t, wire.Jupyter), make(chan bool), make(chan bool, 1000)
		screen.Install(front, func(f func()) { waiting <- true; <-turn; f() })
		slot := screen.NewSlot()
		for i := range 101 {
			time.Sleep(30 * time.Millisecond)
			slot.Update(time.Duration(i))
		}
		close(turn)
		synctest.Wait()
		if len(waiting) != 1 {
			t.Errorf("%d goroutines waited", len(waiting))
		}
	})
}

func TestFlushReplacesADraft(t *testing.T) {
	front := screentest.Install(t, wire.Jupyter)
	screen.NewSlot().Update(render.Grid(render.Photos(ops.Zeros(1, 1, 4, 4), 1)))
	screen.Flush()
	screen.Flush()
	if sent := screentest.Sent[wire.Display](front); len(sent) != 2 || sent[0].Data[wire.PNG] != nil || sent[1].Data[wire.PNG] == nil {
		t.Errorf("got %d displays, want a draft and then one with a PNG", len(sent))
	}
}

func TestResult(t *testing.T) {
	front := screentest.Install(t, wire.PlainText)
	screen.Result(3, nil)
	screen.Result("a", true)
	screen.Result(screen.Shown{})
	screen.Result(render.Table{Title: "first"}, 2)
	var got []string
	for _, result := range screentest.Sent[wire.Result](front) {
		got = append(got, string(result.Data[wire.Text]))
	}
	if want := []string{"3", "a true", "2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	expectShown(t, front, "first")
}
