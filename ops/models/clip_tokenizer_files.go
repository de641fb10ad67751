package models

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"kiln/ops/internal/bpe"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
)

// LoadCLIPTokenizer reads transformers' CLIPTokenizer, alone or out of a pipeline: vocab.json
// and merges.txt, or tokenizer.json. The source is a folder or "hf://org/name[@revision]".
func LoadCLIPTokenizer(source string) (*CLIPTokenizer, error) {
	s, err := hub.Open(source)
	if err == nil {
		s, err = folderOf(s, "tokenizer", "tokenizer_config.json")
	}
	if err != nil {
		return nil, err
	}
	return readCLIPTokenizer(s)
}

// clipTokenizerConfig holds tokenizer_config.json, whose fields special_tokens_map.json overrides.
type clipTokenizerConfig struct {
	Class   string        `json:"tokenizer_class"`
	Length  float64       `json:"model_max_length"` // 1e30 stands for none
	Padding string        `json:"padding_side"`
	Cutting string        `json:"truncation_side"`
	Start   bpe.TokenName `json:"bos_token"`
	End     bpe.TokenName `json:"eos_token"`
	Pad     bpe.TokenName `json:"pad_token"`
	Unknown bpe.TokenName `json:"unk_token"`
}

func readCLIPTokenizer(source *hub.Source) (*CLIPTokenizer, error) {
	const end, usualLength = "<|endoftext|>", 77
	c := clipTokenizerConfig{"CLIPTokenizer", usualLength, "right", "right", "<|startoftext|>", end, end, end}
	if err := errors.Join(configfile.DecodeIfThere(source, "tokenizer_config.json", &c), configfile.DecodeIfThere(source, "special_tokens_map.json", &c)); err != nil {
		return nil, err
	}
	switch {
	case !strings.HasPrefix(c.Class, "CLIPTokenizer"):
		return nil, fmt.Errorf("%s: has the tokenizer_class %.80q, not CLIPTokenizer", source, c.Class)
	case c.Padding != "right" || c.Cutting != "right" || c.Length < 2:
		return nil, fmt.Errorf("%s: needs a padding_side and a truncation_side of \"right\", and a model_max_length of at least 2", source)
	case c.Length > maxSize:
		c.Length = usualLength
	}
	definition, _, err := bpe.Find(source.Folder())
	if err != nil {
		return nil, err
	}
	model, added, err := bpe.ParseModel(definition)
	if err != nil {
		return nil, fmt.Errorf("%s: the tokenizer %w", source, err)
	}
	if !slices.ContainsFunc(model.Pieces, func(piece string) bool { return strings.HasSuffix(piece, endOfWord) }) {
		return nil, fmt.Errorf("%s: is not CLIP's tokenizer, whose words end with %s", source, endOfWord)
	}
	model.Suffix = endOfWord
	t := &CLIPTokenizer{model: model, added: map[string]int{}, length: int(c.Length)}
	for token, text := range map[*int]bpe.TokenName{&t.start: c.Start, &t.end: c.End, &t.pad: c.Pad, &model.Unknown: c.Unknown} {
		id, ok := added[string(text)]
		if !ok {
			id, ok = model.ID(string(text))
		}
		if !ok {
			return nil, fmt.Errorf("%s: its vocabulary lacks the special token %.80q", source, text)
		}
		*token, added[string(text)] = id, id
	}
	for text, id := range added {
		if text = normalizeForCLIP(text); text != "" {
			t.added[text] = id
		}
	}
	return t, nil
}
