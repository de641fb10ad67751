package kernel

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"kiln/repl/wire"
)

// Text and display updates wait up to batchDelay for more of their kind.
const (
	batchDelay = 20 * time.Millisecond
	batchBytes = 64 << 10
)

// A publisher turns a session's output into messages on the iopub socket.
type publisher struct {
	codec     *codec
	broadcast func(frames [][]byte)
	pace      *pacer

	mu      sync.Mutex
	shown   *request                 // the latest cell that was not silent
	cell    *request                 // the running cell
	comm    *request                 // the widget message being handled
	parents map[wire.Origin]*request // the latest run of each cell
	count   int                      // the running cell's execution count
	silent  bool                     // the running cell is silent
	result  string                   // the running cell's, as text
	stream  streamKey                // the stream of the batch in text
	text    []byte
	partial map[streamKey][]byte // for each stream, the first bytes of a character whose rest has yet to come
	updates []wire.Display
	timing  bool // a timer will call flush
}

// A streamKey names one cell's standard output or standard error.
type streamKey struct {
	origin wire.Origin
	stderr bool
}

func newPublisher(codec *codec, broadcast func([][]byte)) *publisher {
	return &publisher{codec: codec, broadcast: broadcast, pace: newPacer(), parents: map[wire.Origin]*request{}, partial: map[streamKey][]byte{}}
}

// publish sends a message at once.
func (p *publisher) publish(m message) { p.broadcast(p.frames(m)) }

func (p *publisher) frames(m message) [][]byte { return p.codec.encode([][]byte{[]byte(m.kind)}, m) }

// change sends the batched text and updates, and then calls f, which may change the request that output belongs to.
func (p *publisher) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sendText()
	p.sendUpdates()
	f()
}

func (p *publisher) flush() { p.change(func() { p.timing = false }) }

func (p *publisher) beginCell(r *request, origin wire.Origin, count int, silent bool) {
	p.change(func() {
		p.cell, p.count, p.silent, p.result = r, count, silent, ""
		if !silent {
			p.shown, p.parents[origin] = r, &request{header: r.header}
		}
	})
}

// endCell sends the last of a cell's output, and returns its result as text.
func (p *publisher) endCell() (result string) {
	p.change(func() {
		for stream, partial := range p.partial {
			p.sendStream(stream, partial)
		}
		clear(p.partial)
		p.cell, p.silent, result = nil, false, p.result
	})
	return result
}

func (p *publisher) beginComm(r *request) { p.change(func() { p.comm = r }) }
func (p *publisher) endComm()             { p.change(func() { p.comm = nil }) }

// Send publishes output, waiting if clients could not keep up.
func (p *publisher) Send(output wire.Output) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch output := output.(type) {
	case wire.Stream:
		p.addText(output)
	case wire.Comm:
		p.sendComm(output)
	case wire.DebugEvent:
		p.sendText()
		p.sendUpdates()
		p.publish(message{kind: "debug_event", content: fieldsOf(output.Message)})
	case wire.Clear:
		p.show(output.Origin, "clear_output", object{"wait": output.Wait})
	case wire.Result:
		content := displayContent(output.Data, output.Metadata, "")
		content["execution_count"], p.result = p.count, string(output.Data[wire.Text])
		p.show(0, "execute_result", content)
	case wire.Display:
		if output.Update {
			p.addUpdate(output)
		} else {
			p.show(output.Origin, "display_data", displayContent(output.Data, output.Metadata, output.ID))
		}
	}
}

func displayContent(data wire.Bundle, metadata json.RawMessage, id string) object {
	content := object{"data": data, "metadata": wire.Object(metadata), "transient": object{}}
	if id != "" {
		content["transient"] = object{"display_id": id}
	}
	return content
}

// parentOf returns the request to name as the parent of a cell's output, which decides where a client shows it.
func (p *publisher) parentOf(origin wire.Origin) *request {
	return cmp.Or(p.parents[origin], p.cell, p.shown)
}

// silenced reports whether output is that of a silent cell, which has no origin.
func (p *publisher) silenced(origin wire.Origin) bool { return p.silent && origin == 0 }

func (p *publisher) show(origin wire.Origin, kind string, content object) {
	p.sendText()
	p.sendUpdates()
	if !p.silenced(origin) {
		p.sendPaced(message{kind: kind, parent: p.parentOf(origin), content: content})
	}
}

func (p *publisher) sendComm(comm wire.Comm) {
	content := object{"comm_id": comm.ID, "data": wire.Object(comm.Data)}
	if comm.Kind == wire.CommOpen {
		content["target_name"] = comm.Target
	}
	p.sendText()
	p.sendPaced(message{
		kind: string(comm.Kind), parent: cmp.Or(p.comm, p.cell, p.shown),
		metadata: comm.Metadata, content: content, buffers: comm.Buffers,
	})
}

func (p *publisher) addText(stream wire.Stream) {
	if p.silenced(stream.Origin) {
		return
	}
	if key := (streamKey{stream.Origin, stream.Stderr}); key != p.stream {
		p.sendText()
		p.stream = key
	}
	p.text = append(append(p.text, p.partial[p.stream]...), stream.Text...)
	delete(p.partial, p.stream)
	if len(p.text) >= batchBytes {
		p.sendText()
	}
	p.flushSoon()
}

func (p *publisher) addUpdate(update wire.Display) {
	p.updates = slices.DeleteFunc(p.updates, func(older wire.Display) bool { return older.ID == update.ID })
	p.updates = append(p.updates, update)
	p.flushSoon()
}

func (p *publisher) flushSoon() {
	if !p.timing {
		p.timing = true
		time.AfterFunc(batchDelay, p.flush)
	}
}

// sendText sends the batch, but for a last character that is not all there yet.
func (p *publisher) sendText() {
	whole := len(p.text)
	for start := whole - 1; start >= max(0, len(p.text)-utf8.UTFMax); start-- {
		if utf8.RuneStart(p.text[start]) {
			if !utf8.FullRune(p.text[start:]) {
				whole, p.partial[p.stream] = start, slices.Clone(p.text[start:])
			}
			break
		}
	}
	p.sendStream(p.stream, p.text[:whole])
	p.text = p.text[:0]
}

func (p *publisher) sendStream(stream streamKey, text []byte) {
	if len(text) == 0 {
		return
	}
	content := object{"name": wire.Stream{Stderr: stream.stderr}.Name(), "text": string(text)}
	p.sendPaced(message{kind: "stream", parent: p.parentOf(stream.origin), content: content})
}

func (p *publisher) sendUpdates() {
	for _, update := range p.updates {
		content := displayContent(update.Data, update.Metadata, update.ID)
		p.sendPaced(message{kind: "update_display_data", parent: cmp.Or(p.cell, p.comm, p.shown), content: content})
	}
	p.updates = nil
}

func (p *publisher) sendPaced(m message) {
	frames, streamed := p.frames(m), 0
	if m.kind == "stream" {
		for _, frame := range frames {
			streamed += len(frame)
		}
	}
	p.pace.wait(streamed)
	p.broadcast(frames)
}
