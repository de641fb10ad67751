package views

import (
	"fmt"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// The colours of noisy points, of paths, and of clean points.
const (
	noisyColor = 7
	pathColor  = 0
	cleanColor = 1
)

// OfPoints reports whether a trajectory has steps, all of them 2-D points.
func OfPoints(t diffusion.Trajectory) bool { return isWhole(t) && isPoints(t.Noisy[0]) }

func isPoints(x *ops.Tensor) bool { return x.Rank() == 2 && x.Dim(1) == 2 && x.Dim(0) > 0 }

// plane returns the series of points (N, 2).
func plane(name string, points *ops.Tensor, mark chart.Mark, color int) chart.Series {
	axis := func(i int) []float64 { return render.Widen(points.Select(1, i).Floats()) }
	return chart.Series{Name: name, X: axis(0), Y: axis(1), Mark: mark, Color: color}
}

// Paths draws a trajectory that is [OfPoints].
func Paths(t diffusion.Trajectory) chart.Figure {
	const mostPaths = 40
	result := t.Predicted[len(t.Predicted)-1]
	var stops []*ops.Tensor
	for _, points := range t.Noisy {
		stops = append(stops, render.Head(points, 0, mostPaths))
	}
	paths := ops.Stack(1, append(stops, render.Head(result, 0, mostPaths))...)

	series := []chart.Series{plane("noise", t.Noisy[0], chart.Points, noisyColor)}
	for i := range paths.Dim(0) {
		series = append(series, plane("", paths.Select(0, i), chart.Line, pathColor))
	}
	series[1].Name = "paths"
	if paths.Dim(0) < result.Dim(0) {
		series[1].Name = fmt.Sprintf("paths of the first %d", paths.Dim(0))
	}
	return chart.Figure{Panels: []chart.Panel{{Equal: true, Series: append(series, plane("result", result, chart.Points, cleanColor))}}}
}

// samplerPoints shows where a sampler of 2-D points is.
func samplerPoints(s *diffusion.Sampler) chart.Figure {
	var series []chart.Series
	if !s.Done() {
		series = append(series, plane("noisy", s.Images(), chart.Points, noisyColor))
	}
	if predicted := s.Predicted(); predicted != nil {
		series = append(series, plane("predicted", predicted, chart.Points, cleanColor))
	}
	return chart.Figure{Title: s.String(), Panels: []chart.Panel{{Equal: true, Series: series}}}
}
