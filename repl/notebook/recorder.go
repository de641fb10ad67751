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
	cells    map[wire.Origin]*Cell // 0 is the latest
	displays map[string][]*output
}

// Begin starts the outputs of cell, which runs as number count. That is also its origin.
func (r *Recorder) Begin(cell *Cell, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cells == nil {
		r.cells, r.displays = map[wire.Origin]*Cell{}, map[string][]*output{}
	}
	r.cells[0], r.cells[wire.Origin(count)] = cell, cell
	cell.count, cell.outputs, cell.clearing = &count, nil, false
}

// Fail records the latest cell's error.
func (r *Recorder) Fail(failure *wire.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cells[0].add(&output{kind: "error", failure: failure})
}

// Send records output.
func (r *Recorder) Send(sent wire.Output) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cells == nil {
		return
	}
	switch sent := sent.(type) {
	case wire.Stream:
		r.cells[sent.Origin].print(sent)
	case wire.Result:
		r.cells[0].add(&output{kind: "execute_result", data: sent.Data, metadata: sent.Metadata, count: *r.cells[0].count})
	case wire.Display:
		r.display(sent)
	case wire.Clear:
		cell := r.cells[sent.Origin]
		if cell.clearing = true; !sent.Wait {
			cell.clearIfDue()
		}
	}
}

func (c *Cell) clearIfDue() {
	if c.clearing {
		c.outputs, c.clearing = nil, false
	}
}

func (c *Cell) add(o *output) {
	c.clearIfDue()
	c.outputs = append(c.outputs, o)
}

func (c *Cell) print(stream wire.Stream) {
	c.clearIfDue()
	if n := len(c.outputs); n == 0 || c.outputs[n-1].stream != stream.Name() {
		c.add(&output{kind: "stream", stream: stream.Name()})
	}
	last := c.outputs[len(c.outputs)-1]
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
	r.cells[display.Origin].add(shown)
	if display.ID != "" {
		r.displays[display.ID] = append(r.displays[display.ID], shown)
	}
}
