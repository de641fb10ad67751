package nn

import (
	"fmt"
	"strings"

	"kiln/ops"
)

// DetectNaN runs f and panics at the first op, forward or backward, whose result
// has a NaN. The error names the op, its layer and the range of its inputs. It
// waits for the device after every op, so f runs slowly.
func DetectNaN(f func()) {
	requireFunction("nn.DetectNaN", f != nil)
	t := tracer{op: func(c *call, event ops.OpEvent) {
		for _, output := range event.Outputs {
			if !output.DType().IsFloat() || output.Len() == 0 {
				continue
			}
			if nans := output.Stats().NaNs; nans > 0 {
				panic(ops.Errorf(event.Op, "%sgave NaN in %d of %d values%s", place(c, event), nans, output.Len(), describeInputs(event.Inputs)))
			}
		}
	}}
	t.trace(nil, f)
}

func place(c *call, event ops.OpEvent) (text string) {
	if c != nil {
		text = "in " + c.name + ", "
	}
	if event.Backward {
		text += "its gradient "
	}
	return text
}

func describeInputs(inputs []*ops.Tensor) string {
	var parts []string
	for _, x := range inputs {
		if x.Len() == 0 {
			continue
		}
		s := x.Stats()
		part := fmt.Sprintf("%v in [%.4g, %.4g]", x.Shape(), s.Min, s.Max)
		if s.Infs > 0 {
			part += fmt.Sprintf(" with %d Inf", s.Infs)
		}
		if s.NaNs > 0 {
			part += fmt.Sprintf(" with %d NaN already", s.NaNs)
		}
		parts = append(parts, part)
	}
	if parts == nil {
		return ""
	}
	return ", from " + strings.Join(parts, " and ")
}
