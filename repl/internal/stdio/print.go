package stdio

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"reflect"
	"text/tabwriter"

	"kiln/repl/internal/route"
	"kiln/repl/wire"
)

type stream struct {
	console *Console
	stderr  bool
}

func (s stream) Write(p []byte) (int, error) {
	if len(p) > 0 {
		route.Current().Send(s.console.Send, wire.Stream{Stderr: s.stderr, Text: string(p)})
	}
	return len(p), nil
}

// Stdout returns a writer to the front's standard output.
func (c *Console) Stdout() io.Writer { return stream{c, false} }

// Stderr returns a writer to the front's standard error.
func (c *Console) Stderr() io.Writer { return stream{c, true} }

// direct returns the way to w that needs no pipe, if there is one.
func (c *Console) direct(w io.Writer) io.Writer {
	switch file, _ := w.(*os.File); file {
	case c.standard[1].file:
		return c.Stdout()
	case c.standard[2].file:
		return c.Stderr()
	}
	return w
}

// Redirect replaces the printing functions among the symbols of a package with
// ones that keep standard output and standard error in order, and under the right cell.
func (c *Console) Redirect(path string, symbols map[string]reflect.Value) {
	var replacements map[string]any
	switch path {
	case "fmt":
		replacements = map[string]any{
			"Print":    func(a ...any) (int, error) { return fmt.Fprint(c.direct(os.Stdout), a...) },
			"Println":  func(a ...any) (int, error) { return fmt.Fprintln(c.direct(os.Stdout), a...) },
			"Printf":   func(format string, a ...any) (int, error) { return fmt.Fprintf(c.direct(os.Stdout), format, a...) },
			"Fprint":   func(w io.Writer, a ...any) (int, error) { return fmt.Fprint(c.direct(w), a...) },
			"Fprintln": func(w io.Writer, a ...any) (int, error) { return fmt.Fprintln(c.direct(w), a...) },
			"Fprintf":  func(w io.Writer, format string, a ...any) (int, error) { return fmt.Fprintf(c.direct(w), format, a...) },
		}
	case "os":
		replacements = map[string]any{
			"File.Write":       func(f *os.File, p []byte) (int, error) { return c.direct(f).Write(p) },
			"File.WriteString": func(f *os.File, s string) (int, error) { return io.WriteString(c.direct(f), s) },
		}
	case "io":
		replacements = map[string]any{
			"MultiWriter": func(writers ...io.Writer) io.Writer {
				all := make([]io.Writer, len(writers))
				for i, w := range writers {
					all[i] = c.direct(w)
				}
				return io.MultiWriter(all...)
			},
			"WriteString": func(w io.Writer, s string) (int, error) { return io.WriteString(c.direct(w), s) },
			"Copy":        func(w io.Writer, r io.Reader) (int64, error) { return io.Copy(c.direct(w), r) },
		}
	case "bufio":
		replacements = map[string]any{"NewWriter": func(w io.Writer) *bufio.Writer { return bufio.NewWriter(c.direct(w)) }}
	case "encoding/csv":
		replacements = map[string]any{"NewWriter": func(w io.Writer) *csv.Writer { return csv.NewWriter(c.direct(w)) }}
	case "encoding/json":
		replacements = map[string]any{"NewEncoder": func(w io.Writer) *json.Encoder { return json.NewEncoder(c.direct(w)) }}
	case "text/tabwriter":
		replacements = map[string]any{"NewWriter": func(w io.Writer, minWidth, tabWidth, padding int, pad byte, flags uint) *tabwriter.Writer {
			return tabwriter.NewWriter(c.direct(w), minWidth, tabWidth, padding, pad, flags)
		}}
	case "log":
		replacements = map[string]any{
			"New":       func(w io.Writer, prefix string, flags int) *log.Logger { return log.New(c.direct(w), prefix, flags) },
			"SetOutput": func(w io.Writer) { log.SetOutput(c.direct(w)) },
		}
	case "log/slog":
		replacements = map[string]any{
			"NewTextHandler": func(w io.Writer, o *slog.HandlerOptions) *slog.TextHandler {
				return slog.NewTextHandler(c.direct(w), o)
			},
			"NewJSONHandler": func(w io.Writer, o *slog.HandlerOptions) *slog.JSONHandler {
				return slog.NewJSONHandler(c.direct(w), o)
			},
		}
	}
	for name, f := range replacements {
		symbols[name] = reflect.ValueOf(f)
	}
}

// Pipes returns what a child process should have as its standard output and error.
func (c *Console) Pipes() (stdout, stderr *os.File) { return c.pipes[0].w, c.pipes[1].w }
