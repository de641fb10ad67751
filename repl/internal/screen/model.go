package screen

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"sync"

	"kiln/repl/wire"
)

// Names from Jupyter's widget protocol.
const (
	widgetTarget    = "jupyter.widget"
	controlTarget   = "jupyter.widget.control"
	protocolVersion = `{"version":"2.1.0"}`
)

// State is the attributes of a widget, as they go into JSON.
type State map[string]any

// A Model is the kernel's half of a widget. Its state is mirrored in the browser.
type Model struct {
	ID       string
	state    State
	onChange func(changed State)
}

// widgets holds the open models. Its lock also guards their states.
var widgets = struct {
	sync.Mutex
	models   map[string]*Model
	controls map[string]bool // the comms by which clients ask for all states
}{models: map[string]*Model{}, controls: map[string]bool{}}

// Open creates a model. onChange, which may be nil, is called with the turn after the user changes it.
func Open(state State, onChange func(changed State)) *Model {
	m := &Model{ID: rand.Text(), state: state, onChange: onChange}
	widgets.Lock()
	defer widgets.Unlock()
	widgets.models[m.ID] = m
	current().send(wire.Comm{
		Kind: wire.CommOpen, ID: m.ID, Target: widgetTarget, Metadata: json.RawMessage(protocolVersion),
		Data: encode(State{"state": state, "buffer_paths": []any{}}),
	})
	return m
}

// Reference is how another model's state names this one.
func (m *Model) Reference() string { return "IPY_MODEL_" + m.ID }

// Set changes attributes, here and in the browser.
func (m *Model) Set(changed State) {
	widgets.Lock()
	defer widgets.Unlock()
	maps.Copy(m.state, changed)
	sendState(m.ID, "update", changed)
}

func sendState(id, method string, state State) {
	data := State{"method": method, "state": state, "buffer_paths": []any{}}
	current().send(wire.Comm{Kind: wire.CommMessage, ID: id, Data: encode(data)})
}

func encode(state State) json.RawMessage {
	data, err := json.Marshal(state)
	if err != nil {
		panic(err) // states hold only what kiln put there, or what came as JSON
	}
	return data
}

// Comm handles a message from a client. A widget's callback runs inside call, which takes the turn.
func Comm(message wire.Comm, call func(func())) {
	if callback := receive(message); callback != nil {
		call(callback)
	}
}

func receive(message wire.Comm) (callback func()) {
	widgets.Lock()
	defer widgets.Unlock()
	switch {
	case message.Kind == wire.CommOpen && message.Target == controlTarget:
		widgets.controls[message.ID] = true
	case message.Kind == wire.CommOpen:
		current().send(wire.Comm{Kind: wire.CommClose, ID: message.ID})
	case message.Kind == wire.CommClose:
		delete(widgets.models, message.ID)
		delete(widgets.controls, message.ID)
	default:
		return answer(message)
	}
	return nil
}

func answer(message wire.Comm) (callback func()) {
	var request struct {
		Method string
		State  State
	}
	if json.Unmarshal(message.Data, &request) != nil {
		return nil
	}
	m := widgets.models[message.ID]
	switch {
	case request.Method == "request_states" && widgets.controls[message.ID]:
		sendAllStates(message.ID)
	case m == nil:
	case request.Method == "request_state":
		sendState(m.ID, "update", m.state)
	case request.Method == "update" && len(request.State) > 0:
		maps.Copy(m.state, request.State)
		sendState(m.ID, "echo_update", request.State)
		if m.onChange != nil {
			return func() { m.onChange(request.State) }
		}
	}
	return nil
}

// sendAllStates lets a reloaded page rebuild its widgets.
func sendAllStates(control string) {
	states := State{}
	for id, m := range widgets.models {
		states[id] = State{
			"model_name": m.state["_model_name"], "model_module": m.state["_model_module"],
			"model_module_version": m.state["_model_module_version"], "state": m.state,
		}
	}
	data := State{"method": "update_states", "states": states, "buffer_paths": []any{}}
	current().send(wire.Comm{Kind: wire.CommMessage, ID: control, Data: encode(data)})
}

func closeModels() {
	widgets.Lock()
	defer widgets.Unlock()
	for id := range widgets.models {
		current().send(wire.Comm{Kind: wire.CommClose, ID: id})
	}
	clear(widgets.models)
}
