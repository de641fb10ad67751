// Package bpe is byte-pair encoding as Hugging Face's tokenizers library does it. A [Model]
// merges the symbols of one word, and a [Tokenizer] is all that a tokenizer.json describes.
package bpe

import (
	"cmp"
	"container/heap"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"kiln/internal/interrupt"
)

// A Model is a vocabulary and its merges.
type Model struct {
	// Pieces are the bytes that each token stands for.
	Pieces []string
	// Suffix ends the last token of each word, as "</w>" does for CLIP.
	Suffix string
	// Unknown stands for what cannot be spelled, which is dropped if it is -1.
	Unknown int

	ids    map[string]int // by the spelling in the files
	merges map[[2]int]merge
	// byteLevel says that a word begins as one symbol for each byte, and not for each character.
	byteLevel bool
	// byteFallback spells a character that is no token with the tokens <0x00> to <0xFF>.
	byteFallback bool
	// wholeWords says that a word that is a token is taken with no merging.
	wholeWords bool
	// fuseUnknown makes one Unknown of a run.
	fuseUnknown bool
}

type merge struct{ rank, id int }

// maxTokens bounds the ids in a file.
const maxTokens = 1 << 22

func (m *Model) fill(vocab map[string]int, merges []pair) error {
	m.ids, m.merges = vocab, make(map[[2]int]merge, len(merges))
	for token, id := range vocab {
		if err := m.setPiece(id, m.piece(token)); err != nil {
			return err
		}
	}
	for rank, p := range merges {
		left, hasLeft := vocab[p[0]]
		right, hasRight := vocab[p[1]]
		id, hasBoth := vocab[p[0]+p[1]]
		if !hasLeft || !hasRight || !hasBoth {
			return fmt.Errorf("merge %d joins %.40q and %.40q, but the vocabulary lacks one of them or the result", rank+1, p[0], p[1])
		}
		m.merges[[2]int{left, right}] = merge{rank, id}
	}
	return nil
}

func (m *Model) setPiece(id int, piece string) error {
	if id < 0 || id >= maxTokens {
		return fmt.Errorf("has a token with the id %d; ids go from 0 to %d", id, maxTokens-1)
	}
	if id >= len(m.Pieces) {
		m.Pieces = append(m.Pieces, make([]string, id+1-len(m.Pieces))...)
	}
	m.Pieces[id] = piece
	return nil
}

// byteSymbols are the printable characters by which GPT-2's files spell bytes: a byte that
// is itself printable in Latin-1 stays, and the others count up from U+0100.
var byteSymbols = sync.OnceValues(func() (symbols []string, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	next := rune(256)
	for b := range rune(256) {
		r := b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			r, next = next, next+1
		}
		symbols, bytes[r] = append(symbols, string(r)), byte(b)
	}
	return symbols, bytes
})

// spaceMark is how SentencePiece's vocabularies spell a space.
const spaceMark = "▁"

// piece returns the bytes of a token, given its spelling in the files.
func (m *Model) piece(token string) string {
	if !m.byteLevel {
		if m.byteFallback && len(token) == len("<0xFF>") && token[0] == '<' && token[5] == '>' {
			if b, err := strconv.ParseUint(token[1:5], 0, 8); err == nil {
				return string([]byte{byte(b)})
			}
		}
		return strings.ReplaceAll(token, spaceMark, " ")
	}
	_, bytes := byteSymbols()
	var piece []byte
	for _, r := range token {
		b, ok := bytes[r]
		if !ok {
			return token
		}
		piece = append(piece, b)
	}
	return string(piece)
}

// ID returns the token that the files spell so.
func (m *Model) ID(spelling string) (id int, ok bool) {
	id, ok = m.ids[spelling]
	return id, ok
}

// AppendWord appends the tokens of one word to ids.
func (m *Model) AppendWord(ids []int, word string) []int {
	symbols := m.symbols(word)
	if m.wholeWords {
		if id, ok := m.ids[strings.Join(symbols, "")]; ok {
			return append(ids, id)
		}
	}
	var tokens []int
	for _, symbol := range symbols {
		tokens = m.appendSymbol(tokens, symbol)
	}
	return append(ids, m.merged(tokens)...)
}

// symbols cuts a word into its bytes or characters, spelled as in the files.
func (m *Model) symbols(word string) (symbols []string) {
	spellings, _ := byteSymbols()
	for word != "" {
		size, symbol := 1, spellings[word[0]]
		if !m.byteLevel {
			_, size = utf8.DecodeRuneInString(word)
			symbol = word[:size]
		}
		if word = word[size:]; word == "" {
			symbol += m.Suffix
		}
		symbols = append(symbols, symbol)
	}
	return symbols
}

func (m *Model) appendSymbol(tokens []int, symbol string) []int {
	if id, ok := m.ids[symbol]; ok {
		return append(tokens, id)
	}
	var bytes []int
	for i := 0; m.byteFallback && i < len(symbol); i++ {
		if id, ok := m.ids[fmt.Sprintf("<0x%02X>", symbol[i])]; ok {
			bytes = append(bytes, id)
		}
	}
	switch {
	case len(bytes) == len(symbol):
		return append(tokens, bytes...)
	case m.Unknown < 0 || m.fuseUnknown && len(tokens) > 0 && tokens[len(tokens)-1] == m.Unknown:
		return tokens
	}
	return append(tokens, m.Unknown)
}

// merged applies the merges to tokens, the lowest rank first and among equals from the left.
// The tokens are a linked list, and a heap holds the pairs, so a long word takes n log n.
func (m *Model) merged(tokens []int) []int {
	const gone = -1
	next, previous := make([]int, len(tokens)), make([]int, len(tokens))
	var queue candidates
	mergeAt := func(left int) (merge, bool) {
		if left < 0 || next[left] == len(tokens) {
			return merge{}, false
		}
		found, ok := m.merges[[2]int{tokens[left], tokens[next[left]]}]
		return found, ok
	}
	consider := func(left int) {
		if found, ok := mergeAt(left); ok {
			heap.Push(&queue, candidate{found.rank, left})
		}
	}
	for i := range tokens {
		next[i], previous[i] = i+1, i-1
		consider(i)
	}
	for len(queue) > 0 {
		c := heap.Pop(&queue).(candidate)
		found, ok := mergeAt(c.left)
		if !ok || found.rank != c.rank {
			continue // one of the two has since been merged with another
		}
		interrupt.Poll()
		right := next[c.left]
		tokens[c.left], tokens[right], next[c.left] = found.id, gone, next[right]
		if next[right] < len(tokens) {
			previous[next[right]] = c.left
		}
		consider(previous[c.left])
		consider(c.left)
	}
	return slices.DeleteFunc(tokens, func(id int) bool { return id == gone })
}

// A candidate is a merge that was possible at a place in a word.
type candidate struct{ rank, left int }

type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }

func (c candidates) Less(i, j int) bool {
	return cmp.Or(c[i].rank-c[j].rank, c[i].left-c[j].left) < 0
}

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
