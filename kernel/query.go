package kernel

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"unicode/utf8"

	"kiln/repl/wire"
)

// A query has the fields of every request that only asks.
type query struct {
	Code   string `json:"code"`
	Cursor *int   `json:"cursor_pos"`
	Target string `json:"target_name"`
	historyQuery
}

var queries = map[string]func(*kernel, query) object{
	"kernel_info_request": (*kernel).info,
	"complete_request":    (*kernel).complete,
	"inspect_request":     (*kernel).inspect,
	"is_complete_request": (*kernel).isComplete,
	"comm_info_request":   (*kernel).commInfo,
	"history_request":     func(k *kernel, q query) object { return object{"history": k.history.find(q.historyQuery)} },
}

func (k *kernel) answer(r *request) {
	var q query
	if handle, known := queries[r.kind]; !known {
		k.reply(r, errorReply(badRequest(fmt.Errorf("kiln does not know the message %s", r.kind))))
	} else if err := json.Unmarshal(r.content, &q); err != nil {
		k.reply(r, errorReply(badRequest(err)))
	} else {
		k.reply(r, handle(k, q))
	}
}

func (k *kernel) info(query) object {
	banner := "kiln " + k.Version + ": Go, with tensors. Type %help to begin."
	if device := k.banner.Load(); device != nil { // Starting does not wait for the device.
		banner += "\n" + *device
	}
	return object{
		"protocol_version":       protocolVersion,
		"implementation":         "kiln",
		"implementation_version": k.Version,
		"banner":                 banner,
		"debugger":               true,
		"supported_features":     []string{"debugger"},
		"help_links":             []object{{"text": "Go", "url": "https://go.dev/doc/"}},
		"language_info": object{
			"name": "go", "version": strings.TrimPrefix(runtime.Version(), "go"), "mimetype": "text/x-go",
			"file_extension": ".go", "pygments_lexer": "go", "codemirror_mode": "go",
		},
	}
}

// offset is the cursor in bytes. Jupyter counts code points.
func (q query) offset() int {
	if q.Cursor != nil {
		left := *q.Cursor
		for offset := range q.Code {
			if left--; left < 0 {
				return offset
			}
		}
	}
	return len(q.Code)
}

func (k *kernel) complete(q query) object {
	completion := k.session.Complete(q.Code, q.offset())
	start, end := utf8.RuneCountInString(q.Code[:completion.Start]), utf8.RuneCountInString(q.Code[:completion.End])
	matches, types := []string{}, []object{}
	for _, match := range completion.Matches {
		matches = append(matches, match.Text)
		types = append(types, object{"start": start, "end": end, "text": match.Text, "type": match.Kind, "signature": match.Signature})
	}
	return object{
		"matches": matches, "cursor_start": start, "cursor_end": end,
		"metadata": object{"_jupyter_types_experimental": types},
	}
}

func (k *kernel) inspect(q query) object {
	help := k.session.Inspect(q.Code, q.offset())
	return object{"found": len(help) > 0, "data": help, "metadata": object{}}
}

func (k *kernel) isComplete(q query) object {
	verdict := k.session.IsComplete(q.Code)
	if verdict.Status == wire.Incomplete {
		return object{"status": verdict.Status, "indent": verdict.Indent}
	}
	return object{"status": verdict.Status}
}

func (k *kernel) commInfo(q query) object {
	comms := object{}
	for id, target := range k.session.Comms() {
		if q.Target == "" || q.Target == target {
			comms[id] = object{"target_name": target}
		}
	}
	return object{"comms": comms}
}
