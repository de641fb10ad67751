package canvas

import (
	"encoding/binary"
	"hash/crc32"
	"image"
	"slices"
	"time"
)

// AnimatedPNG encodes frames of one size and palette as a PNG that plays in a loop, showing each frame for its delay.
// A viewer that cannot animate shows the first frame.
func AnimatedPNG(frames []*image.Paletted, delays []time.Duration) []byte {
	const signature = "\x89PNG\r\n\x1a\n"
	be := binary.BigEndian
	out := []byte(signature)
	write := func(kind string, data []byte) {
		body := slices.Concat([]byte(kind), data)
		out = be.AppendUint32(append(be.AppendUint32(out, uint32(len(data))), body...), crc32.ChecksumIEEE(body))
	}
	sequence := uint32(0)
	writeNumbered := func(kind string, data []byte) {
		write(kind, append(be.AppendUint32(nil, sequence), data...))
		sequence++
	}
	for i, frame := range frames {
		var pixels []byte
		for chunks := PNG(frame)[len(signature):]; len(chunks) > 0; {
			size := be.Uint32(chunks)
			kind, data := string(chunks[4:8]), chunks[8:8+size]
			if chunks = chunks[12+size:]; kind == "IDAT" {
				pixels = append(pixels, data...)
			} else if i == 0 && kind != "IEND" { // the header and the palette
				write(kind, data)
			}
		}
		if i == 0 {
			write("acTL", be.AppendUint64(nil, uint64(len(frames))<<32)) // and 0 plays, which means for ever
		}
		control, _ := binary.Append(nil, be, struct { // A struct of numbers always encodes.
			Width, Height, X, Y uint32
			Delay, PerSecond    uint16
			Dispose, Blend      uint8
		}{Width: uint32(frame.Rect.Dx()), Height: uint32(frame.Rect.Dy()), Delay: uint16(delays[i].Milliseconds()), PerSecond: 1000})
		if writeNumbered("fcTL", control); i == 0 {
			write("IDAT", pixels)
		} else {
			writeNumbered("fdAT", pixels)
		}
	}
	write("IEND", nil)
	return out
}
