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
	if !Drawable(t) {
		return nil
	}
	return render.Grid(Strip(t))
}

// Schedules draws the beta, alpha-bar and log-SNR of each schedule.
func Schedules(schedules ...*diffusion.Schedule) chart.Figure {
	x := chart.Axis{Label: "timestep"}
	unequal := slices.ContainsFunc(schedules, func(s *diffusion.Schedule) bool { return s.Steps() != schedules[0].Steps() })
	if unequal {
		x.Label = "share of the timesteps"
	}
	figure := chart.Figure{Panels: []chart.Panel{
		{Title: "beta", X: x, Y: chart.Axis{Log: true, Label: "noise added"}},
		{Title: "alpha-bar", X: x, Y: chart.Axis{Label: "signal left"}},
		{Title: "log-SNR", X: x},
	}}
	for i, s := range schedules {
		series, logSNR := chart.Series{Name: s.Name(), Color: i}, s.LogSNR()
		if unequal {
			series.Name += fmt.Sprintf(" (%d)", s.Steps())
			for t := range s.Steps() {
				series.X = append(series.X, float64(t+1)/float64(s.Steps()))
			}
		}
		for len(logSNR) > 0 && math.IsInf(logSNR[len(logSNR)-1], -1) { // zero terminal SNR is no fault
			logSNR = logSNR[:len(logSNR)-1]
		}
		for panel, values := range [][]float64{s.Betas(), s.AlphaBar(), logSNR} {
			series.Y = values
			figure.Panels[panel].Series = append(figure.Panels[panel].Series, series)
		}
	}
	return figure
}

// timestepLosses draws a model's loss along its schedule.
func timestepLosses(l diffusion.TimestepLosses) chart.Figure {
	n := min(len(l.Timesteps), len(l.Losses))
	series := chart.Series{X: render.Widen(l.Timesteps[:n]), Y: slices.Clone(l.Losses[:n]), Mark: chart.DottedLine}
	panel := chart.Panel{X: chart.Axis{Label: "timestep"}, Y: chart.Axis{Label: "loss", Log: true}, Series: []chart.Series{series}}
	return chart.Figure{Panels: []chart.Panel{panel}, Height: 260}
}

// Drawable reports whether a trajectory has steps, all of them images.
func Drawable(t diffusion.Trajectory) bool {
	return len(t.Timesteps) > 0 && len(t.Noisy) == len(t.Timesteps) && len(t.Predicted) == len(t.Timesteps) &&
		!slices.ContainsFunc(slices.Concat(t.Noisy, t.Predicted), func(x *ops.Tensor) bool {
			return x == nil || x.Rank() != 4 || x.Len() == 0 || render.AsImages(x) == nil || !slices.Equal(x.Shape(), t.Noisy[0].Shape())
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
		return render.ImageTiles(render.Head(render.AsImages(x), 0, images), side)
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
	if s.Images().Rank() != 4 || render.AsImages(s.Images()) == nil {
		return render.Text(s.String())
	}
	grid := render.Photos(render.AsImages(s.Images()), most)
	if predicted := s.Predicted(); predicted != nil && !s.Done() {
		grid.Bands = append(grid.Bands, render.Photos(render.AsImages(predicted), most).Bands...)
		grid.Bands[0].Label, grid.Bands[1].Label = "noisy", "predicted"
	}
	grid.Title = s.String()
	return render.Grid(grid)
}
