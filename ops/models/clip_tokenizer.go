package models

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"kiln/ops/internal/bpe"
)

// A CLIPTokenizer is CLIP's byte-pair encoding. It ignores case and spacing.
type CLIPTokenizer struct {
	model *bpe.Model
	// added are the tokens that are matched whole, before a text is split into words.
	added           map[string]int
	start, end, pad int
	length          int
}

// A Word is a word of a prompt, or a digit or a run of punctuation, with its tokens.
type Word struct {
	Text   string
	Tokens []int
}

var clipWord = regexp.MustCompile(`'s|'t|'re|'ve|'m|'ll|'d|\pL+|\pN|[^ \pL\pN]+`)

// endOfWord is part of the last piece of each word.
const endOfWord = "</w>"

func normalizeForCLIP(text string) string {
	text = strings.ReplaceAll(norm.NFC.String(text), "İ", "i\u0307") // the one letter whose lower case is two
	return strings.ToLower(strings.Join(strings.Fields(text), " "))
}

// Words returns the words of text, in lower case, with their tokens.
func (t *CLIPTokenizer) Words(text string) (words []Word) {
	longestFirst := slices.SortedFunc(maps.Keys(t.added), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for text = normalizeForCLIP(text); text != ""; {
		at, added := len(text), ""
		for _, token := range longestFirst {
			if i := strings.Index(text, token); i >= 0 && i < at {
				at, added = i, token
			}
		}
		for _, word := range clipWord.FindAllString(text[:at], -1) {
			words = append(words, Word{word, t.model.AppendWord(nil, word)})
		}
		if text = text[at+len(added):]; added != "" {
			words = append(words, Word{added, []int{t.added[added]}})
		}
	}
	return words
}

// Encode returns the tokens of text, between those for its start and its end.
func (t *CLIPTokenizer) Encode(text string) []int {
	tokens := []int{t.start}
	for _, word := range t.Words(text) {
		tokens = append(tokens, word.Tokens...)
	}
	return append(tokens, t.end)
}

// EncodePadded is Encode, padded or cut to the length that the encoder takes, which is
// usually 77. It also returns how many tokens it had to leave out.
func (t *CLIPTokenizer) EncodePadded(text string) (tokens []int, dropped int) {
	if tokens = t.Encode(text); len(tokens) > t.length {
		return append(tokens[:t.length-1:t.length-1], t.end), len(tokens) - t.length
	}
	return append(tokens, slices.Repeat([]int{t.pad}, t.length-len(tokens))...), 0
}

// String describes the tokenizer.
func (t *CLIPTokenizer) String() string {
	return fmt.Sprintf("CLIP tokenizer of %d tokens", len(t.model.Pieces))
}
