package debugger

import (
	"encoding/binary"
	"os"
	"strconv"
	"sync"
)

// A cell's path is the hash of its text between these. JupyterLab works it out too, to match frames to cells. No file is written.
const (
	pathPrefix = "/kiln-cells/"
	pathSuffix = ".go"
	hashSeed   = 0x6b696c6e
)

// sources holds the text of each cell that has run or that the client has sent, by path.
type sources struct{ texts sync.Map }

// Remember returns the path by which breakpoints and frames name a cell or a loaded file, and keeps its text for the client.
func (a *Adapter) Remember(text string) (path string) {
	path = pathPrefix + strconv.FormatUint(uint64(murmur2([]byte(text), hashSeed)), 10) + pathSuffix
	a.sources.texts.Store(path, text)
	return path
}

// text returns the source of a cell, or of a file of an imported package.
func (s *sources) text(path string) (string, error) {
	if text, ok := s.texts.Load(path); ok {
		return text.(string), nil
	}
	text, err := os.ReadFile(path)
	return string(text), err
}

// murmur2 is the 32-bit MurmurHash2, the only hash that JupyterLab knows.
func murmur2(data []byte, seed uint32) uint32 {
	const multiplier = 0x5bd1e995
	hash := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		word := binary.LittleEndian.Uint32(data) * multiplier
		hash = hash*multiplier ^ (word^word>>24)*multiplier
	}
	if len(data) > 0 {
		var last [4]byte
		copy(last[:], data)
		hash = (hash ^ binary.LittleEndian.Uint32(last[:])) * multiplier
	}
	hash = (hash ^ hash>>13) * multiplier
	return hash ^ hash>>15
}
