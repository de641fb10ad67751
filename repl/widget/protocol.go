package widget

import (
	"fmt"

	"github.com/rivo/uniseg"

	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

const viewType = "application/vnd.jupyter.widget-view+json"

// moduleVersions are those of ipywidgets 8.
var moduleVersions = map[string]string{"base": "2.0.0", "controls": "2.0.0", "output": "1.0.0"}

// openModel opens one of Jupyter's standard widgets. Attributes that state lacks have their defaults.
func openModel(module, name string, state screen.State, onChange func(screen.State)) *screen.Model {
	for part, suffix := range map[string]string{"_model": "Model", "_view": "View"} {
		state[part+"_name"] = name + suffix
		state[part+"_module"] = "@jupyter-widgets/" + module
		state[part+"_module_version"] = moduleVersions[module]
	}
	return screen.Open(state, onChange)
}

// layout opens a set of CSS properties, and returns the reference to it.
func layout(properties screen.State) string {
	return openModel("base", "Layout", properties, nil).Reference()
}

// nameStyle leaves room for the longest name of the controls, which Jupyter would cut at about ten letters.
func nameStyle(controls []Control) string {
	longest := 0
	for _, c := range controls {
		longest = max(longest, uniseg.StringWidth(c.name))
	}
	return screen.Open(screen.State{
		"_model_name": "DescriptionStyleModel", "_model_module": "@jupyter-widgets/controls", "_model_module_version": moduleVersions["controls"],
		"description_width": fmt.Sprintf("%dch", min(longest+1, 32)),
	}, nil).Reference()
}

// A widgetView is the display of a widget.
type widgetView struct{ model *screen.Model }

func (w widgetView) Draw(render.Target) render.Output {
	data := wire.Plain("(The controls need a running kernel, and ipywidgets in JupyterLab's environment.)")
	data[viewType] = fmt.Appendf(nil, `{"model_id":%q,"version_major":2,"version_minor":0}`, w.model.ID)
	return render.Output{Data: data}
}
