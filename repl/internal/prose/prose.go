// Package prose words the parts of messages that several packages share.
package prose

import (
	"fmt"
	"strings"
)

// List joins names as a sentence does: "a, b and c", or if there are more than most, "a, b and 5 more".
func List(names []string, most int) string {
	switch last := len(names) - 1; {
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	case last > 0:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}
