package terminal

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/reeflective/readline"
)

// maxHistoryEntry keeps an entry, as JSON, within the line length past which readline stops reading its file.
const maxHistoryEntry = 60 << 10

type history struct{ readline.History }

func openHistory() (readline.History, error) {
	state := os.Getenv("XDG_STATE_HOME")
	home, err := os.UserHomeDir()
	if err != nil && state == "" {
		return nil, err
	}
	path := filepath.Join(cmp.Or(state, filepath.Join(home, ".local", "state")), "kiln", "history")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	file.Close()
	source, err := readline.NewHistoryFromFile(path)
	return history{source}, err
}

func (h history) Write(text string) (int, error) {
	if entry, _ := json.Marshal(text); len(entry) > maxHistoryEntry {
		return h.Len(), nil
	}
	return h.History.Write(text)
}
