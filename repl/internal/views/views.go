// Package views holds the displays of kiln's own types: models, trainers, schedules and data sets.
// Package render, which it builds on, knows only tensors and plain Go values.
//
// To give a type a display, write a function from it to a [render.Form], and pass that to register
// in the init function of its file.
package views

import (
	"reflect"

	"kiln/ops/nn"
	"kiln/repl/internal/render"
)

var views = map[reflect.Type]func(any) render.Form{}

// register makes view the display of values of type T, which is not an interface. view is never
// given a nil pointer. It may return nil, to have a value shown as a plain one.
func register[T any](view func(T) render.Form) {
	views[reflect.TypeFor[T]()] = func(value any) render.Form { return view(value.(T)) }
}

// FormOf captures any value as it is now. Like [render.FormOf], it needs the turn.
func FormOf(value any) render.Form {
	if value = render.Resolve(value); render.IsNil(value) {
		return render.FormOf(value)
	}
	if view := views[reflect.TypeOf(value)]; view != nil {
		if form := view(value); form != nil {
			return form
		}
	} else if isModel(value) {
		return modelTree(nn.Describe(value))
	}
	return render.FormOf(value)
}
