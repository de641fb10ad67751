package snapshot

import "reflect"

// retiredFields were saved by a release, and held nothing that their type still
// needs. The decoder passes over them.
var retiredFields = map[string]bool{
	"kiln/ops.Graph.arena":             true,
	"kiln/ops.Graph.cleanup":           true,
	"kiln/ops.Graph.device":            true,
	"kiln/ops.OpEvent.Heads":           true,
	"kiln/ops.OpEvent.Options":         true,
	"kiln/ops.Modes.noGrad":            true,
	"kiln/ops.Modes.eval":              true,
	"kiln/ops/diffusion.Sampler.at":    true,
	"kiln/ops/diffusion.Sampler.graph": true,
	"kiln/ops/diffusion.Sampler.input": true,
	"kiln/repl/plot.Monitor.steps":     true,
	"kiln/repl/widget.View.output":     true,
}

func retired(owner reflect.Type, field string) bool {
	return retiredFields[owner.PkgPath()+"."+owner.Name()+"."+field]
}

// movedTypes gives the present names of types that a release saved under others.
var movedTypes = map[string]string{
	"kiln/repl/internal/render.moment": "kiln/repl/internal/views.moment",
	"kiln/repl/internal/render.movie":  "kiln/repl/internal/views.movie",
}
