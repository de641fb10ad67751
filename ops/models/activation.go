package models

import (
	"fmt"
	"maps"
	"slices"

	"kiln/ops/internal/configfile"
	"kiln/ops/nn"
)

// activationLayers are the values that the Activation of a configuration can have.
var activationLayers = map[string]func() *nn.Func{"relu": nn.NewReLU, "silu": nn.NewSiLU, "gelu": nn.NewGELU, "gelu_tanh": nn.NewGELUTanh}

func checkActivation(name string) error {
	if activationLayers[name] == nil {
		return fmt.Errorf("needs an Activation among %q, got %q", slices.Sorted(maps.Keys(activationLayers)), name)
	}
	return nil
}

// publishedActivations gives kiln's name for each of transformers'.
var publishedActivations = map[string]string{
	"relu": "relu", "silu": "silu", "swish": "silu", "gelu": "gelu", "gelu_python": "gelu",
	"gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh",
}

func takeActivation(published *configfile.Config, field string, activation *string) {
	var name string
	if !published.Take(field, &name) {
		return
	}
	if *activation = publishedActivations[name]; *activation == "" {
		published.Refuse(field, "kiln implements only %q", slices.Sorted(maps.Keys(publishedActivations)))
	}
}
