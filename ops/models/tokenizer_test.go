package models

import (
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops/internal/configfile"
	"kiln/ops/internal/expect"
)

// sampleTexts are those of testdata/tokenizer_cases.py.
func sampleTexts(t *testing.T, count int) (texts []string) {
	var fragments []string
	expect.OK(t, configfile.Decode("testdata/tokenizers/fragments.json", &fragments))
	file, err := os.Open("../dataset/embedded/opticks.txt.gz")
	expect.OK(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	expect.OK(t, err)
	book, err := io.ReadAll(unzipped)
	expect.OK(t, err)
	words, state := strings.Split(string(book), " "), 1
	draw := func(n int) int {
		state = state * 48271 % (1<<31 - 1)
		return state % n
	}
	for range count {
		var text string
		for range draw(16) {
			switch kind := draw(8); {
			case kind < 5:
				text += fragments[draw(len(fragments))]
			case kind < 7:
				text += strings.Join(words[draw(len(words)-6):][:6], " ")
			default:
				text += string(rune(draw(0x800)))
			}
		}
		texts = append(texts, text)
	}
	return texts
}

// agreesWithTokenizers compares the checksums of tokenizer_cases.py, one for each block of texts.
func agreesWithTokenizers(t *testing.T, tokenizer *Tokenizer, want []uint32) {
	t.Helper()
	const block = 100
	if len(want) == 0 {
		t.Fatal("there are no checksums")
	}
	texts := sampleTexts(t, block*len(want))
	for i := range want {
		sum := crc32.NewIEEE()
		for _, text := range texts[i*block:][:block] {
			ids := tokenizer.Encode(text)
			fmt.Fprintln(sum, ids, tokenizer.Decode(ids))
		}
		if sum.Sum32() != want[i] {
			t.Errorf("one of the texts from %d to %d is encoded or decoded otherwise", i*block, (i+1)*block-1)
		}
	}
}

func TestPublishedTokenizers(t *testing.T) {
	var checksums map[string][]uint32
	expect.OK(t, configfile.Decode("testdata/tokenizers/checksums.json", &checksums))
	for name, want := range checksums {
		t.Run(name, func(t *testing.T) {
			tokenizer, err := LoadTokenizer("testdata/tokenizers/" + name)
			expect.OK(t, err)
			expect.Equal(t, "the end of text", tokenizer.EndOfText(), "1")
			tokenizer.parsed.Store(nil) // as in a restored session
			agreesWithTokenizers(t, tokenizer, want)
		})
	}
}

func TestByteLevelTokenizersKeepAnyBytes(t *testing.T) {
	tokenizer, err := LoadTokenizer("testdata/tokenizers/gpt2")
	expect.OK(t, err)
	for _, text := range []string{"a\xff b\xe2\x82 \xf0 the", strings.Repeat("the", 100_000)} {
		if tokenizer.Decode(tokenizer.Encode(text)) != text {
			t.Errorf("%.20q came back changed", text)
		}
	}
	expect.Equal(t, "the pieces", GPT2Tokenizer().Pieces(GPT2Tokenizer().Encode("a cat😀")), `[a  cat \xf0\x9f\x98 \x80]`)
}

func TestAPromptBeginsOnceAndDoesNotEnd(t *testing.T) {
	tokenizer, err := LoadTokenizer("testdata/tokenizers/llama3.json")
	expect.OK(t, err)
	for text, want := range map[string]string{"a": "<s>a", "<s>a": "<s>a", "": "<s>"} {
		expect.Equal(t, "the prompt of "+text, tokenizer.Decode(tokenizer.prompt(text)), want)
	}
}

var badTokenizers = map[string]string{
	`{"model": {"type": "WordPiece"}}`:                                                                                 `the model "WordPiece"`,
	`{"model": {"vocab": [["a", 0]]}}`:                                                                                 "has no merges",
	`{"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}}`:                                                     `"dropout"`,
	`{"model": {"vocab": {"a": 0}, "merges": ["a b"]}}`:                                                                `joins "a" and "b"`,
	`{"model": {"vocab": {"a": 99999999999}, "merges": []}}`:                                                           "the id 99999999999",
	`{"model": {"vocab": {"a": 0}, "merges": []}, "normalizer": {"type": "BertNormalizer"}}`:                           `normalizer "BertNormalizer"`,
	`{"model": {"merges": []}, "pre_tokenizer": {"type": "Whitespace"}}`:                                               `pre-tokenizer "Whitespace"`,
	`{"model": {"merges": []}, "pre_tokenizer": {"type": "Split", "behavior": "Removed"}}`:                             "behavior Removed",
	`{"model": {"merges": []}, "pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}}`: "cannot compile",
	`{"model": `: "is not a tokenizer.json",
}

func TestTokenizersAreRefusedByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	for text, want := range badTokenizers {
		expect.OK(t, os.WriteFile(path, []byte(text), 0o666))
		_, err := LoadTokenizer(path)
		expect.Error(t, err, path, want)
	}
}

func FuzzTokenizerJSON(f *testing.F) {
	for text := range badTokenizers {
		f.Add(text, "a b")
	}
	f.Add(`{"model": {"vocab": {"a": 0, "aa": 1, "▁": 2}, "merges": [["a", "a"]], "byte_fallback": true}, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
		"added_tokens": [{"id": 4, "content": " b", "rstrip": true, "lstrip": true}], "decoder": {"type": "Metaspace"}}`, "aaa b  b")
	f.Add(`{"model": {"vocab": {"a": 0}, "merges": []}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "a"}}], "special_tokens": {"a": {"ids": [0]}}}}`, "a1 \xff")
	f.Fuzz(func(_ *testing.T, definition, text string) {
		if tokenizer, err := parseTokenizer([]byte(definition)); err == nil {
			tokenizer.Decode(tokenizer.prompt(text)) // which panics on a token that is out of range
		}
	})
}

// llm.c starts each sample with the end-of-text id, and aborts on one that is no token.
func TestLLMCGetsAValidEndOfText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokenizer.bin")
	for text, want := range map[string]string{"\ta\nb": "1", "ab": "0"} {
		expect.OK(t, CharTokenizer(text).Write(path))
		data, err := os.ReadFile(path)
		expect.OK(t, err)
		expect.Equal(t, "the id in the header", binary.LittleEndian.Uint32(data[12:]), want)
	}
	expect.Error(t, newTokenizer([]string{string(slices.Repeat([]byte("a"), 256))}, -1).Write(path), "token 0 has 256")
}
