package train

import (
	"fmt"
	"math"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/table"
	"kiln/ops/internal/temps"
	"kiln/ops/nn"
)

// A Report is a step as far as it has come.
type Report struct {
	// Step is the number of the step, from 1.
	Step int
	// Phase is the last one that ran.
	Phase Phase
	// Inputs and Labels are the batch.
	Inputs, Labels *ops.Tensor
	// Loss is known from Forward on, GradNorm (before clipping) and Layers from
	// Backward on, and Rate after Update.
	Loss, GradNorm, Rate float64
	Layers               []LayerReport
	// Stopped says why training stopped early, and is otherwise empty.
	Stopped string
}

// A LayerReport covers the parameters of one layer.
type LayerReport struct {
	Name                 string
	WeightNorm, GradNorm float64
	// UpdateRatio is the norm of the update over WeightNorm. About 1e-3 is healthy.
	UpdateRatio float64
}

func (t *Trainer) report(phase Phase) Report {
	r := Report{Step: t.steps + 1, Phase: phase}
	r.Inputs, r.Labels = t.wholeBatch()
	if loss := t.lossSoFar(phase); phase >= Forward {
		// Of the batches so far.
		seen := t.part + 1
		if t.next == Forward {
			seen--
		}
		r.Loss = loss * float64(len(t.batches)) / float64(seen)
	}
	if phase >= Backward {
		r.Layers = t.layers()
		r.GradNorm = totalGradNorm(r.Layers)
	}
	return r
}

// wholeBatch joins the batches of the step.
func (t *Trainer) wholeBatch() (inputs, labels *ops.Tensor) {
	join := func(part func(batch) *ops.Tensor) *ops.Tensor {
		parts := make([]*ops.Tensor, len(t.batches))
		for i, b := range t.batches {
			parts[i] = part(b)
		}
		if len(parts) == 1 || parts[0] == nil {
			return parts[0]
		}
		return ops.Concat(0, parts...)
	}
	return join(func(b batch) *ops.Tensor { return b.inputs }), join(func(b batch) *ops.Tensor { return b.labels })
}

// reportedUpdate is the Update phase, measured.
func (t *Trainer) reportedUpdate() Report {
	var tmp temps.List
	defer tmp.Discard()
	report, params := t.report(Update), nn.NamedParams(t.config.Model)
	before := map[*ops.Tensor]*ops.Tensor{}
	for _, p := range params {
		before[p.Tensor] = tmp.Keep(tmp.Keep(p.Tensor.Detach()).Clone())
	}
	if report.Rate, t.rejected = t.agreeOnUpdate(t.rate(), t.check()); t.rejected != "" {
		return t.rejection()
	}
	t.update(report.Rate)
	t.record.add(t.total, report.Rate, t.metrics)
	_, changes := layerNorms(params, func(p *ops.Tensor) *ops.Tensor { return before[p].SubInPlace(tmp.Keep(p.Detach())) })
	for i, change := range changes {
		if change != 0 {
			report.Layers[i].UpdateRatio = change / report.Layers[i].WeightNorm
		}
	}
	return report
}

func (t *Trainer) layers() []LayerReport {
	var tmp temps.List
	defer tmp.Discard()
	params := nn.NamedParams(t.config.Model)
	names, weights := layerNorms(params, func(p *ops.Tensor) *ops.Tensor { return p })
	_, grads := layerNorms(params, func(p *ops.Tensor) *ops.Tensor { return tmp.Keep(p.Grad()) })
	layers := make([]LayerReport, len(names))
	for i, name := range names {
		layers[i] = LayerReport{Name: name, WeightNorm: weights[i], GradNorm: grads[i]}
	}
	return layers
}

// layerNorms returns for each layer the norm of of(p), which may be nil, over its parameters p.
func layerNorms(params []nn.Named, of func(*ops.Tensor) *ops.Tensor) (names []string, norms []float64) {
	var tensors []*ops.Tensor
	var owners []int
	for _, p := range params {
		name := p.Name
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
			name = name[:dot]
		}
		if len(names) == 0 || names[len(names)-1] != name {
			names = append(names, name)
		}
		if t := of(p.Tensor); t != nil {
			tensors, owners = append(tensors, t), append(owners, len(names)-1)
		}
	}
	norms = make([]float64, len(names))
	if tensors != nil {
		for i, norm := range ops.Norms(tensors).Floats() {
			norms[owners[i]] = math.Hypot(norms[owners[i]], float64(norm))
		}
	}
	return names, norms
}

func totalGradNorm(layers []LayerReport) (norm float64) {
	for _, l := range layers {
		norm = math.Hypot(norm, l.GradNorm)
	}
	return norm
}

// Headline is the report in a line, without its layers.
func (r Report) Headline() string {
	text := fmt.Sprintf("step %d, after %v:", r.Step, r.Phase)
	if r.Stopped != "" {
		text = fmt.Sprintf("stopped at step %d, because %s:", r.Step, r.Stopped)
	}
	var parts []string
	if r.Inputs != nil {
		parts = append(parts, fmt.Sprintf("batch %v", r.Inputs.Shape()))
	}
	if r.Phase >= Forward {
		parts = append(parts, fmt.Sprintf("loss %.5g", r.Loss))
	}
	if r.Layers != nil {
		parts = append(parts, fmt.Sprintf("gradient norm %.4g", r.GradNorm))
	}
	if r.Phase == Update {
		parts = append(parts, fmt.Sprintf("rate %.3g", r.Rate))
	}
	return strings.TrimSuffix(text+" "+strings.Join(parts, ", "), ": ")
}

// String is the headline, and a table of the layers.
func (r Report) String() string {
	if r.Layers == nil {
		return r.Headline()
	}
	rows := [][]string{{"layer", "weight norm", "gradient norm", "update/weight"}}
	for _, l := range r.Layers {
		rows = append(rows, []string{l.Name, fmt.Sprintf("%.4g", l.WeightNorm), fmt.Sprintf("%.3g", l.GradNorm), fmt.Sprintf("%.1e", l.UpdateRatio)})
	}
	if r.Phase != Update {
		for i := range rows {
			rows[i] = rows[i][:3]
		}
	}
	return r.Headline() + "\n" + table.Format(1, rows)
}
