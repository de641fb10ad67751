// Package widget runs a Go function again whenever a slider or a dropdown changes.
//
//	widget.Interact(func(t int) any { return plot.Images(noised(t)) }, widget.Slider("t", 0, 999))
//
// The controls are Jupyter's standard widgets. In a terminal, in kiln run and in a viewer with no
// widgets, the function's result for the first values is shown as a still picture. A saved notebook
// keeps the result as it was last seen.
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
	"kiln/repl/wire"
)

// A View is controls above what a function shows for them.
type View struct {
	function reflect.Value
	controls []Control
	settings []float64
	area     *screen.Area // nil where there are no widgets
}

// Interact shows controls, and under them what function returns, displays and prints for their values.
// The function has a parameter for each control, and runs between cells. Running the cell again closes the view.
func Interact(function any, controls ...Control) *View {
	v := &View{function: reflect.ValueOf(function), controls: slices.Clone(controls)}
	v.check()
	for _, c := range controls {
		v.settings = append(v.settings, c.start)
	}
	if screen.Medium() != wire.Jupyter {
		screen.Show(v.heading())
		v.run()
		return v
	}
	m := newMirror()
	v.area = screen.NewArea(m.follow)
	screen.Show(widgetView{v.open(m)})
	v.area.Fill(v.heading(), v.run)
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
			panic(ops.Errorf(op, "control %d is empty: make it with widget.Slider, FloatSlider, Dropdown or Checkbox", i+1))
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

// hideMissingControls is HTML that hides the widget in the output before it, for as long as that is only a
// line of text. With no kernel, or with a new one, JupyterLab leaves "Loading widget..." there for ever.
const hideMissingControls = `<style class="kiln-heading">.jp-OutputArea-child:has(+ * .kiln-heading) ` +
	`.jp-OutputArea-output:not(:has(*)) { display: none }</style>`

// heading gives the controls' values.
func (v *View) heading() render.Form {
	values := make([]string, len(v.controls))
	for i, c := range v.controls {
		values[i] = c.describe(v.settings[i])
	}
	text := strings.Join(values, ", ")
	if screen.Medium() != wire.Jupyter {
		return render.Text(text)
	}
	return render.Card{Text: text, Markup: hideMissingControls + render.Line(render.Span(render.Muted, text))}
}

// run calls the function with the controls' values, and shows what it returns.
func (v *View) run() {
	arguments := make([]reflect.Value, len(v.controls))
	for i, c := range v.controls {
		arguments[i], _ = c.argument(v.settings[i], v.function.Type().In(i))
	}
	for _, result := range v.function.Call(arguments) {
		if value := render.Resolve(result.Interface()); value != nil && !screen.IsShown(value) {
			screen.Show(value)
		}
	}
}

// open creates the widgets, and returns the box that holds them.
func (v *View) open(m *mirror) *screen.Model {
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
	children = append(children, m.style.Reference(), m.output.Reference())
	return openModel("controls", "VBox", screen.State{"children": children, "layout": layout(screen.State{}), "_dom_classes": []string{m.class}}, nil)
}

// change redraws after the user has moved a control. A panic or an interrupt is shown in place of the picture.
func (v *View) change(control int, changed screen.State) {
	c := v.controls[control]
	setting, ok := c.setting(changed[c.attribute()])
	if !ok {
		return
	}
	v.settings[control] = setting
	v.area.Fill(v.heading(), func() {
		finished := false
		defer func() {
			if failure := recover(); failure != nil {
				screen.Show(fmt.Sprint("panic: ", failure))
			} else if !finished {
				screen.Show("interrupted")
			}
		}()
		v.run()
		finished = true
	})
}
