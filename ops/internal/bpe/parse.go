package bpe

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/norm"

	"kiln/ops"
)

// A definition is a tokenizer.json. Its padding and truncation are settings for batches, and are not read.
type definition struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *stage       `json:"normalizer"`
	PreTokenizer  *stage       `json:"pre_tokenizer"`
	PostProcessor *stage       `json:"post_processor"`
	Decoder       *stage       `json:"decoder"`
	Model         struct {
		Type         string          `json:"type"`
		Vocab        json.RawMessage `json:"vocab"`
		Merges       []pair          `json:"merges"`
		Dropout      float64         `json:"dropout"`
		Unknown      string          `json:"unk_token"`
		FuseUnknown  bool            `json:"fuse_unk"`
		Prefix       string          `json:"continuing_subword_prefix"`
		Suffix       string          `json:"end_of_word_suffix"`
		ByteFallback bool            `json:"byte_fallback"`
		IgnoreMerges bool            `json:"ignore_merges"`
	} `json:"model"`
}

// A pair is a merge, which files write as "a b" or as ["a", "b"].
type pair [2]string

func splitPair(text string) pair {
	left, right, _ := strings.Cut(text, " ")
	return pair{left, right}
}

func (p *pair) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[2]string)(p))
	}
	var text string
	err := json.Unmarshal(data, &text)
	*p = splitPair(text)
	return err
}

