package models

import (
	"strings"

	"kiln/ops/internal/configfile"
)

// transformersBookkeeping are the fields that transformers may write for any model, and
// that do not change its logits: they are about training, generation, or what a call returns.
var transformersBookkeeping = strings.Fields(`
	initializer_range gradient_checkpointing use_cache chunk_size_feed_forward torchscript use_bfloat16 tf_legacy_loss
	output_attentions output_hidden_states output_past output_scores return_dict return_dict_in_generate
	finetuning_task problem_type task_specific_params tokenizer_class transformers.js_config prefix
	id2label label2id num_labels is_decoder is_encoder_decoder tie_encoder_decoder tie_word_embeddings
	bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id decoder_start_token_id forced_bos_token_id forced_eos_token_id
	max_length min_length do_sample early_stopping num_beams num_beam_groups num_return_sequences temperature top_k top_p typical_p
	diversity_penalty length_penalty repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size remove_invalid_values
	bad_words_ids suppress_tokens begin_suppress_tokens exponential_decay_length_penalty`)

// takeTransformersFields deals with the fields that all of transformers' configurations
// share. classes are those of its Python classes whose output kiln's model gives.
func takeTransformersFields(c *configfile.Config, classes ...string) {
	c.Ignore(transformersBookkeeping...)
	c.Require("pruned_heads", map[string]any{})
	c.Require("add_cross_attention", false)
	var lists []any
	for _, class := range classes {
		lists = append(lists, []string{class})
	}
	c.Require("architectures", lists...)
}

func takeSizes(c *configfile.Config, sizes map[string]*int) {
	for name, size := range sizes {
		c.TakeSize(name, size)
	}
}
