package views

import (
	"cmp"
	"math"
	"strings"

	"kiln/ops/nn"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

func effectsForm(e *nn.Effects) render.Form {
	if e.Values == nil {
		return nil
	}
	return render.Card{Text: e.String(), Picture: Effects(e).Canvas()}
}

// Effects draws a sweep as a heat map of the change in its metric, with a row for each layer.
func Effects(e *nn.Effects) chart.Grid {
	const side, mostWritten = 1000, 16
	changes, rows := e.Changes()
	grid, stats := render.Maps(changes.Unsqueeze(0), 1, side), changes.Stats()
	if reach := max(-stats.Min, stats.Max); !math.IsNaN(reach) {
		grid.Max = cmp.Or(reach, 1)
		grid.Min = -grid.Max
	}
	grid.TileSize, grid.Cells = 360, &chart.Cells{Rows: rows, Values: changes.Dim(1) <= mostWritten}
	if last := len(e.Axes) - 1; last >= 0 {
		grid.Cells.X, grid.Cells.Y = e.Axes[last], strings.Join(append([]string{"layer"}, e.Axes[:last]...), ", ")
	}
	grid.Notes = append(grid.Notes, "the change in the metric, which is "+chart.Number(e.Baseline)+" with no edit")
	return grid
}
