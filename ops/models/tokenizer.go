package models

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/tiktoken-go/tokenizer/codec"

	"kiln/internal/atomicfile"
	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/binfile"
)

const (
	gpt2Vocab     = 50257
	gpt2EndOfText = "<|endoftext|>"
)

// A Tokenizer turns text into tokens and back.
type Tokenizer struct {
	pieces    []string // the bytes of each token
	ids       map[string]int
	longest   int
	endOfText int
	bpe       bool // the pieces are GPT-2's, and merge as it merges them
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

// Encode returns the tokens of text. A tokenizer other than GPT-2's takes the
// longest token that fits at each place, and panics on a character that it lacks.
func (t *Tokenizer) Encode(text string) []int {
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

func (t *Tokenizer) longestPrefix(text string) int {
	for n := min(t.longest, len(text)); n > 0; n-- {
		if _, ok := t.ids[text[:n]]; ok {
			return n
		}
	}
	return 0
}

// bpeRun returns the start of text up to what the codec would alter or miss: a
// byte that is not UTF-8, or the end-of-text token. So that a long text can be
// interrupted, a run also ends at a space between two letters, which no token spans.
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
	// The codec drops DEL. It splits a text alike with SOH in its place, and neither merges with anything.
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

// Decode returns the text of tokens. One of GPT-2's may be part of a character.
func (t *Tokenizer) Decode(tokens []int) string {
	var text strings.Builder
	for _, id := range tokens {
		if id < 0 || id >= len(t.pieces) {
			panic(ops.Errorf("Tokenizer.Decode", "needs tokens from 0 to %d, got %d", len(t.pieces)-1, id))
		}
		text.WriteString(t.pieces[id])
	}
	return text.String()
}

// String describes the tokenizer.
func (t *Tokenizer) String() string { return fmt.Sprintf("tokenizer of %d tokens", t.Len()) }

// LoadTokenizer reads a tokenizer of llm.c.
func LoadTokenizer(path string) (*Tokenizer, error) { return binfile.With(path, readTokenizer) }

func readTokenizer(f *binfile.File) (*Tokenizer, error) {
	h, err := f.Header(binfile.Tokenizer)
	if err != nil {
		return nil, err
	}
	version, count, endOfText := h[1], h[2], h[3]
	if version == 1 {
		if endOfText = -1; count == gpt2Vocab {
			endOfText = gpt2Vocab - 1
		}
	} else if version != 2 {
		return nil, f.Errorf("is a tokenizer of version %d; kiln reads versions 1 and 2", version)
	}
	if !sizesValid(count) || endOfText < -1 || endOfText >= count {
		return nil, f.Errorf("has a damaged header: %d tokens, of which end-of-text is %d", count, endOfText)
	}
	data, err := f.Next(min(f.Remaining(), 256*int64(count)), "the tokens")
	if err != nil {
		return nil, err
	}
	var pieces []string
	for id := range count {
		if len(data) == 0 || len(data) <= int(data[0]) {
			return nil, f.Errorf("is truncated: it ends at token %d of %d", id, count)
		}
		end := 1 + int(data[0])
		pieces, data = append(pieces, string(data[1:end])), data[end:]
	}
	if extra := int64(len(data)) + f.Remaining(); extra > 0 {
		return nil, f.Errorf("does not match its header: %d bytes follow its %d tokens", extra, count)
	}
	t := newTokenizer(pieces, endOfText)
	t.bpe = count == gpt2Vocab && slices.Equal(pieces, GPT2Tokenizer().pieces)
	return t, nil
}

// Write saves the tokenizer for llm.c, atomically.
func (t *Tokenizer) Write(path string) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		if err := binfile.WriteHeader(w, binfile.Tokenizer, 2, t.Len(), t.endOfText); err != nil {
			return err
		}
		var data []byte
		for _, piece := range t.pieces {
			data = append(append(data, byte(len(piece))), piece...)
		}
		_, err := w.Write(data)
		return err
	})
}
