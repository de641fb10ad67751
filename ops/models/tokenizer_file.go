package models

import (
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	"kiln/internal/atomicfile"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/bpe"
	"kiln/ops/internal/hub"
)

// LoadTokenizer reads a tokenizer.json of byte-pair encoding, or vocab.json with merges.txt, or a
// tokenizer of llm.c. The source is a file, a folder or "hf://org/name[@revision]".
func LoadTokenizer(source string) (*Tokenizer, error) {
	s, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	if s.Chosen == "" || filepath.Ext(s.Chosen) == ".json" {
		return loadPublishedTokenizer(s)
	}
	path, err := s.File(s.Chosen)
	if err != nil {
		return nil, err
	}
	return binfile.With(path, readTokenizer)
}

// usualEnds are tried for the end-of-text token when tokenizer_config.json names none.
var usualEnds = []string{gpt2EndOfText, "<|end_of_text|>", "</s>"}

func loadPublishedTokenizer(source *hub.Source) (*Tokenizer, error) {
	definition, end, err := bpe.Find(source)
	if err != nil {
		return nil, err
	}
	t, err := parseTokenizer(definition)
	if err != nil {
		return nil, fmt.Errorf("%s: the tokenizer %w", source, err)
	}
	for _, piece := range append([]string{end}, usualEnds...) {
		if t.endOfText < 0 && piece != "" {
			t.endOfText = slices.Index(t.pieces, piece)
		}
	}
	return t, nil
}

func parseTokenizer(definition []byte) (*Tokenizer, error) {
	parsed, err := bpe.Parse(definition)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{pieces: parsed.Pieces, endOfText: -1, definition: string(definition)}
	t.parsed.Store(parsed)
	return t, nil
}

// standInEnd, in the header field after the end-of-text id, says that the tokenizer really has
// no such token. llm.c starts each sample with that id, and aborts unless it is a valid one.
const standInEnd = 0x6b696c6e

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
	if version == 2 && h[4] == standInEnd {
		endOfText = -1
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
	return tokenizerOfPieces(pieces, endOfText), nil
}

// tokenizerOfPieces recognizes GPT-2's pieces, whose merges are built in.
func tokenizerOfPieces(pieces []string, endOfText int) *Tokenizer {
	t := newTokenizer(pieces, endOfText)
	t.bpe = len(pieces) == gpt2Vocab && slices.Equal(pieces, GPT2Tokenizer().pieces)
	return t
}

// Write saves the tokenizer for llm.c, atomically. That format has the tokens but no merges,
// as llm.c only decodes. If there is no end-of-text token, llm.c is given the newline, or token 0.
func (t *Tokenizer) Write(path string) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		header := []int{2, t.Len(), t.endOfText}
		if t.endOfText < 0 {
			header = []int{2, t.Len(), max(slices.Index(t.pieces, "\n"), 0), standInEnd}
		}
		if err := binfile.WriteHeader(w, binfile.Tokenizer, header...); err != nil {
			return err
		}
		var data []byte
		for id, piece := range t.pieces {
			if len(piece) == 0 || len(piece) > math.MaxUint8 {
				return fmt.Errorf("%w: llm.c's tokens have 1 to 255 bytes, but token %d has %d", errors.ErrUnsupported, id, len(piece))
			}
			data = append(append(data, byte(len(piece))), piece...)
		}
		_, err := w.Write(data)
		return err
	})
}
