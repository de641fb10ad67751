package models

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/binfile"
)

var huggingFaceNames = strings.NewReplacer(
	"wte.weight", "wte", "wpe.weight", "wpe", "ln_f", "lnf", "ln_1", "ln1", "ln_2", "ln2",
	"attn.c_attn", "qkv", "attn.c_proj", "attproj", "mlp.c_fc", "fc", "mlp.c_proj", "fcproj")

// huggingFaceConfig is the part of config.json that the tensors do not show.
type huggingFaceConfig struct {
	Heads        int     `json:"n_head"`
	Eps          float64 `json:"layer_norm_epsilon"`
	Activation   string  `json:"activation_function"`
	Scaled       bool    `json:"scale_attn_weights"`
	ScaleByLayer bool    `json:"scale_attn_by_inverse_layer_idx"`
}

func fromHuggingFace(f *binfile.File, tensors map[string]*ops.Tensor) (*GPT2, error) {
	weights, layers := renameHuggingFace(tensors)
	tokens, positions := weights["wte"], weights["wpe"]
	if positions == nil || positions.Rank() != 2 || tokens.Rank() != 2 || !sizesValid(tokens.Dim(0), tokens.Dim(1), positions.Dim(0), layers) {
		return nil, f.Errorf("is not a GPT-2: it needs the matrices wte.weight and wpe.weight, and layers named h.0, h.1, ...")
	}
	if head := tensors["lm_head.weight"]; head != nil && !slices.Equal(head.Bytes(), tokens.Bytes()) {
		return nil, f.Errorf("has an output layer that differs from its token table; kiln's GPT-2 ties the two")
	}
	settings, err := readHuggingFaceConfig(filepath.Join(filepath.Dir(f.Name()), "config.json"), tokens.Dim(1))
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	c := GPT2Config{Context: positions.Dim(0), Vocab: tokens.Dim(0), Layers: layers, Width: tokens.Dim(1), Heads: settings.Heads, Eps: settings.Eps}
	// Only a large vocabulary gains from padding, and then it is a small part of the file.
	if c.PaddedVocab = c.Vocab; c.Vocab > 1024 {
		c.PaddedVocab = (c.Vocab + 127) / 128 * 128
		weights["wte"] = ops.Pad(tokens, 0, 0, 0, 0, c.PaddedVocab-c.Vocab)
	}
	return fromWeights(f, c, weights, NewGPT2)
}

func renameHuggingFace(tensors map[string]*ops.Tensor) (weights map[string]*ops.Tensor, layers int) {
	weights = map[string]*ops.Tensor{}
	for name, t := range tensors {
		name = strings.TrimPrefix(name, "transformer.")
		if name == "lm_head.weight" || strings.HasSuffix(name, ".attn.bias") || strings.HasSuffix(name, ".attn.masked_bias") {
			continue // a copy of the token table, and the causal masks of older files
		}
		if rest, ok := strings.CutPrefix(name, "h."); ok {
			if name = "blocks." + rest; t.Rank() == 2 {
				t = t.T() // stored as (in, out)
			}
			if strings.HasSuffix(name, ".ln_1.weight") {
				layers++
			}
		}
		weights[huggingFaceNames.Replace(name)] = t
	}
	return weights, layers
}

func readHuggingFaceConfig(path string, width int) (huggingFaceConfig, error) {
	c := huggingFaceConfig{Heads: 12, Eps: 1e-5, Activation: "gelu_new", Scaled: true}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && slices.Contains([]int{768, 1024, 1280, 1600}, width) {
		c.Heads = width / 64 // as in all four of OpenAI's models
		return c, nil
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &c)
	}
	switch {
	case err != nil:
		return c, fmt.Errorf("needs the number of heads from config.json beside it: %w", err)
	case !slices.Contains([]string{"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}, c.Activation):
		return c, fmt.Errorf("has the activation %q in config.json; kiln's GPT-2 has gelu_new", c.Activation)
	case !c.Scaled || c.ScaleByLayer:
		return c, errors.New("scales attention otherwise than GPT-2 does, says config.json")
	case c.Heads < 1 || !(c.Eps > 0):
		return c, fmt.Errorf("has %d heads and an epsilon of %v in config.json; both must be positive", c.Heads, c.Eps)
	}
	return c, nil
}
