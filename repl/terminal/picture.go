package terminal

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/ansi/iterm2"
	"github.com/charmbracelet/x/ansi/kitty"
	"github.com/charmbracelet/x/ansi/sixel"
	"github.com/disintegration/imaging"

	"kiln/repl/wire"
)

// pictureKind is how a terminal shows pictures. The values are those of KILN_PICTURES.
type pictureKind string

const (
	kittyPictures  pictureKind = "kitty"
	itermPictures  pictureKind = "iterm"
	sixelPictures  pictureKind = "sixel"
	blockPictures  pictureKind = "blocks"
	coarsePictures pictureKind = "blocks256"
	noPictures     pictureKind = "none"
)

const maxPicturePixels = 64 << 20

func detectPictures(env func(string) string) pictureKind {
	name, program := env("TERM"), env("TERM_PROGRAM")
	switch {
	case env("KILN_PICTURES") != "":
		return pictureKind(env("KILN_PICTURES"))
	case env("TMUX") != "" || strings.HasPrefix(name, "screen") || strings.HasPrefix(name, "tmux"):
		// A multiplexer inherits the variables of a terminal whose pictures it does not pass on.
	case name == "xterm-kitty" || name == "xterm-ghostty" || env("KITTY_WINDOW_ID") != "":
		return kittyPictures
	case program == "iTerm.app" || program == "WezTerm" || env("LC_TERMINAL") == "iTerm2":
		return itermPictures
	case strings.HasPrefix(name, "foot") || strings.HasPrefix(name, "mlterm") || name == "contour":
		return sixelPictures
	}
	if env("NO_COLOR") != "" {
		return noPictures
	}
	if depth := env("COLORTERM"); depth == "truecolor" || depth == "24bit" {
		return blockPictures
	}
	return coarsePictures
}

// inline reports whether the terminal shows real pixels.
func (kind pictureKind) inline() bool {
	return kind == kittyPictures || kind == itermPictures || kind == sixelPictures
}

// hints is what a display's metadata says about its picture.
type hints struct {
	PNG  struct{ Width float64 } `json:"image/png"` // as it should appear, which may be less than it has
	Kiln struct{ TextArt bool }  // the text is a drawing, and a sharper one than blocks would give
}

// render draws a display's picture, or reports false if its text should be shown instead.
func (kind pictureKind) render(display wire.Display, window size) (block, bool) {
	var hint hints
	_ = json.Unmarshal(display.Metadata, &hint) // They are optional.
	if kind == noPictures || hint.Kiln.TextArt && !kind.inline() {
		return block{}, false
	}
	picture, ok := decodePNG(display.Data[wire.PNG])
	if !ok {
		return block{}, false
	}
	if !kind.inline() { // Each cell shows two pixels, so use all the room there is for detail.
		window.cellWidth, window.cellHeight, hint.PNG.Width = 1, 2, 0
	}
	columns, rows := fit(picture.Bounds().Size(), hint.PNG.Width, window)
	b := block{id: display.ID, rows: rows}
	var err error
	switch kind {
	case kittyPictures:
		b.text, b.erase, err = kittyPicture(picture, columns, rows)
	case itermPictures:
		b.text = itermPicture(display.Data[wire.PNG], columns, rows)
	case sixelPictures:
		b.text, err = sixelPicture(imaging.Resize(picture, columns*window.cellWidth, rows*window.cellHeight, imaging.Box))
	default:
		b.text = halfBlocks(imaging.Resize(picture, columns, 2*rows, imaging.Box), kind == coarsePictures)
		return b, true
	}
	// Terminals differ on where a picture leaves the cursor: make room, draw there, and move past it.
	b.text = strings.Repeat("\n", rows) + ansi.CursorUp(rows) + ansi.SaveCursor + b.text + ansi.RestoreCursor + strings.Repeat("\n", rows)
	return b, err == nil
}

func decodePNG(data []byte) (image.Image, bool) {
	config, err := png.DecodeConfig(bytes.NewReader(data))
	if err != nil || config.Width*config.Height > maxPicturePixels {
		return nil, false
	}
	picture, err := png.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, false
	}
	return imaging.OverlayCenter(imaging.New(config.Width, config.Height, color.White), picture, 1), true
}

// fit returns the cells that a picture takes at the given width in pixels, or at its own, or less if that is too much.
func fit(pixels image.Point, width float64, window size) (columns, rows int) {
	if width <= 0 {
		width = float64(pixels.X)
	}
	wide, high := width/float64(window.cellWidth), width*float64(pixels.Y)/float64(pixels.X*window.cellHeight)
	scale := min(1, float64(window.columns-1)/wide, float64(window.rows-3)/high)
	return max(1, int(math.Round(wide*scale))), max(1, int(math.Round(high*scale)))
}

func kittyPicture(picture image.Image, columns, rows int) (codes, erase string, err error) {
	var text strings.Builder
	id := 1 + rand.IntN(1<<24) // Ids are shared with whatever else has drawn in this terminal.
	err = kitty.EncodeGraphics(&text, picture, &kitty.Options{
		Action: kitty.TransmitAndPut, Transmission: kitty.Direct, Format: kitty.PNG, Chunk: true,
		ID: id, Quite: 2, Columns: columns, Rows: rows, DoNotMoveCursor: true,
	})
	return text.String(), ansi.KittyGraphics(nil, "a=d", "d=I", "q=2", fmt.Sprint("i=", id)), err
}

func itermPicture(data []byte, columns, rows int) string {
	return ansi.ITerm2(iterm2.File{
		Inline: true, Width: iterm2.Cells(columns), Height: iterm2.Cells(rows),
		Size: int64(len(data)), Content: base64.StdEncoding.AppendEncode(nil, data),
	})
}

func sixelPicture(picture image.Image) (string, error) {
	var payload bytes.Buffer
	err := new(sixel.Encoder).Encode(&payload, picture)
	return ansi.SixelGraphics(0, 1, 0, payload.Bytes()), err
}

// halfBlocks draws two rows of pixels on each line: the upper in the ink of a half block, the lower behind it.
func halfBlocks(picture image.Image, coarse bool) string {
	shade := func(x, y int) color.Color {
		if coarse {
			return ansi.Convert256(picture.At(x, y))
		}
		return picture.At(x, y)
	}
	var text strings.Builder
	for y := 0; y < picture.Bounds().Dy(); y += 2 {
		for x := range picture.Bounds().Dx() {
			text.WriteString(ansi.Style{}.ForegroundColor(shade(x, y)).BackgroundColor(shade(x, y+1)).String() + "▀")
		}
		text.WriteString(ansi.ResetStyle + "\n")
	}
	return text.String()
}
