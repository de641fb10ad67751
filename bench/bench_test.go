package bench

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"kiln/ops"
)

func TestACaseGivesThePeersLine(t *testing.T) {
	var out bytes.Buffer
	if err := Run(&out, []string{"unet-small:bf16:graph"}); err != nil {
		t.Fatal(err)
	}
	var line map[string]any
	if err := json.Unmarshal(out.Bytes(), &line); err != nil {
		t.Fatal(err)
	}
	if line["case"] != "unet-small:bf16:graph" || line["ms"] == nil || line["first_step_s"] == nil {
		t.Errorf("got %s", &out)
	}
}

func TestABadCaseIsRefusedBeforeAnyRuns(t *testing.T) {
	for _, name := range []string{"unet", "unet:bf16:compile", "unet:fp16:eager", "vit:bf16:eager"} {
		var out bytes.Buffer
		if err := Run(&out, []string{"unet-small:fp32:eager", name}); err == nil || !strings.Contains(err.Error(), name) || out.Len() > 0 {
			t.Errorf("%s gave %v after %q", name, err, &out)
		}
	}
}

func TestAWrongResultIsNotTimed(t *testing.T) {
	wrongInBF16 := func() workload {
		return workload{nil, func() *ops.Tensor { return ops.Scalar(1 + float64(ops.CurrentModes().Precision)) }}
	}
	var out bytes.Buffer
	if err := (modelCase{"wrong", wrongInBF16, ops.BF16, false}).run(json.NewEncoder(&out)); err == nil || out.Len() > 0 {
		t.Errorf("got %v after %q", err, &out)
	}
}
