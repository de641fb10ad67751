package bpe

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
)

// settings are the part of tokenizer_config.json that matters here.
type settings struct {
	Begin          TokenName          `json:"bos_token"`
	End            TokenName          `json:"eos_token"`
	AddBegin       bool               `json:"add_bos_token"`
	AddPrefixSpace bool               `json:"add_prefix_space"`
	Added          map[int]addedToken `json:"added_tokens_decoder"`
}

// A TokenName is a token in tokenizer_config.json, which is written as text or as an added token.
type TokenName string

// UnmarshalJSON reads either form.
func (n *TokenName) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(n))
	}
	var token addedToken
	err := json.Unmarshal(data, &token)
	*n = TokenName(token.Content)
	return err
}

// Find returns the text of the tokenizer.json in source, or of the one that its vocab.json and
// merges.txt amount to, and the end-of-text token if tokenizer_config.json names one.
// A source with neither gives an fs.ErrNotExist.
func Find(source *hub.Source) (text []byte, endOfText string, err error) {
	names := []string{"tokenizer.json", "vocab.json"}
	if source.Chosen != "" {
		names = []string{source.Chosen}
	}
	name, path, err := source.First(names...)
	if err != nil {
		return nil, "", err
	}
	var s settings
	if err := configfile.DecodeIfThere(source, "tokenizer_config.json", &s); err != nil {
		return nil, "", err
	}
	if name == "vocab.json" {
		text, err = s.fromOlderFiles(source, path)
	} else {
		text, err = configfile.Text(path)
	}
	return text, string(s.End), err
}

// fromOlderFiles builds what transformers' GPT2Tokenizer does.
func (s settings) fromOlderFiles(source *hub.Source, vocabPath string) ([]byte, error) {
	mergesPath, err := source.File("merges.txt")
	if err != nil {
		// The error is not wrapped, or callers would take a broken tokenizer for an absent one.
		return nil, errors.New("vocab.json needs merges.txt: " + err.Error())
	}
	vocab, merges, err := readVocabAndMerges(vocabPath, mergesPath)
	if err != nil {
		return nil, err
	}
	extra := map[string]int{}
	if err := configfile.DecodeIfThere(source, "added_tokens.json", &extra); err != nil {
		return nil, err
	}
	begin := string(cmp.Or(s.Begin, "<|endoftext|>"))
	for _, name := range []string{begin, string(cmp.Or(s.End, "<|endoftext|>"))} {
		if id, ok := vocab[name]; ok {
			extra[name] = id
		}
	}
	added := map[int]addedToken{}
	for content, id := range extra {
		added[id] = addedToken{ID: id, Content: content}
	}
	for id, token := range s.Added {
		token.ID, extra[token.Content] = id, id
		added[id] = token
	}
	d := map[string]any{
		"added_tokens":  slices.SortedFunc(maps.Values(added), func(a, b addedToken) int { return a.ID - b.ID }),
		"pre_tokenizer": map[string]any{"type": "ByteLevel", "add_prefix_space": s.AddPrefixSpace},
		"model":         map[string]any{"vocab": vocab, "merges": append([]pair{}, merges...)},
	}
	if id, ok := extra[begin]; ok && s.AddBegin {
		d["post_processor"] = map[string]any{
			"type":           "TemplateProcessing",
			"single":         []any{map[string]any{"SpecialToken": map[string]string{"id": begin}}},
			"special_tokens": map[string]any{begin: map[string][]int{"ids": {id}}},
		}
	}
	return json.Marshal(d)
}

func readVocabAndMerges(vocabPath, mergesPath string) (vocab map[string]int, merges []pair, err error) {
	if err := configfile.Decode(vocabPath, &vocab); err != nil {
		return nil, nil, err
	}
	text, err := configfile.Text(mergesPath)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#version") {
			merges = append(merges, splitPair(line))
		}
	}
	return vocab, merges, err
}
