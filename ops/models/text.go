package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
)

// Generate yields n tokens that continue prompt. See Generator.
func (g *GPT2) Generate(prompt []int, n int, sampling Sampling) iter.Seq[int] {
	return g.generator(nil).Generate(prompt, n, sampling)
}

// Stream yields the text of up to n tokens that continue prompt, in whole characters. See Generator.
func (g *GPT2) Stream(prompt string, n int, sampling Sampling) iter.Seq[string] {
	return g.generator(g.Tokenizer()).Stream(prompt, n, sampling)
}

// Complete returns all that Stream yields, without the prompt.
func (g *GPT2) Complete(prompt string, n int, sampling Sampling) string {
	return g.generator(g.Tokenizer()).Complete(prompt, n, sampling)
}

func (g *GPT2) generator(t *Tokenizer) Generator {
	return Generator{g.ForwardCached, g.Config.Context, t, g.text.endTokens}
}

// Tokenizer returns the one that was loaded or set, or else that of the model's Alphabet, or else GPT-2's own.
func (g *GPT2) Tokenizer() *Tokenizer {
	switch {
	case g.text.tokenizer != nil || g.text.failure != "":
		return g.text.require("GPT2.Tokenizer")
	case g.Config.Alphabet != "":
		return characterTokenizer([]rune(g.Config.Alphabet))
	case g.Config.Vocab != gpt2Vocab:
		panic(ops.Errorf("GPT2.Tokenizer", "the model has %d tokens, not GPT-2's %d, and no Alphabet in its Config; %s",
			g.Config.Vocab, gpt2Vocab, tokenizerAdvice))
	}
	return GPT2Tokenizer()
}

// HasTokenizer reports whether Tokenizer has one to return.
func (g *GPT2) HasTokenizer() bool {
	return g.text.tokenizer != nil || g.text.failure == "" && (g.Config.Alphabet != "" || g.Config.Vocab == gpt2Vocab)
}

// SetTokenizer gives the model a tokenizer, which its checkpoints then carry.
func (g *GPT2) SetTokenizer(t *Tokenizer) { g.text = textSettings{tokenizer: t} }

// Generate yields n tokens that continue prompt. See Generator.
func (l *Llama) Generate(prompt []int, n int, sampling Sampling) iter.Seq[int] {
	return l.generator(nil).Generate(prompt, n, sampling)
}

// Stream yields the text of up to n tokens that continue prompt, in whole characters. See Generator.
func (l *Llama) Stream(prompt string, n int, sampling Sampling) iter.Seq[string] {
	return l.generator(l.Tokenizer()).Stream(prompt, n, sampling)
}

// Complete returns all that Stream yields, without the prompt.
func (l *Llama) Complete(prompt string, n int, sampling Sampling) string {
	return l.generator(l.Tokenizer()).Complete(prompt, n, sampling)
}

func (l *Llama) generator(t *Tokenizer) Generator {
	return Generator{l.ForwardCached, l.Config.Context, t, l.text.endTokens}
}

// Tokenizer returns the one that was loaded with the model, or set.
func (l *Llama) Tokenizer() *Tokenizer { return l.text.require("Llama.Tokenizer") }

// SetTokenizer gives the model a tokenizer, which its checkpoints then carry.
func (l *Llama) SetTokenizer(t *Tokenizer) { l.text = textSettings{tokenizer: t} }

// textSettings are what a language model needs beside its weights to read and write text.
type textSettings struct {
	tokenizer *Tokenizer
	endTokens []int
	// failure says why the tokenizer that came with the model could not be read.
	// The model still works on tokens, so it is reported only when text is asked for.
	failure string
}

const tokenizerAdvice = "give it one from models.LoadTokenizer with SetTokenizer, or use Generate, which takes tokens"

func (s textSettings) require(op string) *Tokenizer {
	if s.tokenizer == nil {
		panic(ops.Errorf(op, "the model has no tokenizer (%s); %s", cmp.Or(s.failure, "none came with it"), tokenizerAdvice))
	}
	return s.tokenizer
}

// read takes the settings from the files beside a published model.
func (s *textSettings) read(source *hub.Source) error {
	for _, name := range []string{"config.json", "generation_config.json"} {
		c, err := configfile.Read(source, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		configfile.TakeList(c, "eos_token_id", 1, &s.endTokens)
	}
	var err error
	if s.tokenizer, err = loadPublishedTokenizer(source.Folder()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.failure = err.Error()
	}
	return nil
}

const textKey = checkpoint.Prefix + "text"

// savedText is textSettings in a checkpoint's metadata.
type savedText struct {
	// Tokenizer is a tokenizer.json. Any other tokenizer has Pieces.
	Tokenizer json.RawMessage `json:",omitempty"`
	Pieces    [][]byte        `json:",omitempty"`
	EndOfText int
	EndTokens []int
	Failure   string `json:",omitempty"`
}

func init() {
	checkpoint.Register(func(g *GPT2) map[string]string { return g.text.metadata() })
	checkpoint.Register(func(l *Llama) map[string]string {
		c := l.Config
		c.Tied = l.Head.Weight == l.Embed.Weight // which a new head changes
		return withConfig(l.text.metadata(), c)
	})
}

func (s textSettings) metadata() map[string]string {
	saved := savedText{EndTokens: s.endTokens, Failure: s.failure}
	switch t := s.tokenizer; {
	case t == nil && s.failure == "" && s.endTokens == nil:
		return map[string]string{}
	case t == nil:
	case t.definition != "":
		saved.Tokenizer, saved.EndOfText = json.RawMessage(t.definition), t.endOfText
	default:
		for _, piece := range t.pieces {
			saved.Pieces, saved.EndOfText = append(saved.Pieces, []byte(piece)), t.endOfText
		}
	}
	text, _ := json.Marshal(saved) // the definition has been parsed, so it is JSON
	return map[string]string{textKey: string(text)}
}

// restore takes the settings from a checkpoint's metadata.
func (s *textSettings) restore(metadata map[string]string) error {
	var saved savedText
	err := json.Unmarshal([]byte(cmp.Or(metadata[textKey], "{}")), &saved)
	s.endTokens, s.failure = saved.EndTokens, saved.Failure
	if err == nil && saved.Tokenizer != nil {
		s.tokenizer, err = parseTokenizer(saved.Tokenizer)
	} else if len(saved.Pieces) > 0 {
		pieces := make([]string, len(saved.Pieces))
		for i, piece := range saved.Pieces {
			pieces[i] = string(piece)
		}
		s.tokenizer = tokenizerOfPieces(pieces, -1)
	}
	if err != nil {
		return fmt.Errorf("has a damaged tokenizer: %w", err)
	}
	if s.tokenizer != nil {
		s.tokenizer.endOfText = saved.EndOfText
	}
	return nil
}
