package snapshot

import (
	"reflect"
	"testing"

	"kiln/ops"
)

func TestRetiredFieldsArePassedOver(t *testing.T) {
	override := &node{Fields: map[string]*node{"depth": {Text: "0"}}}
	saved := (&encoder{}).value(reflect.ValueOf(&ops.Modes{Eval: true, Seed: 7}).Elem(), 0)
	saved.Fields["noGrad"], saved.Fields["eval"] = override, override
	var modes ops.Modes
	new(decoder).byKind(reflect.ValueOf(&modes).Elem(), saved)
	if want := (ops.Modes{Eval: true, Seed: 7}); modes != want {
		t.Errorf("got %+v, want %+v", modes, want)
	}
}
