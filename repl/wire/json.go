package wire

import (
	"encoding/json"
	"strings"
)

// MarshalJSON encodes the bundle as Jupyter's messages and notebooks hold it: JSON in place, text as a string,
// and anything else in base64.
func (b Bundle) MarshalJSON() ([]byte, error) {
	forms := make(map[string]any, len(b))
	for mime, data := range b {
		switch {
		case strings.HasSuffix(mime, "json") && json.Valid(data):
			forms[mime] = json.RawMessage(data)
		case isText(mime):
			forms[mime] = string(data)
		default:
			forms[mime] = append([]byte{}, data...) // never null
		}
	}
	return json.Marshal(forms)
}

func isText(mime string) bool {
	return strings.HasPrefix(mime, "text/") ||
		strings.HasSuffix(mime, "xml") || strings.HasSuffix(mime, "json") || strings.HasSuffix(mime, "javascript")
}

// Object returns data if it is a JSON object, and otherwise an empty one, since Jupyter allows no null.
func Object(data json.RawMessage) json.RawMessage {
	if json.Valid(data) && strings.TrimSpace(string(data))[0] == '{' {
		return data
	}
	return json.RawMessage("{}")
}
