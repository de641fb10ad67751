package kernel

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// historySession is the number of this run of the kernel, the only one whose history it has.
const historySession = 1

// history is the cells so far. Cell n is at index n-1.
type history struct {
	mu      sync.Mutex
	entries []historyEntry
}

type historyEntry struct {
	line          int
	input, output string
}

type historyQuery struct {
	Access  string `json:"hist_access_type"`
	Output  bool   `json:"output"`
	Session int    `json:"session"`
	Start   int    `json:"start"`
	Stop    int    `json:"stop"`
	N       *int   `json:"n"`
	Pattern string `json:"pattern"`
	Unique  bool   `json:"unique"`
}

// add returns the new cell's execution count.
func (h *history) add(code string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.entries = append(h.entries, historyEntry{line: len(h.entries) + 1, input: code})
	return len(h.entries)
}

func (h *history) setOutput(count int, text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.entries[count-1].output = text
}

func (h *history) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.entries)
}

// find returns rows of session, line and input, oldest first.
func (h *history) find(q historyQuery) [][]any {
	h.mu.Lock()
	defer h.mu.Unlock()
	rows, seen, matches := [][]any{}, map[string]bool{}, q.matcher()
	for _, entry := range slices.Backward(h.entries) {
		if q.Access != "range" && q.N != nil && len(rows) >= *q.N {
			break
		}
		if !matches(entry) || q.Unique && seen[entry.input] {
			continue
		}
		seen[entry.input] = true
		var text any = entry.input
		if q.Output {
			text = []string{entry.input, entry.output}
		}
		rows = append(rows, []any{historySession, entry.line, text})
	}
	slices.Reverse(rows)
	return rows
}

func (q historyQuery) matcher() func(historyEntry) bool {
	switch {
	case q.Access == "range":
		ours := q.Session == 0 || q.Session == historySession
		return func(e historyEntry) bool { return ours && e.line >= q.Start && (q.Stop <= 0 || e.line < q.Stop) }
	case q.Access == "search" && q.Pattern != "":
		glob := strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(q.Pattern))
		pattern, err := regexp.Compile("(?s)^" + glob + "$")
		return func(e historyEntry) bool { return err == nil && pattern.MatchString(e.input) }
	}
	return func(historyEntry) bool { return true }
}
