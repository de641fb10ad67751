package notebook

import (
	"encoding/json"
	"sync"

	"kiln/repl/wire"
)

// An output is one entry under a cell.
type output struct {
	kind     string // nbformat's output_type
	stream   string
	text     []byte
	data     wire.Bundle
	metadata json.RawMessage
	count    int
	failure  *wire.Error
}

func (o *output) object() object {
	entry := object{"output_type": o.kind}
	switch o.kind {
	case "stream":
		entry["name"], entry["text"] = o.stream, multiline(o.text)
	case "error":
		entry["ename"], entry["evalue"], entry["traceback"] = o.failure.Name, o.failure.Message, o.failure.ColouredReport()
	case "execute_result":
		entry["execution_count"] = o.count
		fallthrough
	default:
		entry["data"], entry["metadata"] = o.data, wire.Object(o.metadata)
	}
	return entry
}

// A Recorder puts a session's output under the cells of a notebook, as JupyterLab would.
// Its zero value is ready, and its methods may be called from any goroutine.
type Recorder struct {
	mu       sync.Mutex
	cell     *Cell
	clearing bool // before the next output
	displays map[string][]*output
}

// Begin sends later output to cell, which runs as number count.
func (r *Recorder) Begin(cell *Cell, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cell, r.clearing = cell, false
	cell.count, cell.outputs = &count, nil
}

// Fail records the current cell's error.
func (r *Recorder) Fail(failure *wire.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(&output{kind: "error", failure: failure})
}

// Send records output.
func (r *Recorder) Send(sent wire.Output) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cell == nil {
		return
	}
	switch sent := sent.(type) {
	case wire.Stream:
		r.print(sent)
	case wire.Result:
		r.add(&output{kind: "execute_result", data: sent.Data, metadata: sent.Metadata, count: *r.cell.count})
	case wire.Display:
		r.display(sent)
	case wire.Clear:
		if r.clearing = true; !sent.Wait {
			r.clearIfDue()
		}
	}
}

func (r *Recorder) clearIfDue() {
	if r.clearing {
		r.cell.outputs, r.clearing = nil, false
	}
}

func (r *Recorder) add(o *output) {
	r.clearIfDue()
	r.cell.outputs = append(r.cell.outputs, o)
}

func (r *Recorder) print(stream wire.Stream) {
	r.clearIfDue()
	if n := len(r.cell.outputs); n == 0 || r.cell.outputs[n-1].stream != stream.Name() {
		r.add(&output{kind: "stream", stream: stream.Name()})
	}
	last := r.cell.outputs[len(r.cell.outputs)-1]
	last.text = append(last.text, stream.Text...)
}

func (r *Recorder) display(display wire.Display) {
	for _, earlier := range r.displays[display.ID] {
		earlier.data, earlier.metadata = display.Data, display.Metadata
	}
	if display.Update {
		return
	}
	shown := &output{kind: "display_data", data: display.Data, metadata: display.Metadata}
	r.add(shown)
	if r.displays == nil {
		r.displays = map[string][]*output{}
	}
	if display.ID != "" {
		r.displays[display.ID] = append(r.displays[display.ID], shown)
	}
}
