package kernel

import (
	"encoding/json"
	"log"

	"kiln/repl/wire"
)

func (k *kernel) deliverComm(r *request) {
	var content struct {
		ID     string          `json:"comm_id"`
		Target string          `json:"target_name"`
		Data   json.RawMessage `json:"data"`
	}
	if err := json.Unmarshal(r.content, &content); err != nil {
		log.Printf("ignored a %s: %v", r.kind, err)
		return
	}
	message := wire.Comm{
		Kind: wire.CommKind(r.kind), ID: content.ID, Target: content.Target,
		Data: content.Data, Metadata: r.metadata, Buffers: r.buffers,
	}
	k.beginComm(r)
	defer k.endComm()
	// An interrupt stops both the cell and a widget's function, since either may be holding up the other.
	// If the cell began first, the user meant to stop the cell. The message is then delivered again, so
	// that the widget's output does not stay behind its controls.
	for {
		cell := k.cell.current()
		ctx := k.comm.begin(r)
		k.session.Comm(ctx, message)
		again := ctx.Err() != nil && cell != nil && cell == k.interruptedCell.Load()
		if k.comm.end(); !again {
			return
		}
	}
}
