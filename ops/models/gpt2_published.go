package models

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/weights"
)

var gpt2Loader = loader[GPT2Config, GPT2]{
	build: NewGPT2, fromConfig: gpt2FromConfig, fromShapes: gpt2FromShapes, fromOtherFile: readLLMC,
	extras: func(g *GPT2) extras { return &g.text },
}

// LoadGPT2 reads a GPT-2 of transformers, a checkpoint of llm.c, or one written by
// nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
//
//	gpt, err := models.LoadGPT2("hf://openai-community/gpt2")
func LoadGPT2(source string) (*GPT2, error) { return gpt2Loader.load(source) }

func gpt2FromConfig(published *configfile.Config) GPT2Config {
	c := GPT2Config{Heads: 12}
	takeTransformersFields(published, "GPT2LMHeadModel", "GPT2Model")
	takeSizes(published, map[string]*int{
		"n_head": &c.Heads, "n_embd": &c.Width, "n_inner": &c.Hidden, "n_layer": &c.Layers, "n_positions": &c.Context, "vocab_size": &c.Vocab,
	})
	published.TakePositive("layer_norm_epsilon", &c.Eps)
	published.Require("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
	published.Require("scale_attn_weights", true)
	published.Require("scale_attn_by_inverse_layer_idx", false)
	published.Require("tie_word_embeddings", true)
	published.Require("is_causal", true)
	// Dropout is off, as it is after from_pretrained. The summary is a head for multiple choice, with weights of its own.
	published.Ignore("attn_pdrop", "embd_pdrop", "resid_pdrop", "n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn",
		"summary_activation", "summary_first_dropout", "summary_proj_to_labels", "summary_type", "summary_use_proj")
	return c
}

// gpt2FromShapes takes from the tensors the sizes that config.json left out.
func gpt2FromShapes(c GPT2Config, files *weights.Files) (GPT2Config, error) {
	shape := func(name string) []int { return files.Shape(name, "transformer."+name) }
	tokens, positions := files.Shape("wte.weight", "transformer.wte.weight", "lm_head.weight"), shape("wpe.weight")
	if files.Shape("wte") != nil {
		return c, loader[GPT2Config, GPT2]{}.errNoConfig()
	}
	if len(tokens) != 2 || len(positions) != 2 || shape("h.0.ln_1.weight") == nil {
		return c, errors.New("is not a GPT-2, which has the matrices wte.weight and wpe.weight, and layers named h.0, h.1 and so on")
	}
	c.Vocab, c.Width, c.Context = cmp.Or(c.Vocab, tokens[0]), cmp.Or(c.Width, tokens[1]), cmp.Or(c.Context, positions[0])
	if c.Layers == 0 {
		c.Layers = countNumbered(files, "h.%d.ln_1.weight", "transformer.h.%d.ln_1.weight")
	}
	if c.Heads == 0 && !slices.Contains([]int{768, 1024, 1280, 1600}, c.Width) { // OpenAI's sizes have the default
		return c, errors.New("needs the number of heads from config.json beside it")
	}
	// Padding the token table speeds up only a large vocabulary. A small one would grow by more than its file justifies.
	if c.Vocab <= 1024 {
		c.PaddedVocab = c.Vocab
	}
	return c, nil
}

// countNumbered counts the tensors named by any of formats with 0, 1, 2, ...
func countNumbered(files *weights.Files, formats ...string) (n int) {
	for slices.ContainsFunc(formats, func(format string) bool { return files.Shape(fmt.Sprintf(format, n)) != nil }) {
		n++
	}
	return n
}

func init() {
	weights.Register(func(g *GPT2) []weights.Naming {
		return []weights.Naming{g.transformersNaming("transformer."), g.transformersNaming("")}
	})
}

var (
	gpt2Renamer = strings.NewReplacer("blocks.", "h.", "wte", "wte.weight", "wpe", "wpe.weight", "lnf.", "ln_f.", "ln1.", "ln_1.", "ln2.", "ln_2.",
		"qkv.", "attn.c_attn.", "attproj.", "attn.c_proj.", "fcproj.", "mlp.c_proj.", "fc.", "mlp.c_fc.")
	causalMasks = regexp.MustCompile(`\.attn\.(masked_)?bias$`)
)

// transformersNaming has the prefix "transformer." for GPT2LMHeadModel, and none for GPT2Model.
func (g *GPT2) transformersNaming(prefix string) weights.Naming {
	return weights.Naming{Ignored: causalMasks, Parts: func(path string, t *ops.Tensor) []weights.Part {
		names := []string{prefix + gpt2Renamer.Replace(path)}
		switch {
		case path == "wte":
			// The table is tied to the output layer, and safetensors' save_model stores it only under that layer's name.
			names, t = append(names, "lm_head.weight"), t.Slice(0, 0, g.Config.Vocab)
		case strings.HasPrefix(path, "blocks.") && strings.HasSuffix(path, ".weight") && t.Rank() == 2:
			t = t.T() // stored as (in, out)
		}
		return []weights.Part{{Names: names, View: t}}
	}}
}
