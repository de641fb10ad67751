package widget_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/diffusion"
	"kiln/repl/display"
	"kiln/repl/internal/screen"
	"kiln/repl/internal/screen/screentest"
	"kiln/repl/plot"
	"kiln/repl/widget"
	"kiln/repl/wire"
)

// A browser plays the client's part of the widget protocol.
type browser struct{ *screentest.Front }

// find returns the comm of the first model with a name.
func (b browser) find(name string) wire.Comm {
	for _, c := range screentest.Sent[wire.Comm](b.Front) {
		if c.Kind == wire.CommOpen && strings.Contains(string(c.Data), `"_model_name":"`+name+`Model"`) {
			return c
		}
	}
	panic("no " + name)
}

// send returns the last message of the answer.
func (b browser) send(message wire.Comm) wire.Comm {
	screen.Comm(message, func(f func()) { f() })
	sent := screentest.Sent[wire.Comm](b.Front)
	return sent[len(sent)-1]
}

func (b browser) set(id, state string) wire.Comm {
	return b.send(wire.Comm{Kind: wire.CommMessage, ID: id, Data: json.RawMessage(`{"method":"update","state":` + state + `}`)})
}

func expectParts(t *testing.T, data []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(data), part) {
			t.Errorf("no %s in %.900s", part, data)
		}
	}
}

func interact() {
	widget.Interact(func(t int, s *diffusion.Schedule, scale float32, on bool) string {
		display.Show("first")
		return fmt.Sprint(100/t, " ", s.Name(), " ", scale, " ", on)
	}, widget.Slider("t", 0, 10), widget.Dropdown("schedule", []*diffusion.Schedule{diffusion.Linear(9), diffusion.Cosine(9)}),
		widget.FloatSlider("scale", 0, 2).At(0.5), widget.Checkbox("on"))
}

// page returns the text of each display, as a notebook would hold it now.
func (b browser) page() string {
	var ids, texts []string
	for _, d := range screentest.Sent[wire.Display](b.Front)[1:] { // after the controls
		if !d.Update {
			ids, texts = append(ids, d.ID), append(texts, "")
		}
		texts[slices.Index(ids, d.ID)] = string(d.Data[wire.Text])
	}
	return strings.Join(texts, "|")
}

func (b browser) expectPage(t *testing.T, want string) {
	t.Helper()
	if got := b.page(); !strings.HasSuffix(got, want) {
		t.Errorf("the page shows %q, want it to end in %q", got, want)
	}
}

func TestControlsRunTheFunction(t *testing.T) {
	b := browser{screentest.Install(t, wire.Jupyter)}
	interact()
	b.expectPage(t, "t = 5, schedule = linear, scale = 0.5, on = false|first|20 linear 0.5 false")
	controls := screentest.Sent[wire.Display](b.Front)[0]
	expectParts(t, controls.Data["application/vnd.jupyter.widget-view+json"], b.find("VBox").ID, `"version_major":2`)
	expectParts(t, b.find("VBox").Data, "IPY_MODEL_"+b.find("IntSlider").ID, "IPY_MODEL_"+b.find("Output").ID)
	expectParts(t, b.find("Dropdown").Data, `"_options_labels":["linear","cosine"]`, `"index":0`)
	expectParts(t, b.find("Dropdown").Metadata, "2.1.0")
	for _, step := range [][3]string{
		{"IntSlider", `{"value":4}`, "25 linear 0.5 false"},
		{"Dropdown", `{"index":1}`, "25 cosine 0.5 false"},
		{"IntSlider", `{"value":0}`, "panic: runtime error: integer divide by zero"},
		{"IntSlider", `{"value":1}`, "100 cosine 0.5 false"},
		{"FloatSlider", `{"value":2}`, "100 cosine 2 false"},
		{"Checkbox", `{"value":true}`, "t = 1, schedule = cosine, scale = 2, on = true|first|100 cosine 2 true"},
	} {
		b.set(b.find(step[0]).ID, step[1])
		b.expectPage(t, step[2])
	}
	for _, state := range []string{`{"index":2}`, `{"index":null}`, `{"index":0.5}`, `{"index":"x"}`, `{"disabled":true}`} {
		expectParts(t, b.set(b.find("Dropdown").ID, state).Data, "echo_update")
	}
}

func TestAllOutputStaysInsideTheView(t *testing.T) {
	b := browser{screentest.Install(t, wire.Jupyter)}
	widget.Interact(func(n int) any {
		display.Show("cleared")
		display.Clear()
		for i := range n {
			display.Show(i)
		}
		handle := display.New("old")
		handle.Update("new")
		screen.Flush()
		return handle
	}, widget.Slider("n", 0, 2))
	for _, step := range [][2]string{{"1", "n = 1|0|new"}, {"2", "n = 2|0|1|new"}, {"0", "n = 0|new||"}} {
		b.set(b.find("IntSlider").ID, `{"value":`+step[0]+`}`)
		b.expectPage(t, step[1])
	}
	if len(screentest.Sent[wire.Clear](b.Front)) > 0 {
		t.Error("the cell was cleared, controls and all")
	}
}

func TestADraftIsSoonDrawnInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := browser{screentest.Install(t, wire.Jupyter)}
		hasPNG := func() bool {
			sent := screentest.Sent[wire.Display](b.Front)
			return sent[len(sent)-1].Data[wire.PNG] != nil
		}
		widget.Interact(func(n int) any { return plot.Lines([]int{0, n}) }, widget.Slider("n", 0, 2))
		first := hasPNG()
		b.set(b.find("IntSlider").ID, `{"value":2}`)
		dragged := hasPNG()
		if time.Sleep(time.Second); !first || dragged || !hasPNG() {
			t.Errorf("a PNG at first: %t, while dragging: %t, at rest: %t", first, dragged, hasPNG())
		}
	})
}

func TestReloadedPageGetsItsWidgetsBack(t *testing.T) {
	b := browser{screentest.Install(t, wire.Jupyter)}
	interact()
	slider := b.find("IntSlider").ID
	b.set(slider, `{"value":7}`)
	expectParts(t, b.send(wire.Comm{Kind: wire.CommMessage, ID: slider, Data: json.RawMessage(`{"method":"request_state"}`)}).Data, `"value":7`, `"max":10`)
	b.send(wire.Comm{Kind: wire.CommOpen, ID: "c", Target: "jupyter.widget.control"})
	states := b.send(wire.Comm{Kind: wire.CommMessage, ID: "c", Data: json.RawMessage(`{"method":"request_states"}`)})
	expectParts(t, states.Data, "update_states", slider, `"model_name":"IntSliderModel"`, "14 linear")
	expectParts(t, b.set(slider, `{"value":1}`).Data, "100 linear")
	if answer := b.send(wire.Comm{Kind: wire.CommOpen, ID: "x", Target: "other"}); answer.Kind != wire.CommClose || answer.ID != "x" {
		t.Errorf("an unknown target got %+v", answer)
	}
	screen.Reset()
	if answer := b.set(slider, `{"value":2}`); answer.Kind != wire.CommClose {
		t.Errorf("a closed widget answered %s", answer.Data)
	}
}

func TestStillWhereThereAreNoWidgets(t *testing.T) {
	front := screentest.Install(t, wire.Document)
	interact()
	shown := screentest.Sent[wire.Display](front)
	if len(shown) != 3 || len(screentest.Sent[wire.Comm](front)) > 0 {
		t.Fatalf("got %d displays, and perhaps comms", len(shown))
	}
	expectParts(t, shown[0].Data[wire.Text], "t = 5, schedule = linear, scale = 0.5, on = false")
	expectParts(t, shown[2].Data[wire.Text], "20 linear")
}

func TestANilOptionIsNotAskedItsName(t *testing.T) {
	if got := widget.Dropdown("schedule", []*diffusion.Schedule{nil, diffusion.Linear(9)}).String(); got != "schedule = <nil>" {
		t.Errorf("got %q", got)
	}
}

func TestMisuse(t *testing.T) {
	for want, misuse := range map[string]func(){
		"needs a function first": func() { widget.Interact(widget.Checkbox("a")) },
		"each of 1 controls":     func() { widget.Interact(func() {}, widget.Checkbox("a")) },
		"gives float64":          func() { widget.Interact(func(int) {}, widget.FloatSlider("a", 0, 1)) },
		"parameter 1 is int8":    func() { widget.Interact(func(int8) {}, widget.Slider("a", 0, 300)) },
		"gives string":           func() { widget.Interact(func(int) {}, widget.Dropdown("a", 1, "two", 3)) },
		"a cannot be 11":         func() { widget.Slider("a", 0, 10).At(11) },
		"at least one":           func() { widget.Dropdown("a") },
	} {
		func() {
			defer func() { expectParts(t, fmt.Append(nil, recover()), want) }()
			misuse()
		}()
	}
}

func BenchmarkDragOverANoisedImage(b *testing.B) {
	client := browser{screentest.Install(b, wire.Jupyter)}
	x0, _ := dataset.FashionMNIST().Batch(0, 1, 2, 3)
	schedule, noise := diffusion.Cosine(1000), ops.RandnLike(x0)
	widget.Interact(func(t int) any { return plot.Images(schedule.AddNoise(x0, ops.NewInts([]int{t}), noise)) }, widget.Slider("t", 0, 999))
	move := wire.Comm{Kind: wire.CommMessage, ID: client.find("IntSlider").ID, Data: json.RawMessage(`{"method":"update","state":{"value":500}}`)}
	for b.Loop() {
		screen.Comm(move, func(f func()) { f() })
	}
}
