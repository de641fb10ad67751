package binfile

import (
	"bytes"
	"encoding/binary"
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
	Llama3Tokens   Kind = "a Llama 3 token file of llm.c"
	Safetensors    Kind = "a safetensors file"
	NPY            Kind = "a .npy array"
	IDX            Kind = "an IDX file"
	Zip            Kind = "a zip archive (such as .npz or PyTorch's .pt)"
	Pickle         Kind = "a Python pickle (such as PyTorch's .pt before version 1.6)"
	Parquet        Kind = "a Parquet file"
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
	Llama3Tokens:   20240801,
}

var prefixes = map[string]Kind{
	"\x93NUMPY": NPY, "PAR1\x15": Parquet, "PK\x03\x04": Zip, "PK\x05\x06": Zip, "\x1f\x8b\x08": Gzip,
	"\x89PNG\r\n\x1a\n": Image, "\xff\xd8\xff": Image, "GIF87a": Image, "GIF89a": Image,
	"\xff\xfe": Text, "\xfe\xff": Text, // UTF-16's byte-order marks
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
	case len(start) > 9 && string(start[4:9]) == "\x00\x00\x00\x00{" && bytes.ContainsAny(start[9:10], "\"} \n\r\t"):
		return Safetensors
	case len(start) >= 8 && start[0] == 0 && start[1] == 0 && start[2] >= 8 && start[2] <= 14 && start[3] >= 1 && start[3] <= 8:
		return IDX
	case len(start) > 2 && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 && bytes.IndexByte([]byte("\x8a\x95c}]("), start[2]) >= 0:
		return Pickle
	}
	for prefix, kind := range prefixes {
		if bytes.HasPrefix(start, []byte(prefix)) {
			return kind
		}
	}
	switch text := strings.ToLower(strings.TrimLeft(string(start), "\ufeff \t\r\n")); {
	case strings.HasPrefix(text, "<!doctype html") || strings.HasPrefix(text, "<html"):
		return WebPage
	case !strings.ContainsFunc(text, isBinary):
		return Text
	case bytes.HasPrefix(start, []byte("BM")) || len(start) >= 12 && string(start[:4]) == "RIFF" && string(start[8:12]) == "WEBP":
		return Image
	}
	return Unknown
}

// isBinary reports whether r is a control code that texts do not hold.
func isBinary(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\n\f\r\x1b", r) }
