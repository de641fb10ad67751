// Package render turns Go values into what fronts show.
//
// It works in two stages. [FormOf] looks at a value: it may call the user's methods and run tensor
// ops, so it needs the turn (see package turn). The [Form] that it returns holds only copies, and can be
// drawn later, on any goroutine. This package knows tensors, images and plain Go values, and has the parts
// that displays are made of. Package views adds models, trainers and the like.
package render

import (
	"encoding/base64"
	"encoding/json"
	"image"
	"reflect"

	"kiln/ops"
	"kiln/repl/wire"
)

// MaxBytes bounds a display of a tensor, a model or a plot, as it is sent to a client.
const MaxBytes = 280_000

// MIME types beyond those that package wire names.
const (
	HTMLType     = "text/html"
	MarkdownType = "text/markdown"
	SVGType      = "image/svg+xml"
)

// A Target is where a form is drawn.
type Target struct {
	Medium wire.Medium
	Draft  bool // it will soon be replaced, so it needs no fallback for other viewers
}

// Rich reports whether the target shows HTML and SVG.
func (t Target) Rich() bool { return t.Medium >= wire.Document }

// An Output is a drawn form.
type Output struct {
	Data     wire.Bundle
	Metadata json.RawMessage
	Draft    bool // a fallback was left out because the target is a draft
}

// Size is about how many bytes the output takes in a message, where pictures are base64 and text is JSON.
func (o Output) Size() int {
	size := 0
	for mime, data := range o.Data {
		if mime == wire.PNG {
			size += base64.StdEncoding.EncodedLen(len(data))
		} else {
			size += encodedSize(string(data))
		}
	}
	return size
}

// encodedSize is the length of text in JSON, where each angle bracket takes six bytes.
func encodedSize(text string) int {
	encoded, _ := json.Marshal(text) // a string always encodes
	return len(encoded)
}

// A Form is a value that is ready to be drawn. It never changes.
type Form interface{ Draw(Target) Output }

// A displayer names another value to be shown in its place.
type displayer interface{ Display() any }

// Resolve follows Display methods to the value that is really shown.
func Resolve(value any) any {
	for range maxDepth {
		d, ok := value.(displayer)
		if !ok || IsNil(value) {
			break
		}
		value = d.Display()
	}
	return value
}

// FormOf captures a value as it is now.
func FormOf(value any) Form {
	value = Resolve(value)
	if IsNil(value) {
		return Text(describe(value, maxText))
	}
	switch v := value.(type) {
	case Form:
		return v
	case image.Image:
		return photoOf(v)
	case *ops.Tensor:
		return tensorCard(v)
	}
	if form := collectionForm(value); form != nil {
		return form
	}
	return Text(describe(value, maxText))
}

// Plain reports whether a resolved value is a form, or data with no methods. A caller that draws later must
// capture such data at once, since its owner may go on changing it, and reading a map during a write ends the process.
func Plain(value any) bool {
	_, isForm := value.(Form)
	return isForm || value == nil || reflect.TypeOf(value).NumMethod() == 0
}

// IsNil reports whether a value is nil or a nil pointer, whose methods may panic.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// Text is a form that is only text.
type Text string

// Draw implements [Form].
func (t Text) Draw(Target) Output { return Output{Data: wire.Plain(string(t))} }

// Markup is a document of some MIME type, with the text that stands for it where it cannot be shown.
type Markup struct{ Type, Source, Text string }

// Draw implements [Form].
func (m Markup) Draw(target Target) Output {
	data := wire.Plain(m.Text)
	if target.Rich() {
		data[m.Type] = []byte(m.Source)
	}
	return Output{Data: data}
}
