// Package widget runs a Go function again whenever a slider or a dropdown changes.
//
//	widget.Interact(func(t int) any { return plot.Images(noised(t)) }, widget.Slider("t", 0, 999))
//
// The controls are Jupyter's standard widgets. In a terminal, in kiln run and in a viewer with no
// widgets, the function's result for the first values is shown as a still picture.
package widget

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/views"
	"kiln/repl/wire"
)

// A View is controls above what a function shows for them.
type View struct {
	function reflect.Value
	controls []Control
	settings []float64
	output   *screen.Model // nil where there are no widgets
}

// Interact shows controls, and under them what function returns, or gives to display.Show, for their
// values. The function has a parameter for each control. It runs between cells, and its prints go
// to the latest cell.
func Interact(function any, controls ...Control) *View {
	v := &View{function: reflect.ValueOf(function), controls: slices.Clone(controls)}
	v.check()
	var names []string
	for _, c := range controls {
		v.settings, names = append(v.settings, c.start), append(names, c.String())
	}
	forms := v.run()
	if screen.Medium() != wire.Jupyter {
		screen.Show(strings.Join(names, ", "))
		for _, form := range forms {
			screen.Show(form)
		}
		return v
	}
	still := render.Form(render.Text(strings.Join(names, ", ")))
	if len(forms) > 0 {
		still = forms[len(forms)-1]
	}
	screen.Show(widgetView{v.open(forms), still})
	return v
}

// Display keeps a view that ends a cell from being shown twice.
func (v *View) Display() any { return screen.Shown{} }

func (v *View) check() {
	const op = "widget.Interact"
	if v.function.Kind() != reflect.Func || v.function.IsNil() {
		panic(ops.Errorf(op, "needs a function first, and then its controls"))
	}
	signature := v.function.Type()
	if signature.NumIn() != len(v.controls) || signature.IsVariadic() {
		panic(ops.Errorf(op, "needs a function with a parameter for each of %d controls, got %v", len(v.controls), signature))
	}
	for i, c := range v.controls {
		if c.kind == "" {
			panic(ops.Errorf(op, "control %d is empty: make it with widget.Slider or its kin", i+1))
		}
		settings := []float64{c.lo, c.hi}
		for option := range c.options {
			settings = append(settings, float64(option))
		}
		for _, setting := range settings {
			if _, ok := c.argument(setting, signature.In(i)); !ok {
				panic(ops.Errorf(op, "control %q gives %T, but parameter %d is %v", c.name, c.value(setting), i+1, signature.In(i)))
			}
		}
	}
}

// run calls the function, and returns what it showed and then what it returned.
func (v *View) run() (forms []render.Form) {
	arguments := make([]reflect.Value, len(v.controls))
	for i, c := range v.controls {
		arguments[i], _ = c.argument(v.settings[i], v.function.Type().In(i))
	}
	show := func(value any) { forms = append(forms, views.FormOf(value)) }
	screen.Divert(show, func() {
		for _, result := range v.function.Call(arguments) {
			if value := result.Interface(); value != nil {
				show(value)
			}
		}
	})
	return forms
}

// open creates the widgets, and returns the box that holds them.
func (v *View) open(forms []render.Form) *screen.Model {
	wide, style := layout(screen.State{"width": "520px"}), nameStyle(v.controls)
	var children []string
	for i, c := range v.controls {
		state := screen.State{"description": c.name, "layout": wide, "style": style, c.attribute(): c.start}
		if c.kind == checkbox {
			state["value"] = c.start != 0
		}
		maps.Copy(state, c.extra)
		children = append(children, openModel("controls", c.kind, state, func(changed screen.State) { v.change(i, changed) }).Reference())
	}
	state := screen.State{"outputs": outputs(forms), "layout": layout(screen.State{})}
	v.output = openModel("output", "Output", state, nil)
	return openModel("controls", "VBox", screen.State{"children": append(children, v.output.Reference()), "layout": layout(screen.State{})}, nil)
}

// change redraws after the user has moved a control. A panic is shown in place of the picture.
func (v *View) change(control int, changed screen.State) {
	c := v.controls[control]
	setting, ok := c.setting(changed[c.attribute()])
	if !ok {
		return
	}
	v.settings[control] = setting
	defer func() {
		if failure := recover(); failure != nil {
			v.output.Set(screen.State{"outputs": []screen.State{{"output_type": "stream", "name": "stderr", "text": fmt.Sprint("panic: ", failure)}}})
		}
	}()
	v.output.Set(screen.State{"outputs": outputs(v.run())})
}
