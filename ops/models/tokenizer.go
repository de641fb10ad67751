package models

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/tiktoken-go/tokenizer/codec"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/bpe"
)

const (
	gpt2Vocab     = 50257
	gpt2EndOfText = "<|endoftext|>"
)

// A Tokenizer turns text into tokens and back.
type Tokenizer struct {
	pieces    []string // the bytes of each token
	ids       map[string]int
	longest   int // the most bytes in a piece
	endOfText int
	bpe       bool // the pieces are GPT-2's, and merge as it merges them
	// definition is the text of the tokenizer.json that the tokenizer came from, if it did. It then has no ids.
	definition string
	parsed     atomic.Pointer[bpe.Tokenizer] `save:"-"`
}

// published returns the parsed definition, which a saved session does not keep.
func (t *Tokenizer) published() *bpe.Tokenizer {
	if t.parsed.Load() == nil {
		parsed, err := bpe.Parse([]byte(t.definition))
		if err != nil {
			panic(ops.Errorf("models.Tokenizer", "%v", err))
		}
		t.parsed.Store(parsed)
	}
	return t.parsed.Load()
}

func newTokenizer(pieces []string, endOfText int) *Tokenizer {
	t := &Tokenizer{pieces: pieces, ids: make(map[string]int, len(pieces)), endOfText: endOfText}
	for id, piece := range slices.Backward(pieces) {
		t.ids[piece], t.longest = id, max(t.longest, len(piece))
	}
	return t
}

var gpt2Codec = sync.OnceValue(codec.NewR50kBase)

var gpt2Tokenizer = sync.OnceValue(func() *Tokenizer {
	pieces := make([]string, gpt2Vocab)
	for id := range gpt2Vocab - 1 {
		pieces[id], _ = gpt2Codec().Decode([]uint{uint(id)}) // fails only outside the vocabulary
	}
	pieces[gpt2Vocab-1] = gpt2EndOfText
	t := newTokenizer(pieces, gpt2Vocab-1)
	t.bpe = true
	return t
})

// GPT2Tokenizer returns GPT-2's byte-pair encoding, which is built in. The text
// "<|endoftext|>" is its end-of-text token.
func GPT2Tokenizer() *Tokenizer { return gpt2Tokenizer() }

// CharTokenizer returns a tokenizer with a token for each character that occurs
// in text, in the order of Unicode.
func CharTokenizer(text string) *Tokenizer {
	seen := map[rune]bool{}
	for _, r := range text {
		seen[r] = true
	}
	if len(seen) == 0 || !utf8.ValidString(text) {
		panic(ops.Errorf("models.CharTokenizer", "needs a text that is not empty and is valid UTF-8"))
	}
	return characterTokenizer(slices.Sorted(maps.Keys(seen)))
}

func characterTokenizer(alphabet []rune) *Tokenizer {
	return newTokenizer(strings.Split(string(alphabet), ""), -1)
}

// Len returns the number of tokens.
func (t *Tokenizer) Len() int { return len(t.pieces) }

// EndOfText returns the token that separates documents, or -1 if there is none.
func (t *Tokenizer) EndOfText() int { return t.endOfText }

// Alphabet returns the characters of a character tokenizer, for a GPT2Config,
// and "" for any other.
func (t *Tokenizer) Alphabet() string {
	if slices.ContainsFunc(t.pieces, func(p string) bool { return !utf8.ValidString(p) || utf8.RuneCountInString(p) != 1 }) {
		return ""
	}
	return strings.Join(t.pieces, "")
}

// Encode returns the tokens of text, after any that a tokenizer.json puts before every text.
// A tokenizer of characters or of llm.c, unless it is GPT-2's, takes the longest token that
// fits at each place, and panics on a character that it lacks.
func (t *Tokenizer) Encode(text string) []int {
	if t.definition != "" {
		return t.published().Encode(text)
	}
	var ids []int
	for at := 0; at < len(text); {
		if t.bpe {
			if run := bpeRun(text[at:]); run != "" {
				ids, at = appendBPE(ids, run), at+len(run)
				continue
			}
		}
		n := t.longestPrefix(text[at:])
		if n == 0 {
			r, _ := utf8.DecodeRuneInString(text[at:])
			panic(ops.Errorf("Tokenizer.Encode", "has no token for %q, at byte %d of the text", r, at))
		}
		ids, at = append(ids, t.ids[text[at:at+n]]), at+n
	}
	return ids
}

