package reach

import (
	"reflect"
	"sync"
)

// Go does not survive a loop over a map that another goroutine is writing, and kiln
// cannot know which lock a user guards a map with. So cells' writes all share this one.
var mapWrites sync.RWMutex

// BeginMapWrite holds [Entries] back until [EndMapWrite]. Writes do not wait for one another.
func BeginMapWrite() { mapWrites.RLock() }

// EndMapWrite ends what [BeginMapWrite] began.
func EndMapWrite() { mapWrites.RUnlock() }

// An Entry is a copy of a map's key and value.
type Entry struct{ Key, Value reflect.Value }

// Entries returns what a map holds, in no order. Cells' goroutines may be writing it.
func Entries(m reflect.Value) []Entry {
	mapWrites.Lock()
	defer mapWrites.Unlock()
	entries := make([]Entry, 0, m.Len())
	for key, value := range m.Seq2() {
		entries = append(entries, Entry{key, value})
	}
	return entries
}
