package models

import (
	"regexp"
	"slices"
	"strings"

	"kiln/ops/internal/configfile"
	"kiln/ops/internal/weights"
)

var llamaLoader = loader[LlamaConfig, Llama]{
	build: NewLlama, fromConfig: llamaFromConfig, extras: func(l *Llama) extras { return &l.text },
}

// LoadLlama reads a Llama, SmolLM2, Mistral, Qwen 2 or Qwen 3 of transformers with its tokenizer, or a
// checkpoint written by nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
//
//	llama, err := models.LoadLlama("hf://HuggingFaceTB/SmolLM2-135M-Instruct")
func LoadLlama(source string) (*Llama, error) { return llamaLoader.load(source) }

func llamaFromConfig(published *configfile.Config) LlamaConfig {
	// These are transformers' defaults, as are those below.
	c := LlamaConfig{Vocab: 32000, Context: 2048, Layers: 32, Width: 4096, Hidden: 11008, Heads: 32, Eps: 1e-6}
	class := "Llama"
	switch published.Architecture() {
	case "mistral":
		class, c.Context, c.Hidden, c.KeyHeads, c.Window = "Mistral", 131072, 14336, 8, 4096
		if published.TakeSize("sliding_window", &c.Window); published.IsNull("sliding_window") {
			c.Window = 0
		}
	case "qwen2":
		class, c.Context, c.QKVBias = "Qwen2", 32768, true
		refuseQwenWindows(published)
	case "qwen3":
		class, c.Context, c.HeadWidth, c.HeadNorms = "Qwen3", 32768, 128, true
		published.Take("attention_bias", &c.QKVBias)
		c.OutputBias = c.QKVBias
		refuseQwenWindows(published)
	default:
		published.Take("attention_bias", &c.QKVBias)
		published.Take("mlp_bias", &c.MLPBias)
		c.OutputBias = c.QKVBias
	}
	takeTransformersFields(published, class+"ForCausalLM", class+"Model", "LLaMAForCausalLM")
	takeSizes(published, map[string]*int{
		"vocab_size": &c.Vocab, "max_position_embeddings": &c.Context, "num_hidden_layers": &c.Layers, "hidden_size": &c.Width,
		"intermediate_size": &c.Hidden, "num_attention_heads": &c.Heads, "num_key_value_heads": &c.KeyHeads, "head_dim": &c.HeadWidth,
	})
	published.TakePositive("rms_norm_eps", &c.Eps)
	published.Take("tie_word_embeddings", &c.Tied)
	takeActivation(published, "hidden_act", &c.Activation)
	c.Rotary = rotaryFromConfig(published, c.Context)
	published.Require("is_causal", true)
	// Dropout is off, as it is after from_pretrained. pretraining_tp only splits products into slices.
	published.Ignore("attention_dropout", "pretraining_tp", "is_llama_config", "max_sequence_length")
	return c
}

// refuseQwenWindows refuses the sliding windows that Qwen can give some of its layers, and its published models give none.
func refuseQwenWindows(published *configfile.Config) {
	published.Require("use_sliding_window", false)
	published.Require("use_mrope", false)
	published.Ignore("sliding_window", "max_window_layers")
	var types []string
	if published.Take("layer_types", &types) && slices.ContainsFunc(types, func(t string) bool { return t != "full_attention" }) {
		published.Refuse("layer_types", `kiln implements only "full_attention"`)
	}
}

// rotaryFromConfig reads rope_parameters, or before transformers 5, rope_theta and rope_scaling.
func rotaryFromConfig(published *configfile.Config, context int) (c RotaryConfig) {
	published.TakePositive("rope_theta", &c.Base)
	published.Require("rope_interleaved", false)
	published.Require("partial_rotary_factor", 1)
	field := "rope_parameters"
	if published.Has("rope_scaling") { // which wins in transformers too
		published.Ignore(field)
		field = "rope_scaling"
	}
	rope, kind, kindField := published.Object(field), "default", "rope_type"
	rope.TakePositive("rope_theta", &c.Base)
	rope.Require("partial_rotary_factor", 1)
	if rope.Ignore("type"); !rope.Has(kindField) {
		kindField = "type"
	}
	switch rope.Take(kindField, &kind); kind {
	case "default":
		rope.Ignore("factor", "original_max_position_embeddings")
	case "linear":
		rope.TakePositive("factor", &c.Stretch)
	case "llama3":
		low, high, original := 1.0, 4.0, float64(context)
		rope.TakePositive("factor", &c.Stretch)
		rope.TakePositive("low_freq_factor", &low)
		rope.TakePositive("high_freq_factor", &high)
		rope.TakePositive("original_max_position_embeddings", &original)
		c.Short, c.Long = original/high, original/low
	default:
		rope.Refuse(kindField, `kiln implements only "default", "linear" or "llama3"`)
	}
	return c
}

func init() {
	frequencies := regexp.MustCompile(`\.rotary_emb\.inv_freq$`)
	withoutHead := weights.Renaming(func(path string) string { return strings.TrimPrefix(path, "model.") })
	weights.Register(func(*Llama) []weights.Naming {
		return []weights.Naming{{Ignored: frequencies}, {Parts: withoutHead, Ignored: frequencies}}
	})
}
