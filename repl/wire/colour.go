package wire

import "strings"

// ColouredReport is [Error.Report] with its first line in red, as terminals and Jupyter's clients show it.
func (e *Error) ColouredReport() []string {
	lines := strings.Split(strings.Join(e.Report(), "\n"), "\n")
	lines[0] = "\x1b[31m" + lines[0] + "\x1b[0m"
	return lines
}
