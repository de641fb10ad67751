package widget

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"kiln/ops"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
)

// A Control describes one input of a function that [Interact] runs. It never changes.
type Control struct {
	name    string
	kind    string       // Jupyter's name for the widget
	extra   screen.State // its attributes, but for the one that the user changes
	options []any        // of a dropdown
	lo, hi  float64      // of the setting
	start   float64      // the first setting: a number, an option's index, or 0 or 1
}

// Jupyter's names for the controls.
const (
	intSlider   = "IntSlider"
	floatSlider = "FloatSlider"
	dropdown    = "Dropdown"
	checkbox    = "Checkbox"
)

// Slider picks an int from lo to hi. It starts in the middle.
func Slider(name string, lo, hi int) Control {
	const limit = 1 << 53 // what a browser counts exactly
	if lo > hi || lo < -limit || hi > limit {
		panic(ops.Errorf("widget.Slider", "needs lo <= hi, within ±2^53, got %d and %d", lo, hi))
	}
	extra := screen.State{"min": lo, "max": hi, "step": 1}
	return Control{name: name, kind: intSlider, extra: extra, lo: float64(lo), hi: float64(hi), start: float64(lo + (hi-lo)/2)}
}

// FloatSlider picks a float64 from lo to hi, in a hundred steps. It starts in the middle.
func FloatSlider(name string, lo, hi float64) Control {
	if !(lo < hi) || math.IsInf(hi-lo, 0) {
		panic(ops.Errorf("widget.FloatSlider", "needs finite lo < hi, got %v and %v", lo, hi))
	}
	extra := screen.State{"min": lo, "max": hi, "step": (hi - lo) / 100, "readout_format": ".3~g"}
	return Control{name: name, kind: floatSlider, extra: extra, lo: lo, hi: hi, start: lo + (hi-lo)/2}
}

// Dropdown picks one of the options, or one element if the only option is a slice. They may be of any type,
// and are listed by their Name method if they have one. It starts on the first.
func Dropdown(name string, options ...any) Control {
	options = slices.Clone(options)
	if len(options) == 1 && reflect.ValueOf(options[0]).Kind() == reflect.Slice {
		list := reflect.ValueOf(options[0])
		options = nil
		for _, option := range list.Seq2() {
			options = append(options, option.Interface())
		}
	}
	if len(options) == 0 {
		panic(ops.Errorf("widget.Dropdown", "needs at least one option"))
	}
	labels := make([]string, len(options))
	for i, option := range options {
		labels[i] = optionLabel(option)
	}
	return Control{name: name, kind: dropdown, extra: screen.State{"_options_labels": labels}, options: options, hi: float64(len(options) - 1)}
}

func optionLabel(option any) string {
	if named, ok := option.(interface{ Name() string }); ok && !render.IsNil(option) {
		return named.Name()
	}
	return render.Brief(option)
}

// Checkbox picks a bool. It starts off.
func Checkbox(name string) Control { return Control{name: name, kind: checkbox, hi: 1} }

// At returns the control starting on a value.
func (c Control) At(value any) Control {
	setting, ok := c.setting(value)
	if c.kind == dropdown {
		setting = float64(slices.IndexFunc(c.options, func(option any) bool { return reflect.DeepEqual(option, value) }))
		ok = setting >= 0
	}
	if !ok {
		panic(ops.Errorf("widget.At", "%s cannot be %s", c.name, render.Brief(value)))
	}
	c.start = setting
	return c
}

// setting converts a number or a bool, and reports whether the control can be set to it.
func (c Control) setting(value any) (setting float64, ok bool) {
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool && c.kind == checkbox:
		if v.Bool() {
			setting = 1
		}
	case v.CanInt() || v.CanFloat():
		setting = v.Convert(reflect.TypeFor[float64]()).Float()
	default:
		return 0, false
	}
	return setting, setting >= c.lo && setting <= c.hi && (c.kind == floatSlider || setting == math.Trunc(setting))
}

// value is what the function is given at a setting.
func (c Control) value(setting float64) any {
	switch c.kind {
	case intSlider:
		return int(setting)
	case dropdown:
		return c.options[int(setting)]
	case checkbox:
		return setting != 0
	}
	return setting
}

// argument converts the value at a setting to a parameter's type, if nothing is lost by it.
func (c Control) argument(setting float64, parameter reflect.Type) (reflect.Value, bool) {
	v, zero := reflect.ValueOf(c.value(setting)), reflect.Zero(parameter)
	switch {
	case !v.IsValid():
		return zero, parameter.Kind() == reflect.Interface || parameter.Kind() == reflect.Pointer
	case v.Type().AssignableTo(parameter):
		return v, true
	case v.CanInt() && zero.CanInt() && !zero.OverflowInt(v.Int()), (v.CanInt() || v.CanFloat()) && zero.CanFloat():
		return v.Convert(parameter), true
	}
	return zero, false
}

// attribute is the part of the widget's state that the user changes.
func (c Control) attribute() string {
	if c.kind == dropdown {
		return "index"
	}
	return "value"
}

// String gives the control's name and its first value.
func (c Control) String() string { return c.describe(c.start) }

func (c Control) describe(setting float64) string {
	return fmt.Sprintf("%s = %s", c.name, optionLabel(c.value(setting)))
}
