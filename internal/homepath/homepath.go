// Package homepath lets the paths that users give to kiln begin with "~/", as they can in a shell.
package homepath

import (
	"os"
	"strings"
)

// Expand replaces a leading ~ with the home folder. Any other path is returned as it is.
func Expand(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}
