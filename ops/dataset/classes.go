package dataset

import (
	"encoding/binary"
	"fmt"
	"log"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// WithClasses returns the set with its labels numbered as in classes, such as those of the training
// set when this one's file or folder lacks some. It is an error if the set has a class that is not among them.
func (s *Set) WithClasses(classes []string) (*Set, error) {
	if s.classes == nil {
		return nil, fmt.Errorf("%s: its labels are not classes", s.name)
	}
	numbers := make([]int, len(s.classes))
	for i, class := range s.classes {
		numbers[i] = slices.Index(classes, class)
	}
	var labels []int
	for data := s.labels.store.data; len(data) > 0; data = data[8:] {
		old := binary.LittleEndian.Uint64(data)
		if labels = append(labels, numbers[old]); numbers[old] < 0 {
			return nil, fmt.Errorf("%s: has the class %q, which is not among the %d given", s.name, s.classes[old], len(classes))
		}
	}
	renumbered := *s
	renumbered.labels, renumbered.classes, renumbered.format1 = intColumn(labels), slices.Clone(classes), nil
	return &renumbered, nil
}

// warnOfLookalikes names two classes that differ only in case, width, spaces or punctuation, if there are any.
func warnOfLookalikes(path string, classes []string) {
	seen := map[string]string{}
	for _, class := range classes {
		plain := strings.TrimFunc(strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(class))), " "), func(r rune) bool {
			return unicode.IsPunct(r) && !strings.ContainsRune("-#", r) // which tell A- from A, and C# from C
		})
		if other, ok := seen[plain]; ok {
			fmt.Fprintf(log.Writer(), "%s: %q and %q are taken as two classes\n", path, other, class)
			return
		}
		seen[plain] = class
	}
}
