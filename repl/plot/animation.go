package plot

import (
	"bytes"
	"fmt"
	"image/gif"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/internal/views"
)

// An Animation is a moving picture. A terminal shows a still one in its place.
type Animation struct{ form render.Form }

// Frames plays figures or pictures in a loop, ten to the second. It also takes slices of them.
//
//	plot.Frames(figures).Rate(5).Save("training.gif")
func Frames(plots ...any) *Animation {
	const op, maxFrames = "plot.Frames", 1000
	film := views.Film{Delay: time.Second / 10}
	var add func(v reflect.Value)
	add = func(v reflect.Value) {
		if isList(v) {
			for i := range v.Len() {
				add(reflect.ValueOf(v.Index(i).Interface()))
			}
			return
		}
		if v.IsValid() && !v.IsZero() {
			switch plot := v.Interface().(type) {
			case *Figure:
				film.Frames = append(film.Frames, render.Figure(plot.chart))
				return
			case *Picture:
				film.Frames = append(film.Frames, render.Grid(plot.grid))
				return
			}
		}
		panic(ops.Errorf(op, "needs figures or pictures, but frame %d is not one; plot.Images makes a picture of a tensor", len(film.Frames)))
	}
	if add(reflect.ValueOf(plots)); len(film.Frames) == 0 || len(film.Frames) > maxFrames {
		panic(ops.Errorf(op, "needs 1 to %d frames, got %d", maxFrames, len(film.Frames)))
	}
	return &Animation{film}
}

// Display returns what is shown for the animation.
func (a *Animation) Display() any { return a.form }

// Rate sets how many frames play in a second, from 0.1 to 50.
func (a *Animation) Rate(framesPerSecond float64) *Animation {
	if !(framesPerSecond >= 0.1 && framesPerSecond <= 50) {
		panic(ops.Errorf("plot.Rate", "needs 0.1 to 50 frames a second, got %v", framesPerSecond))
	}
	film := views.FilmOf(a.form)
	film.Delay = time.Duration(float64(time.Second) / framesPerSecond)
	return &Animation{film}
}

// Save writes every frame to a .gif file, on white, with every pixel of its images.
func (a *Animation) Save(path string) error {
	if !strings.EqualFold(filepath.Ext(path), ".gif") {
		return fmt.Errorf("saving %s: an animation's name must end in .gif", path)
	}
	film := views.FilmOf(a.form)
	film.Frames = slices.Clone(film.Frames)
	for i, frame := range film.Frames {
		if grid, ok := frame.(render.Grid); ok {
			film.Frames[i] = render.Grid(withEveryPixel(chart.Grid(grid)))
		}
	}
	frames, delays := film.Paint(1, 2)
	file := gif.GIF{Image: frames}
	for _, delay := range delays {
		file.Delay = append(file.Delay, int(delay.Round(10*time.Millisecond).Milliseconds()/10))
	}
	var data bytes.Buffer
	if err := gif.EncodeAll(&data, &file); err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	return atomicfile.SaveBytes(path, data.Bytes())
}
