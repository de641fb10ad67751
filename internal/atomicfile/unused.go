package atomicfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// UnusedName returns a name beside path that nothing has yet: for "a.txt", the first of "a-2.txt", "a-3.txt" and so on.
func UnusedName(path string) string {
	extension := filepath.Ext(path)
	for n := 2; ; n++ {
		name := fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), n, extension)
		if _, err := os.Lstat(name); err != nil {
			return name
		}
	}
}
