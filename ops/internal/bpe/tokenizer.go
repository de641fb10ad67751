package bpe

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"kiln/internal/interrupt"
)

// A Tokenizer cuts the added tokens out of a text, normalizes the rest, splits that into
// words, and has its Model encode each word. Goroutines may share one.
type Tokenizer struct {
	*Model
	// Before and After are the tokens that go around every text.
	Before, After []int
	// AddsSpace says that a space is put before the text, which decoding takes away.
	AddsSpace bool

	// Some added tokens are looked for in the text as it is, and some after it is normalized.
	rawTokens, normalizedTokens addedTokens
	normalizers                 []func(string) string
	splitters                   []splitter
}

// A splitter calls word with each part of text. first says that the text begins the whole input.
type splitter func(text string, first bool, word func(string))

// Encode returns the tokens of text.
func (t *Tokenizer) Encode(text string) []int {
	ids, first := slices.Clone(t.Before), true
	known := map[string][]int{} // the tokens of the words so far
	token := func(id int) { ids, first = append(ids, id), false }
	var split func(splitters []splitter, text string)
	split = func(splitters []splitter, text string) {
		switch {
		case text == "":
		case len(splitters) > 0:
			splitters[0](text, first, func(part string) { split(splitters[1:], part) })
		default:
			interrupt.Poll()
			if known[text] == nil {
				known[text] = t.AppendWord(nil, text)
			}
			ids, first = append(ids, known[text]...), false
		}
	}
	t.rawTokens.cut(text, token, func(text string) {
		t.normalizedTokens.cut(t.normalize(text), token, func(text string) { split(t.splitters, text) })
	})
	return append(ids, t.After...)
}

func (t *Tokenizer) normalize(text string) string {
	for _, normalizer := range t.normalizers {
		text = normalizer(text)
	}
	return text
}

// An addedToken is matched whole, before any splitting or merging.
type addedToken struct {
	ID      int    `json:"id"`
	Content string `json:"content"`
	// SingleWord matches it only between word boundaries. LeftStrip and RightStrip take in the space beside it.
	SingleWord bool `json:"single_word"`
	LeftStrip  bool `json:"lstrip"`
	RightStrip bool `json:"rstrip"`
	Normalized bool `json:"normalized"`
}

// addedTokens are listed by their first byte, the longest first.
type addedTokens [256][]addedToken

func (a *addedTokens) add(token addedToken) {
	if token.Content != "" {
		list := &a[token.Content[0]]
		at, _ := slices.BinarySearchFunc(*list, len(token.Content), func(t addedToken, n int) int { return n - len(t.Content) })
		*list = slices.Insert(*list, at, token)
	}
}

// cut calls token for each added token in text, and between for the text around them.
func (a *addedTokens) cut(text string, token func(id int), between func(string)) {
	done := 0
	for at := 0; at < len(text); {
		i := slices.IndexFunc(a[text[at]], func(t addedToken) bool { return strings.HasPrefix(text[at:], t.Content) })
		if i < 0 {
			at++
			continue
		}
		found, start := a[text[at]][i], at
		at += len(found.Content)
		left, _ := utf8.DecodeLastRuneInString(text[:start])
		right, _ := utf8.DecodeRuneInString(text[at:])
		if found.SingleWord && (isWordCharacter(left) || isWordCharacter(right)) {
			continue
		}
		before := text[min(done, start):start]
		if found.LeftStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		between(before)
		token(found.ID)
		if done = at; found.RightStrip {
			done = len(text) - len(strings.TrimLeftFunc(text[at:], unicode.IsSpace))
		}
	}
	between(text[done:])
}

func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
