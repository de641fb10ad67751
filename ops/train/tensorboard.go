package train

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"kiln/internal/homepath"
	"kiln/internal/ranks"
	"kiln/ops/tensorio"
)

const rateName = "rate"

// A board writes a trainer's history to the event files of TensorBoard.
type board struct {
	mu      sync.Mutex
	file    *tensorio.EventFile // nil before the first event, and after a Rewind or a Load
	step    int                 // the last whose loss was written
	written map[string]int      // how many measurements of each curve at that step were
	at      time.Time           // of the latest write
	failed  bool
}

// writeEvents adds what is new in the history to the event file. Unless now is set it does so at most once a second.
func (t *Trainer) writeEvents(now bool) {
	if t.config.TensorBoard == "" || ranks.Rank() != 0 {
		return
	}
	t.board.mu.Lock()
	defer t.board.mu.Unlock()
	if _, _, pending := t.record.latest(); !now && (pending > 0 || time.Since(t.board.at) < time.Second) {
		return
	}
	t.board.at = time.Now()
	err := t.board.write(t)
	if err != nil && !t.board.failed {
		fmt.Fprintln(log.Writer(), "training goes on, but TensorBoard's events are not being written:", err)
	}
	t.board.failed = err != nil
}

func (b *board) write(t *Trainer) (err error) {
	if b.file == nil {
		return b.open(t)
	}
	news := t.HistorySince(b.step - 1)
	for i, loss := range news.Losses {
		if step := news.Start + i + 1; step > b.step {
			b.file.Scalar(trainingCurve+lossName, step, loss)
			b.file.Scalar(trainingCurve+rateName, step, news.Rates[i])
		}
	}
	last, curves, written := news.Start+len(news.Losses), news.curves(), map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(curves)) {
		for i, m := range curves[name] {
			if i >= b.written[name] {
				b.file.Scalar(name, m.Step, m.Value)
			}
			if m.Step == last {
				written[name]++
			}
		}
	}
	b.step, b.written, t.boardStep = last, written, last
	return b.file.Flush()
}

// open starts a file with the whole of the current branch. TensorBoard draws one line for each folder, so a run
// goes on in the folder that it has written to, and a new one takes a subfolder if another run is there.
func (b *board) open(t *Trainer) (err error) {
	for n := 1; ; n++ {
		folder := homepath.Expand(t.config.TensorBoard)
		if n > 1 {
			folder = filepath.Join(folder, fmt.Sprint("run", n))
		}
		entries, err := os.ReadDir(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		has := func(part string) bool {
			return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.Contains(e.Name(), part) })
		}
		if resumed := has("." + t.runName); resumed || !has("tfevents") {
			if b.file, err = tensorio.NewEventFile(folder, t.runName); err != nil {
				return err
			}
			if b.step, b.written = 0, nil; resumed {
				b.skipTo(t)
			}
			return b.write(t)
		}
	}
}

// skipTo passes over what the folder already has of a resumed run, and hides what it has of later steps.
func (b *board) skipTo(t *Trainer) {
	b.step, b.written = t.boardStep, map[string]int{}
	for name, curve := range t.HistorySince(b.step - 1).curves() {
		b.written[name] = len(slices.DeleteFunc(curve, func(m Measurement) bool { return m.Step > b.step }))
	}
	b.file.Restart(b.step + 1)
}

// restart has the next events go to a new file, after a Rewind or a Load.
func (b *board) restart(t *Trainer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.file, t.boardStep = nil, t.Steps()
}
