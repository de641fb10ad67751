package dataset

import (
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
)

// mostNamed is how many damaged images of a folder are named on standard error.
const mostNamed = 20

// A damageLog holds the images of a folder that could not be read.
type damageLog struct {
	mu     sync.Mutex
	causes map[string]bool
}

// note tells the user of each cause once. A cause begins with the image's path.
func (d *damageLog) note(causes ...error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, cause := range causes {
		if d.causes[cause.Error()] {
			continue
		}
		if d.causes == nil {
			d.causes = map[string]bool{}
		}
		d.causes[cause.Error()] = true
		if n := len(d.causes); n <= mostNamed {
			fmt.Fprintf(log.Writer(), "skipped a damaged image (%d so far): %v\n", n, cause)
		} else if n&(n-1) == 0 {
			fmt.Fprintf(log.Writer(), "skipped %d damaged images so far; the set's Skipped method lists them\n", n)
		}
	}
}

// Skipped lists the images of the set's folder that have been passed over so far because they could not be
// read, each with the reason.
func (s *Set) Skipped() []string {
	if s.inputs.folder == nil {
		return nil
	}
	d := &s.inputs.folder.damage
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.causes))
}

// readReplacing is read, with other examples of the set in place of damaged images. key chooses them.
func (s *Set) readReplacing(rows []int, key uint64) batch {
	const attempts = 64
	var causes []error
	for attempt := range uint64(attempts) {
		b := s.read(rows)
		if b.damaged == nil {
			b.skipped = causes
			return b
		}
		for i, cause := range b.damaged {
			if cause != nil {
				causes = append(causes, cause)
				rows[i] = s.row(int(hash(hash(key, attempt), uint64(rows[i])) % uint64(s.count)))
			}
		}
	}
	return batch{err: fmt.Errorf("hardly any image of %s can be read: %w", s.name, causes[0])}
}

// readOmitting is read without the damaged images, which may leave none.
func (s *Set) readOmitting(rows []int) batch {
	var causes []error
	for {
		b := s.read(rows)
		if b.damaged == nil {
			b.skipped = causes
			return b
		}
		var whole []int
		for i, cause := range b.damaged {
			if cause == nil {
				whole = append(whole, rows[i])
			} else {
				causes = append(causes, cause)
			}
		}
		rows = whole
	}
}
