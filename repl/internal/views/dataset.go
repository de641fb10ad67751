package views

import (
	"kiln/ops/dataset"
	"kiln/repl/internal/render"
)

func init() {
	register(func(s *dataset.Set) render.Form { return preview(s, s.String()) })
	register(func(l *dataset.Loader) render.Form { return preview(l.Set(), l.String()) })
}

// preview shows examples from all over a set of images, with their classes.
func preview(set *dataset.Set, text string) render.Form {
	const shown = 8
	shape := set.Shape()
	if len(shape) != 3 || shape[0] != 1 && shape[0] != 3 || set.Len() == 0 {
		return render.Text(text)
	}
	indices := make([]int, min(shown, set.Len()))
	for i := range indices {
		indices[i] = i * set.Len() / len(indices)
	}
	images, labels := set.Batch(indices...)
	grid := render.Photos(images, shown)
	if classes := set.Classes(); classes != nil {
		for i, label := range labels.Ints() {
			grid.Bands[0].Tiles[i].Caption = classes[label]
		}
	}
	return render.Card{Text: text, Markup: render.Line(render.Span("", text)), Picture: grid.Canvas(), Caption: []string{text}}
}