// prompt is Encode for a text that is to be continued: it has at least one token, none that
// ends a text is added, and neither is one that begins it if the text spells that out.
func (t *Tokenizer) prompt(text string) []int {
	ids := t.Encode(text)
	if t.definition != "" {
		before := t.published().Before
		if ids = ids[:len(ids)-len(t.published().After)]; len(ids) >= 2*len(before) && slices.Equal(ids[len(before):2*len(before)], before) {
			ids = ids[len(before):]
		}
	}
	if len(ids) == 0 {
		return []int{max(t.endOfText, 0)}
	}
	return ids
}

func (t *Tokenizer) longestPrefix(text string) int {
	for n := min(t.longest, len(text)); n > 0; n-- {
		if _, ok := t.ids[text[:n]]; ok {
			return n
		}
	}
	return 0
}

// bpeRun returns as much of the start of text as the built-in codec can take at once. It stops before
// a byte that is not UTF-8, which the codec would replace, and before "<|endoftext|>", which it would split.
// So that a long text can be interrupted, it also stops at a space between two letters, which no token spans.
func bpeRun(text string) string {
	const enough = 1 << 16
	isLetter := func(i int) bool { return i < len(text) && 'a' <= text[i] && text[i] <= 'z' }
	for i, r := range text {
		invalid := r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD")
		if invalid || strings.HasPrefix(text[i:], gpt2EndOfText) || i > enough && r == ' ' && isLetter(i-1) && isLetter(i+1) {
			return text[:i]
		}
	}
	return text
}

func appendBPE(ids []int, text string) []int {
	interrupt.Poll()
	// The codec loses the control character DEL. So it is given SOH instead, which splits a text in the
	// same way and likewise merges with nothing, and DEL's token is put back afterwards.
	const del, soh, delToken = "\x7f", "\x01", 221
	tokens, pieces, err := gpt2Codec().Encode(strings.ReplaceAll(text, del, soh))
	if err != nil {
		panic(ops.Errorf("Tokenizer.Encode", "%v", err))
	}
	for i, id := range tokens {
		if strings.HasPrefix(text, del) {
			id = delToken
		}
		ids, text = append(ids, int(id)), text[len(pieces[i]):]
	}
	return ids
}

// Decode returns the text of tokens. A single token may be only part of a character.
func (t *Tokenizer) Decode(tokens []int) string {
	var text strings.Builder
	for _, id := range tokens {
		text.WriteString(t.piece("Tokenizer.Decode", id))
	}
	if t.definition != "" && t.published().AddsSpace {
		return strings.TrimPrefix(text.String(), " ")
	}
	return text.String()
}

// Pieces returns the text of each of tokens, such as for the labels of a plot.
// A token that is only part of a character is written in escapes.
func (t *Tokenizer) Pieces(tokens []int) []string {
	pieces := make([]string, len(tokens))
	for i, id := range tokens {
		if pieces[i] = t.piece("Tokenizer.Pieces", id); !utf8.ValidString(pieces[i]) {
			pieces[i] = strings.Trim(strconv.Quote(pieces[i]), `"`)
		}
	}
	return pieces
}

func (t *Tokenizer) piece(op string, id int) string {
	if id < 0 || id >= len(t.pieces) {
		panic(ops.Errorf(op, "needs tokens from 0 to %d, got %d", len(t.pieces)-1, id))
	}
	return t.pieces[id]
}

// String describes the tokenizer.
func (t *Tokenizer) String() string { return fmt.Sprintf("tokenizer of %d tokens", t.Len()) }
