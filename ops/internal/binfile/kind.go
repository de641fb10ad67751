package binfile

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"strings"
)

// A Kind is a kind of file, worded for a message.
type Kind string

// The kinds that kiln reads, or that people give it by mistake.
const (
	Unknown        Kind = ""
	UNetCheckpoint Kind = "a UNet checkpoint of unet.cu"
	ImageSet       Kind = "an image set of unet.cu"
	GPT2Checkpoint Kind = "a GPT-2 checkpoint of llm.c"
	Tokenizer      Kind = "a tokenizer of llm.c"
	Tokens         Kind = "a token file of llm.c"
	Safetensors    Kind = "a safetensors file"
	NPY            Kind = "a .npy array"
	IDX            Kind = "an IDX file"
	Zip            Kind = "a zip archive (such as .npz or PyTorch's .pt)"
	Pickle         Kind = "a Python pickle (such as PyTorch's .pt before version 1.6)"
	Gzip           Kind = "a gzip archive"
	Image          Kind = "an image"
	WebPage        Kind = "a web page"
	Text           Kind = "text"

	lfsPointer Kind = "a Git LFS pointer"
)

var magics = map[Kind]int32{
	UNetCheckpoint: 12345678,
	ImageSet:       20240620,
	GPT2Checkpoint: 20240326,
	Tokenizer:      20240328,
	Tokens:         20240520,
}

const sniffBytes = 512

func sniff(start []byte) Kind {
	if len(start) >= 4 {
		for kind, magic := range magics {
			if int32(binary.LittleEndian.Uint32(start)) == magic {
				return kind
			}
		}
	}
	switch {
	case bytes.HasPrefix(bytes.TrimPrefix(start, []byte("\ufeff")), []byte("version https://git-lfs")):
		return lfsPointer
	case bytes.HasPrefix(start, []byte("\x93NUMPY")):
		return NPY
	case bytes.HasPrefix(start, []byte("PK\x05\x06")): // an archive with no members
		return Zip
	case len(start) > 9 && string(start[4:9]) == "\x00\x00\x00\x00{" && bytes.ContainsAny(start[9:10], "\"} \n\r\t"):
		return Safetensors
	case len(start) >= 8 && start[0] == 0 && start[1] == 0 && start[2] >= 8 && start[2] <= 14 && start[3] >= 1 && start[3] <= 8:
		return IDX
	case len(start) > 2 && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 && bytes.IndexByte([]byte("\x8a\x95c}]("), start[2]) >= 0:
		return Pickle
	}
	mime, _, _ := strings.Cut(http.DetectContentType(start), ";")
	switch mime {
	case "application/zip":
		return Zip
	case "application/x-gzip":
		return Gzip
	case "image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp":
		return Image
	case "text/html":
		return WebPage
	case "text/plain", "text/xml":
		return Text
	}
	return Unknown
}