// A stage has the fields of every type of normalizer, pre-tokenizer, post-processor and decoder that is implemented.
type stage struct {
	Type string
	// A Sequence has one of these.
	Normalizers, Pretokenizers, Processors, Decoders []*stage

	Pattern          struct{ String, Regex string }
	Content, Prepend string
	Behavior         string
	Invert           bool
	IndividualDigits bool   `json:"individual_digits"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	Replacement      string `json:"replacement"`
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool
	Start, Stop      int
	Single           []struct{ SpecialToken, Sequence *struct{ ID string } }
	SpecialTokens    map[string]struct{ IDs []int } `json:"special_tokens"`
}

// flat lists the stages of a Sequence, which may be nested. A nil stage has none.
func (s *stage) flat() (stages []*stage) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors, s.Decoders) {
		stages = append(stages, inner.flat()...)
	}
	return stages
}

// trueIfAbsent reads a setting that older files do not have.
func trueIfAbsent(setting *bool) bool { return setting == nil || *setting }

func lacks(what, name string) error {
	return fmt.Errorf("has the %s %.60q, which kiln does not implement", what, name)
}

// Parse returns the tokenizer that the text of a tokenizer.json describes.
func Parse(text []byte) (*Tokenizer, error) {
	d, err := decode(text)
	if err != nil {
		return nil, err
	}
	if d.Model.Suffix != "" {
		return nil, lacks("setting", "end_of_word_suffix")
	}
	t := &Tokenizer{Model: &Model{}}
	for _, part := range []struct {
		stages *stage
		add    func(*stage) error
	}{{d.Normalizer, t.addNormalizer}, {d.PreTokenizer, t.addSplitter}, {d.PostProcessor, t.addPostProcessor}, {d.Decoder, t.addDecoder}} {
		for _, s := range part.stages.flat() {
			if err := part.add(s); err != nil {
				return nil, err
			}
		}
	}
	if err := t.addVocabulary(d); err != nil {
		return nil, err
	}
	return t, nil
}

// ParseModel returns the byte-level model in the text of a tokenizer.json, and the added
// tokens, for a caller that normalizes and splits a text itself.
func ParseModel(text []byte) (m *Model, added map[string]int, err error) {
	d, err := decode(text)
	if err != nil {
		return nil, nil, err
	}
	m, added = &Model{byteLevel: true}, map[string]int{}
	for _, token := range d.Added {
		added[token.Content] = token.ID
	}
	return m, added, m.define(d)
}

func decode(text []byte) (*definition, error) {
	var d definition
	if err := json.Unmarshal(text, &d); err != nil {
		return nil, fmt.Errorf("is not a tokenizer.json: %w", err)
	}
	switch m := d.Model; {
	case m.Type != "BPE" && m.Type != "":
		return nil, lacks("model", m.Type)
	case m.Merges == nil:
		return nil, errors.New("is not a tokenizer.json of byte-pair encoding: it has no merges")
	case m.Dropout != 0:
		return nil, lacks("setting", "dropout")
	case m.Prefix != "":
		return nil, lacks("setting", "continuing_subword_prefix")
	}
	return &d, nil
}

// define fills a model, which already knows whether it is byte-level.
func (m *Model) define(d *definition) error {
	var vocab map[string]int
	if err := json.Unmarshal(d.Model.Vocab, &vocab); err != nil {
		return fmt.Errorf("has a damaged vocabulary: %w", err)
	}
	m.byteFallback, m.wholeWords, m.fuseUnknown, m.Unknown = d.Model.ByteFallback, d.Model.IgnoreMerges, d.Model.FuseUnknown, -1
	if id, ok := vocab[d.Model.Unknown]; ok && d.Model.Unknown != "" {
		m.Unknown = id
	}
	return m.fill(vocab, d.Model.Merges)
}

func (t *Tokenizer) addVocabulary(d *definition) error {
	if err := t.define(d); err != nil {
		return err
	}
	for _, token := range d.Added {
		if err := t.setPiece(token.ID, token.Content); err != nil {
			return err
		}
		if token.Normalized {
			token.Content = t.normalize(token.Content)
			t.normalizedTokens.add(token)
		} else {
			t.rawTokens.add(token)
		}
	}
	if len(t.Pieces) == 0 || slices.ContainsFunc(slices.Concat(t.Before, t.After), func(id int) bool { return id < 0 || id >= len(t.Pieces) }) {
		return errors.New("has an empty vocabulary, or a post-processor that adds a token outside it")
	}
	return nil
}

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func (t *Tokenizer) addNormalizer(s *stage) error {
	var normalizer func(string) string
	switch form, isForm := normalForms[s.Type]; {
	case isForm:
		normalizer = form.String
	case s.Type == "Replace" && s.Pattern.String != "":
		normalizer = strings.NewReplacer(s.Pattern.String, s.Content).Replace
	case s.Type == "Prepend":
		normalizer = func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}
	default:
		return lacks("normalizer", s.Type)
	}
	t.normalizers = append(t.normalizers, normalizer)
	return nil
}

// gpt2Words is the pattern by which GPT-2 splits a text.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func (t *Tokenizer) addSplitter(s *stage) error {
	if t.byteLevel { // a later stage would see the spelling of bytes, not the text
		return lacks("pre-tokenizer", s.Type+" after ByteLevel")
	}
	switch s.Type {
	case "ByteLevel":
		if t.byteLevel = true; trueIfAbsent(s.AddPrefixSpace) {
			t.splitters = append(t.splitters, func(text string, _ bool, word func(string)) { word(" " + strings.TrimPrefix(text, " ")) })
		}
		if trueIfAbsent(s.UseRegex) {
			return t.isolate(gpt2Words)
		}
		return nil
	case "Digits":
		if s.IndividualDigits {
			return t.isolate(`\p{N}`)
		}
		return t.isolate(`\p{N}+`)
	case "Split":
		if s.Behavior != "Isolated" || s.Invert {
			return lacks("pre-tokenizer", fmt.Sprintf("Split with behavior %s and invert %v", s.Behavior, s.Invert))
		}
		return t.isolate(s.Pattern.Regex + regexp2.Escape(s.Pattern.String))
	case "Metaspace":
		return t.addMetaspace(s)
	}
	return lacks("pre-tokenizer", s.Type)
}

// addMetaspace marks spaces as SentencePiece does, and may begin a word at each.
func (t *Tokenizer) addMetaspace(s *stage) error {
	if s.Replacement != spaceMark {
		return lacks("pre-tokenizer", "Metaspace with the replacement "+s.Replacement)
	}
	prepends := trueIfAbsent(s.AddPrefixSpace) && s.PrependScheme != "never"
	t.splitters = append(t.splitters, func(text string, first bool, word func(string)) {
		if text = strings.ReplaceAll(text, " ", spaceMark); prepends && (first || s.PrependScheme != "first") {
			text = spaceMark + strings.TrimPrefix(text, spaceMark)
		}
		word(text)
	})
	if trueIfAbsent(s.Split) {
		return t.isolate(spaceMark + `[^` + spaceMark + `]*`)
	}
	return nil
}

// isolate adds a splitter that makes a word of each match of a pattern, and of each gap between matches.
func (t *Tokenizer) isolate(pattern string) error {
	words, err := regexp2.Compile(pattern, regexp2.Multiline)
	if err != nil {
		return fmt.Errorf("splits text by a pattern that kiln cannot compile: %w", err)
	}
	words.MatchTimeout = time.Minute // a pattern can be written to backtrack for ever
	t.splitters = append(t.splitters, func(text string, _ bool, word func(string)) {
		done := 0
		match, err := words.FindStringMatch(text)
		for ; match != nil; match, err = words.FindNextMatch(match) {
			start, length := match.ByteRange()
			word(text[done:start])
			word(text[start : start+length])
			done = start + length
		}
		if err != nil {
			panic(ops.Errorf("Tokenizer.Encode", "the pattern %.200q found no word in %v", pattern, words.MatchTimeout))
		}
		word(text[done:])
	})
	return nil
}

func (t *Tokenizer) addPostProcessor(s *stage) error {
	if s.Type != "ByteLevel" && s.Type != "TemplateProcessing" { // the first only moves offsets
		return lacks("post-processor", s.Type)
	}
	side := &t.Before
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			side = &t.After
		} else {
			*side = append(*side, s.SpecialTokens[item.SpecialToken.ID].IDs...)
		}
	}
	return nil
}

// addDecoder checks that decoding is a matter of joining Pieces.
func (t *Tokenizer) addDecoder(s *stage) error {
	switch {
	case s.Type == "ByteLevel" || s.Type == "ByteFallback" || s.Type == "Fuse":
	case s.Type == "Replace" && s.Pattern.String == spaceMark && s.Content == " ":
	case s.Type == "Strip" && s.Content == " " && s.Start == 1 && s.Stop == 0:
		t.AddsSpace = true
	case s.Type == "Metaspace":
		t.AddsSpace = trueIfAbsent(s.AddPrefixSpace) && s.PrependScheme != "never"
	default:
		return lacks("decoder", s.Type)
	}
	return nil
}
