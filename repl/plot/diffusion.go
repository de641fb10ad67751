package plot

import (
	"fmt"
	"math"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/models"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/internal/views"
)

// Schedules compares the beta, alpha-bar and log-SNR of noise schedules, flows and EDM
// among them, and shows on one axis of log-SNR which noise levels each trains on.
func Schedules(schedules ...*diffusion.Schedule) *Figure {
	checkSchedules("plot.Schedules", schedules)
	return &Figure{views.Schedules(schedules...)}
}

func checkSchedules(op string, schedules []*diffusion.Schedule) {
	if len(schedules) == 0 || len(schedules) > 24 {
		panic(ops.Errorf(op, "needs from 1 to 24 schedules, got %d", len(schedules)))
	}
	for i, s := range schedules {
		if s == nil {
			panic(ops.Errorf(op, "schedule %d is nil", i+1))
		}
	}
}

// Noising draws an image, or the first of a batch, as it is noised from the first timestep to the last,
// in a row for each schedule. The noise is the same throughout, and the random stream is left alone.
func Noising(image *ops.Tensor, schedules ...*diffusion.Schedule) *Picture {
	const op, frames = "plot.Noising", 10
	checkSchedules(op, schedules)
	x0 := asImages(op, image)
	if x0.Len() == 0 {
		panic(ops.Errorf(op, "needs an image, got shape %v", image.Shape()))
	}
	x0 = signed(x0.Slice(0, 0, 1))
	noise := fixedNoise(x0)
	grid := chart.Grid{Min: -1, Max: 1}
	for i, s := range schedules {
		steps := make([]int, frames)
		for frame := range steps {
			steps[frame] = int(math.Round(float64(frame*(s.Steps()-1)) / (frames - 1)))
		}
		tiles := render.ImageTiles(s.AddNoise(x0, ops.NewInts(steps, frames), noise), 128)
		if i == len(schedules)-1 || schedules[i+1].Steps() != s.Steps() {
			for frame, t := range steps {
				tiles[frame].Caption = fmt.Sprint("t = ", t)
			}
		}
		grid.Bands = append(grid.Bands, chart.Band{Label: s.Name(), Tiles: tiles})
	}
	return newPicture(grid)
}

func fixedNoise(like *ops.Tensor) (noise *ops.Tensor) {
	ops.WithModes(ops.Modes{}, func() { noise = ops.RandnLike(like) })
	return noise
}

// Trajectory draws a sampler's path as a strip: for each of its first images, the noisy image at
// several steps, over the clean image that the model predicted there.
func Trajectory(t diffusion.Trajectory) *Picture {
	checkTrajectory("plot.Trajectory", t)
	return newPicture(views.Strip(t))
}

// Paths draws the way that a sampler took 2-D points (N, 2): where they started, where
// they ended, and the paths of the first of them. Panels puts several side by side.
func Paths(t diffusion.Trajectory) *Figure {
	if !views.OfPoints(t) {
		panic(ops.Errorf("plot.Paths", "needs a trajectory of points (N, 2) with at least one step; plot.Trajectory draws one of images"))
	}
	return &Figure{views.Paths(t)}
}

// WordAttention draws a picture once for each word of its prompt, under that word's cross-attention.
//
//	plot.WordAttention(pipeline.WordAttention("a red fox in the snow"))
func WordAttention(w models.WordAttention) *Picture {
	return Overlay(w.Image, w.Maps).Captions(w.Words...)
}

// Animate plays a sampler's trajectory in a loop: the noisy images, over the clean ones predicted.
// [Frames] animates any other plots.
func Animate(t diffusion.Trajectory) *Animation {
	checkTrajectory("plot.Animate", t)
	return &Animation{views.Movie(t)}
}

func checkTrajectory(op string, t diffusion.Trajectory) {
	if !views.Drawable(t) {
		panic(ops.Errorf(op, "needs a trajectory of images (N, C, H, W) with at least one step; plot.Paths draws one of points (N, 2)"))
	}
}
