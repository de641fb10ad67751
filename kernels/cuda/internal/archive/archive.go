// Package archive is the compiled form of a .cu source: a zip file with a member
// for each target, whose comment is the hash of what was compiled.
package archive

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
)

// The members of an archive.
const (
	Ampere = "sm_80.cubin"
	Hopper = "sm_90a.cubin"
	PTX    = "compute_80.ptx"
)

// Members lists what every archive holds.
var Members = []string{PTX, Ampere, Hopper}

// MemberFor returns the member that runs on a GPU of capability 10·major + minor.
func MemberFor(capability int) string {
	switch {
	case capability/10 == 8 && capability != 87: // Jetson Orin does not promise to run the code of other cards.
		return Ampere
	case capability == 90:
		return Hopper
	}
	return PTX
}

// Open reads an archive.
func Open(files fs.FS, path string) (*zip.Reader, error) {
	data, err := fs.ReadFile(files, path)
	if err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(data), int64(len(data)))
}

var include = regexp.MustCompile(`(?m)^#include "(.+)"`)

// Hash digests a source with the headers that it includes from beside it.
func Hash(sources fs.FS, name string) (string, error) {
	digest := sha256.New()
	queue := []string{name}
	for i := 0; i < len(queue); i++ {
		text, err := fs.ReadFile(sources, queue[i])
		if err != nil {
			return "", err
		}
		digest.Write(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
		for _, match := range include.FindAllSubmatch(text, -1) {
			if header := string(match[1]); !slices.Contains(queue, header) {
				queue = append(queue, header)
			}
		}
	}
	return fmt.Sprintf("%x", digest.Sum(nil)), nil
}

var (
	ptxVersion = regexp.MustCompile(`(?m)^\.version \S+`)
	// newerHint is a pragma of CUDA 12.3, which only helps the assembler to narrow a load.
	newerHint = regexp.MustCompile(`\.pragma "used_bytes_mask[^"]*";`)
)

// Backdated returns PTX that claims to be of CUDA 12.0. A compiler stamps its own version,
// which an older driver refuses even if the text uses no new instruction.
func Backdated(ptx []byte) []byte {
	return ptxVersion.ReplaceAll(newerHint.ReplaceAll(ptx, nil), []byte(".version 8.0"))
}
