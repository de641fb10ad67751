package screen

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"kiln/repl/internal/route"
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
	ID          string
	state       State
	route       route.Route // of the code that opened it
	onChange    func(changed State)
	onNewClient func()
}

// widgets holds the open models. Its lock also guards their states.
var widgets = struct {
	sync.Mutex
	models   map[string]*Model
	controls map[string]bool // the comms by which clients ask for all states
}{models: map[string]*Model{}, controls: map[string]bool{}}

// Open creates a model. onChange, which may be nil, is called with the turn after the user changes it.
func Open(state State, onChange func(changed State)) *Model {
	m := &Model{ID: rand.Text(), state: state, route: route.Current(), onChange: onChange}
	widgets.Lock()
	defer widgets.Unlock()
	widgets.models[m.ID] = m
	current().send(wire.Comm{
		Kind: wire.CommOpen, ID: m.ID, Target: widgetTarget, Metadata: json.RawMessage(protocolVersion),
		Data: encode(State{"state": state, "buffer_paths": []any{}}),
	})
	return m
}

// OnNewClient has f called before the model's state is sent to a client that asks for it, as a reloaded page does.
func (m *Model) OnNewClient(f func()) {
	widgets.Lock()
	defer widgets.Unlock()
	m.onNewClient = f
}

// Reference is how another model's state names this one.
func (m *Model) Reference() string { return "IPY_MODEL_" + m.ID }

// Set changes attributes, here and in the browser.
func (m *Model) Set(changed State) {
	widgets.Lock()
	defer widgets.Unlock()
	if maps.Copy(m.state, changed); widgets.models[m.ID] != nil {
		sendState(m.ID, "update", changed)
	}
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
	var r request
	_ = json.Unmarshal(message.Data, &r) // What cannot be read asks for nothing.
	for _, prepare := range preparations(message.ID, r) {
		prepare()
	}
	if callback := receive(message, r); callback != nil {
		call(callback)
	}
}

// A request is the data of a client's message.
type request struct {
	Method string
	State  State
}

// preparations returns what must be called, without the lock, before a request on a comm is answered.
func preparations(id string, r request) (hooks []func()) {
	widgets.Lock()
	defer widgets.Unlock()
	for _, m := range widgets.models {
		if m.onNewClient != nil && (r.Method == "request_states" || r.Method == "request_state" && m.ID == id) {
			hooks = append(hooks, m.onNewClient)
		}
	}
	return hooks
}

func receive(message wire.Comm, r request) (callback func()) {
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
		return answer(message, r)
	}
	return nil
}

func answer(message wire.Comm, r request) (callback func()) {
	m := widgets.models[message.ID]
	switch {
	case r.Method == "request_states" && widgets.controls[message.ID]:
		sendAllStates(message.ID)
	case m == nil:
	case r.Method == "request_state":
		sendState(m.ID, "update", m.state)
	case r.Method == "update" && len(r.State) > 0:
		maps.Copy(m.state, r.State)
		sendState(m.ID, "echo_update", r.State)
		if m.onChange != nil {
			return func() { m.onChange(r.State) }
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

// CloseWidgets closes the widgets of cells that are being run again or were deleted. Their
// displays are gone, and they would keep alive all that their functions refer to.
func CloseWidgets(cells []wire.Origin) {
	closeModels(func(m *Model) bool { return m.route.Origin != 0 && slices.Contains(cells, m.route.Origin) })
}

func closeModels(match func(*Model) bool) {
	widgets.Lock()
	defer widgets.Unlock()
	for id, m := range widgets.models {
		if match(m) {
			current().send(wire.Comm{Kind: wire.CommClose, ID: id})
			delete(widgets.models, id)
		}
	}
}
