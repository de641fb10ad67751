package views

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

func init() {
	register(func(s *diffusion.Schedule) render.Form { return render.Figure(Schedules(s)) })
	register(func(l diffusion.TimestepLosses) render.Form { return render.Figure(timestepLosses(l)) })
	register(trajectoryPicture)
	register(samplerPicture)
}

func trajectoryPicture(t diffusion.Trajectory) render.Form {
	switch {
	case Drawable(t):
		return render.Grid(Strip(t))
	case OfPoints(t):
		return render.Figure(Paths(t))
	}
	return nil
}

// Schedules draws the beta, alpha-bar and log-SNR of each schedule, and where on the
// common axis of log-SNR each one trains.
func Schedules(schedules ...*diffusion.Schedule) chart.Figure {
	x := chart.Axis{Label: "timestep"}
	// Nearly equal lengths count as equal, so that a flow's 1,001 timesteps share an axis with the usual 1,000.
	unequal := slices.ContainsFunc(schedules, func(s *diffusion.Schedule) bool {
		return math.Abs(float64(s.Steps())/float64(schedules[0].Steps())-1) > 0.002
	})
	if unequal {
		x.Label = "share of the timesteps"
	}
	figure := chart.Figure{Columns: 2, Height: 230, Panels: []chart.Panel{
		{Title: "beta", X: x, Y: chart.Axis{Log: true, Label: "noise added"}},
		{Title: "alpha-bar", X: x, Y: chart.Axis{Label: "signal left"}},
		{Title: "log-SNR", X: x},
		{Title: "noise levels drawn in training", X: chart.Axis{Label: "log-SNR"}, Y: chart.Axis{Label: "density"}},
	}}
	for i, s := range schedules {
		name, offset, unit := s.Name(), 0.0, 1.0
		if unequal {
			name, offset, unit = fmt.Sprintf("%s (%d)", name, s.Steps()), 1, float64(s.Steps())
		}
		for p, values := range [][]float64{s.Betas(), s.AlphaBar(), s.LogSNR()} {
			panel, series := &figure.Panels[p], chart.Series{Name: name, Color: i}
			for t, y := range values {
				if !math.IsInf(y, 0) && (y > 0 || !panel.Y.Log) { // left out with no warning, since a schedule may well reach no signal or no noise
					series.X, series.Y = append(series.X, (float64(t)+offset)/unit), append(series.Y, y)
				}
			}
			panel.Series = append(panel.Series, series)
		}
		density := chart.Series{Name: name, Color: i}
		density.X, density.Y = trainingDensity(s)
		figure.Panels[3].Series = append(figure.Panels[3].Series, density)
	}
	return figure
}

// trainingDensity returns how often training draws each log-SNR, over the range that all common schedules lie in.
func trainingDensity(s *diffusion.Schedule) (logSNR, density []float64) {
	const reach, width = 15.0, 0.25
	above := s.TrainingShare(-reach)
	for low := -reach; low < reach; low += width {
		next := s.TrainingShare(low + width)
		logSNR, density, above = append(logSNR, low+width/2), append(density, (above-next)/width), next
	}
	return logSNR, density
}

// timestepLosses draws a model's loss along its schedule.
func timestepLosses(l diffusion.TimestepLosses) chart.Figure {
	n := min(len(l.Timesteps), len(l.Losses))
	series := chart.Series{X: render.Widen(l.Timesteps[:n]), Y: slices.Clone(l.Losses[:n]), Mark: chart.DottedLine}
	panel := chart.Panel{X: chart.Axis{Label: "timestep"}, Y: chart.Axis{Label: "loss", Log: true}, Series: []chart.Series{series}}
	return chart.Figure{Panels: []chart.Panel{panel}, Height: 260}
}

// Drawable reports whether a trajectory has steps, all of them images or their latents.
func Drawable(t diffusion.Trajectory) bool {
	return isWhole(t) && t.Noisy[0].Rank() == 4 && (t.Codec != nil || render.AsImages(t.Noisy[0]) != nil)
}

// isWhole reports whether a trajectory has steps, whose tensors are of one shape and not empty.
func isWhole(t diffusion.Trajectory) bool {
	return len(t.Timesteps) > 0 && len(t.Noisy) == len(t.Timesteps) && len(t.Predicted) == len(t.Timesteps) &&
		!slices.ContainsFunc(slices.Concat(t.Noisy, t.Predicted), func(x *ops.Tensor) bool {
			return x == nil || x.Len() == 0 || !slices.Equal(x.Shape(), t.Noisy[0].Shape())
		})
}

// A moment is the first images of a trajectory at one step.
type moment struct {
	caption          string
	noisy, predicted []chart.Tile
}

// moments picks evenly spaced steps, and ends on the result.
func moments(t diffusion.Trajectory, count, images, side int) []moment {
	tiles := func(x *ops.Tensor) []chart.Tile {
		return render.ImageTiles(render.AsImages(t.Decode(render.Head(x, 0, images))), side)
	}
	steps := len(t.Timesteps)
	picked := make([]moment, min(count-1, steps))
	for i := range picked {
		step := i * steps / len(picked)
		picked[i] = moment{fmt.Sprintf("t = %.0f", t.Timesteps[step]), tiles(t.Noisy[step]), tiles(t.Predicted[step])}
	}
	result := tiles(t.Predicted[steps-1])
	return append(picked, moment{"result", result, result})
}

// Strip draws a trajectory from left to right.
func Strip(t diffusion.Trajectory) chart.Grid {
	picked := moments(t, 11, 2, 96)
	grid := chart.Grid{Min: -1, Max: 1}
	for image := range picked[0].noisy {
		noisy, predicted := chart.Band{Label: "noisy"}, chart.Band{Label: "predicted"}
		for _, m := range picked {
			tile := m.predicted[image]
			tile.Caption = m.caption
			noisy.Tiles, predicted.Tiles = append(noisy.Tiles, m.noisy[image]), append(predicted.Tiles, tile)
		}
		grid.Bands = append(grid.Bands, noisy, predicted)
	}
	if shown, all := len(picked[0].noisy), t.Noisy[0].Dim(0); shown < all {
		grid.Notes = []string{fmt.Sprintf("the first %d of %d images", shown, all)}
	}
	return grid
}

// samplerPicture shows where a sampler is.
func samplerPicture(s *diffusion.Sampler) render.Form {
	const most = 8
	images := s.Images()
	if isPoints(images) {
		return render.Figure(samplerPoints(s))
	}
	if images.Rank() != 4 || render.AsImages(images) == nil {
		return render.Text(s.String())
	}
	grid := render.Photos(render.AsImages(images), most)
	if predicted := s.Predicted(); predicted != nil && !s.Done() {
		grid.Bands = append(grid.Bands, render.Photos(render.AsImages(predicted), most).Bands...)
		grid.Bands[0].Label, grid.Bands[1].Label = "noisy", "predicted"
	}
	grid.Title = s.String()
	return render.Grid(grid)
}
