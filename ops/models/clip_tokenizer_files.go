package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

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

// A tokenText is a token as transformers writes it: a string, or an object whose content is one.
type tokenText string

func (t *tokenText) UnmarshalJSON(text []byte) error {
	object := struct{ Content *string }{(*string)(t)}
	if json.Unmarshal(text, object.Content) == nil {
		return nil
	}
	return json.Unmarshal(text, &object)
}

// clipTokenizerConfig is tokenizer_config.json, under special_tokens_map.json.
type clipTokenizerConfig struct {
	Class   string    `json:"tokenizer_class"`
	Length  float64   `json:"model_max_length"` // 1e30 stands for none
	Padding string    `json:"padding_side"`
	Cutting string    `json:"truncation_side"`
	Start   tokenText `json:"bos_token"`
	End     tokenText `json:"eos_token"`
	Pad     tokenText `json:"pad_token"`
	Unknown tokenText `json:"unk_token"`
}

// decodeIfThere reads a JSON file that a folder may lack.
func decodeIfThere(source *hub.Source, name string, value any) error {
	path, err := source.File(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return configfile.Decode(path, value)
}

func readCLIPTokenizer(source *hub.Source) (*CLIPTokenizer, error) {
	const end, usualLength = "<|endoftext|>", 77
	c := clipTokenizerConfig{"CLIPTokenizer", usualLength, "right", "right", "<|startoftext|>", end, end, end}
	if err := errors.Join(decodeIfThere(source, "tokenizer_config.json", &c), decodeIfThere(source, "special_tokens_map.json", &c)); err != nil {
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
	t := &CLIPTokenizer{merges: map[string]int{}, added: map[string]int{}, length: int(c.Length)}
	added, err := t.readVocabulary(source)
	if err != nil {
		return nil, err
	}
	maps.Copy(t.ids, added)
	for token, text := range map[*int]tokenText{&t.start: c.Start, &t.end: c.End, &t.pad: c.Pad, &t.unknown: c.Unknown} {
		id, ok := t.ids[string(text)]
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

// readVocabulary sets the ids and the merges, and returns the tokens that were added to them.
func (t *CLIPTokenizer) readVocabulary(source *hub.Source) (added map[string]int, err error) {
	name, path, err := source.First("tokenizer.json", "vocab.json")
	if err != nil {
		return nil, err
	}
	var merges []string
	added = map[string]int{}
	if name == "vocab.json" {
		merges, err = readMergesFile(source)
		err = errors.Join(err, configfile.Decode(path, &t.ids), decodeIfThere(source, "added_tokens.json", &added))
	} else {
		merges, err = t.readTokenizerJSON(path, added)
	}
	if err == nil && (len(t.ids) == 0 || added == nil) {
		err = fmt.Errorf("%s: has no vocabulary", source)
	}
	for rank, pair := range merges {
		if _, ok := t.ids[strings.Replace(pair, " ", "", 1)]; !ok && err == nil {
			err = fmt.Errorf("%s: its vocabulary lacks what merging %.80q gives", source, pair)
		}
		t.merges[pair] = rank
	}
	return added, err
}

func readMergesFile(source *hub.Source) (merges []string, err error) {
	path, err := source.File("merges.txt")
	if err != nil {
		return nil, err
	}
	text, err := configfile.Text(path)
	for line := range strings.Lines(string(text)) {
		if pair := strings.Fields(line); len(pair) > 0 && !strings.HasPrefix(line, "#version") {
			merges = append(merges, strings.Join(pair, " "))
		}
	}
	return merges, err
}

func (t *CLIPTokenizer) readTokenizerJSON(path string, added map[string]int) (merges []string, err error) {
	var file struct {
		Added []struct {
			ID      int
			Content string
		} `json:"added_tokens"`
		Model struct {
			Vocab  map[string]int
			Merges []any  // "a b", or ["a", "b"]
			Suffix string `json:"end_of_word_suffix"`
		}
	}
	if err := configfile.Decode(path, &file); err != nil {
		return nil, err
	}
	if file.Model.Suffix != endOfWord {
		return nil, fmt.Errorf("%s: is not CLIP's tokenizer, whose end_of_word_suffix is %s", path, endOfWord)
	}
	for _, token := range file.Added {
		added[token.Content] = token.ID
	}
	for _, merge := range file.Model.Merges {
		if pair, ok := merge.([]any); ok && len(pair) == 2 {
			merge = fmt.Sprint(pair[0], " ", pair[1])
		}
		merges = append(merges, fmt.Sprint(merge))
	}
	t.ids = file.Model.Vocab
	return merges, nil
}
