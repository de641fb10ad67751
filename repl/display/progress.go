package display

import (
	"iter"
	"time"

	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
)

// Progress counts from 0 to n-1 under a progress bar that shows the time left.
//
//	for step := range display.Progress(1000) { ... }
func Progress(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		slot, start := screen.NewSlot(), time.Now()
		bar := render.Progress{Total: max(n, 0)}
		show := func() {
			if bar.Elapsed = time.Since(start); bar.Done > 0 {
				bar.Pace = bar.Elapsed / time.Duration(bar.Done)
			}
			slot.Update(bar)
		}
		defer func() {
			bar.Ended = true
			show()
			slot.Settle()
		}()
		for ; bar.Done < n; bar.Done++ {
			if show(); !yield(bar.Done) {
				return
			}
		}
	}
}
