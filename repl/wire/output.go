package wire

import "encoding/json"

// Output is something that a session shows: a [Stream], [Result], [Display], [Clear], [Comm] or [DebugEvent].
// It must not be changed once it is sent.
type Output interface{ output() }

// An Origin identifies the cell that output belongs under. A front chooses one for each [Cell], and
// gives the same again when that cell of its notebook is run again. Zero stands for the latest cell.
type Origin int

// A Stream is text written to standard output or standard error.
// It may be cut anywhere, even inside a character: fronts join and batch the pieces.
type Stream struct {
	Stderr bool
	Text   string
	Origin Origin
}

// Name returns "stdout" or "stderr".
func (s Stream) Name() string {
	if s.Stderr {
		return "stderr"
	}
	return "stdout"
}

// A Result is the value of a cell's last expression.
type Result struct {
	Data     Bundle
	Metadata json.RawMessage // Jupyter's display metadata, an object; may be nil
}

// A Display is a value shown while code runs.
type Display struct {
	Data     Bundle
	Metadata json.RawMessage // Jupyter's display metadata, an object; may be nil
	ID       string          // names the display for later updates; may be empty
	Update   bool            // replace the displays that have this ID; a front may skip all but the newest update
	Origin   Origin
}

// Clear removes what a cell has shown.
type Clear struct {
	Wait   bool // not until the next output arrives, which avoids flicker
	Origin Origin
}

// A Comm is a message on one of Jupyter's two-way channels, which widgets use. It travels in either direction.
// A session answers a CommOpen for a target that it does not know with a CommClose.
type Comm struct {
	Kind     CommKind
	ID       string
	Target   string          // for CommOpen, such as "jupyter.widget"
	Data     json.RawMessage // an object; may be nil
	Metadata json.RawMessage // the message's metadata, such as {"version": "2.1.0"}; may be nil
	Buffers  [][]byte
}

// A DebugEvent is an event of the Debug Adapter Protocol. Only a front that has sent a [DebugRequest] gets any.
type DebugEvent struct{ Message json.RawMessage }

// CommKind is the type of a Comm. The values are Jupyter's.
type CommKind string

// The kinds of Comm.
const (
	CommOpen    CommKind = "comm_open"
	CommMessage CommKind = "comm_msg"
	CommClose   CommKind = "comm_close"
)

func (Stream) output()     {}
func (Result) output()     {}
func (Display) output()    {}
func (Clear) output()      {}
func (Comm) output()       {}
func (DebugEvent) output() {}

// A Bundle holds one value in several forms, by MIME type, and always as [Text].
// Each form is its raw bytes: a PNG is not base64, and a type that ends in "json" is JSON text.
type Bundle map[string][]byte

// The MIME types that fronts treat specially.
const (
	Text = "text/plain"
	PNG  = "image/png"
)

// Plain returns a bundle that holds only text.
func Plain(text string) Bundle { return Bundle{Text: []byte(text)} }
