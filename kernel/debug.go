package kernel

import (
	"encoding/json"

	"kiln/repl/wire"
)

// debug passes a request of the Debug Adapter Protocol to the session, whose response is the reply's content.
func (k *kernel) debug(r *request) {
	ctx := k.debugging.begin(r)
	reply, err := k.session.Debug(ctx, wire.DebugRequest{Message: r.content})
	k.debugging.end()
	if err != nil {
		var asked struct {
			Seq     int
			Command string
		}
		_ = json.Unmarshal(r.content, &asked) // The failure is reported however it was asked.
		k.reply(r, object{"type": "response", "seq": 0, "request_seq": asked.Seq, "command": asked.Command, "success": false, "message": err.Error()})
		return
	}
	k.reply(r, fieldsOf(reply.Message))
}

// fieldsOf returns a JSON object as the content of a message.
func fieldsOf(data json.RawMessage) object {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(data, &fields) // The session wrote it.
	content := object{}
	for name, value := range fields {
		content[name] = value
	}
	return content
}
