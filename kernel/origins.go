package kernel

import (
	"cmp"
	"encoding/json"

	"kiln/repl/wire"
)

// origins numbers the cells of clients' notebooks, so that a cell keeps its number when it is run again.
type origins struct {
	known map[cellKey]wire.Origin
	last  wire.Origin
}

// A cellKey is a way to recognize a cell. An ID alone is not enough, since two notebooks on one kernel may use the same.
type cellKey struct{ client, id, code string }

// identify returns the origin of the cell that r runs, and those of the cells that its client has deleted since its last request.
func (o *origins) identify(r *request, code string) (origin wire.Origin, deleted []wire.Origin) {
	var notebook struct {
		CellID       string   `json:"cellId"`
		DeletedCells []string `json:"deletedCells"`
	}
	var head header
	_, _ = json.Unmarshal(r.metadata, &notebook), json.Unmarshal(r.header, &head) // All these fields are optional.
	for _, id := range notebook.DeletedCells {
		if gone, known := o.known[cellKey{client: head.Session, id: id}]; known {
			deleted = append(deleted, gone)
		}
	}
	// The second key finds the cell after a reload, which makes the page a new client.
	keys := []cellKey{{client: head.Session, id: notebook.CellID}, {id: notebook.CellID, code: code}}
	if notebook.CellID == "" {
		keys = []cellKey{{client: head.Session, code: code}}
	}
	if origin = cmp.Or(o.known[keys[0]], o.known[keys[len(keys)-1]]); origin == 0 {
		o.last++
		origin = o.last
	}
	for _, key := range keys {
		o.known[key] = origin
	}
	return origin, deleted
}
