// Package workertest is a scripted session for the tests of fronts, which runs in a real worker process.
//
// Each line of a cell is a verb and its argument, such as "print hello"; see [session.run].
package workertest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"kiln/repl/wire"
	"kiln/repl/worker"
)

const argument = "fake-worker"

// Command returns the command that starts the test binary as a worker.
func Command() []string { return []string{os.Args[0], argument} }

// ServeIfWorker never returns if [Command] started this process. TestMain calls it first.
func ServeIfWorker() {
	if len(os.Args) == 2 && os.Args[1] == argument {
		fmt.Fprintln(os.Stderr, worker.Serve(open))
		os.Exit(1)
	}
}

type session struct {
	front    wire.Front
	waited   atomic.Bool
	debugged []byte // the latest request to the debugger
}

func open(front wire.Front) (wire.Session, error) {
	if reason := os.Getenv("FAKE_SESSION_FAILS"); reason != "" {
		return nil, errors.New(reason)
	}
	// Nothing reads these pipes, so what is written to them is seen only after a crash.
	var pipes [2]*os.File
	for i := range pipes {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		if err := errors.Join(unix.Dup2(int(w.Fd()), i+1), w.Close()); err != nil {
			return nil, err
		}
		pipes[i] = r
	}
	front.(interface{ KeepOnCrash(_, _ *os.File) }).KeepOnCrash(pipes[0], pipes[1])
	return &session{front: front}, nil
}

func (*session) Banner() (string, error) { return "fake device", nil }

func (s *session) Execute(ctx context.Context, cell wire.Cell) (outcome wire.Outcome) {
	for line := range strings.Lines(cell.Code) {
		verb, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if verb == "as" { // "as 2 clear": on behalf of the cell with that origin
			s.showFor(text)
		} else if verb == "origin" {
			s.show("print", fmt.Sprint(cell.Origin, cell.Deleted))
		} else if !s.show(verb, text) {
			s.run(ctx, verb, text, &outcome)
		}
		if ctx.Err() != nil {
			outcome.Error = &wire.Error{Name: wire.Interrupted, Message: "stopped"}
		}
		if outcome.Error != nil {
			return outcome
		}
	}
	outcome.Expressions = map[string]wire.Evaluation{}
	for name, expression := range cell.Expressions {
		outcome.Expressions[name] = wire.Evaluation{Data: wire.Plain(strings.ToUpper(expression))}
	}
	return outcome
}

func (s *session) showFor(line string) {
	var origin wire.Origin
	var verb string
	_, _ = fmt.Sscan(line, &origin, &verb)
	s.front.Send(map[string]wire.Output{
		"print": wire.Stream{Text: "late", Origin: origin}, "display": wire.Display{Data: wire.Plain("late"), Origin: origin}, "clear": wire.Clear{Origin: origin},
	}[verb])
}

// show carries out the verbs that only send output, and reports whether verb is one.
func (s *session) show(verb, text string) bool {
	id, rest, _ := strings.Cut(text, " ")
	count, _ := strconv.Atoi(text)
	switch verb {
	case "print", "warn":
		s.front.Send(wire.Stream{Stderr: verb == "warn", Text: text + "\n"})
	case "bytes":
		for i := range len(text) {
			s.front.Send(wire.Stream{Text: text[i : i+1]})
			time.Sleep(30 * time.Millisecond)
		}
	case "count":
		for i := range count {
			s.front.Send(wire.Stream{Text: strconv.Itoa(i) + "\n"})
		}
	case "later":
		time.AfterFunc(100*time.Millisecond, func() { s.front.Send(wire.Stream{Text: text + "\n"}) })
	case "result":
		s.front.Send(wire.Result{Data: wire.Plain(text)})
	case "display", "update":
		s.front.Send(wire.Display{Data: wire.Plain(rest), ID: id, Update: verb == "update"})
	case "huge":
		s.front.Send(wire.Display{Data: wire.Bundle{wire.Text: make([]byte, count<<20)}})
	case "picture":
		s.front.Send(wire.Display{Data: wire.Bundle{wire.Text: []byte("a red square"), wire.PNG: redSquare()}})
	case "clear":
		s.front.Send(wire.Clear{Wait: text == "wait"})
	case "open":
		s.front.Send(wire.Comm{Kind: wire.CommOpen, ID: id, Target: rest, Metadata: json.RawMessage(`{"version":"2.1.0"}`)})
	default:
		return false
	}
	return true
}

// run carries out the other verbs. It ignores a line that begins with none.
func (s *session) run(ctx context.Context, verb, text string, outcome *wire.Outcome) {
	switch verb {
	case "declare":
		outcome.Declared = strings.Fields(text)
	case "fail":
		outcome.Error = &wire.Error{Name: "Panic", Message: text}
	case "fatal":
		outcome.Fatal = text
	case "next":
		outcome.NextInput = text
	case "pid":
		s.show("print", strconv.Itoa(os.Getpid()))
	case "ask":
		s.front.Send(wire.Stream{Text: text})
		line, err := s.front.Input(ctx)
		s.show("print", fmt.Sprintf("got %d bytes, end %t", len(strings.TrimSuffix(line, "\n")), errors.Is(err, io.EOF)))
	case "wait":
		<-ctx.Done()
	case "flood":
		for ctx.Err() == nil {
			s.show("print", strings.Repeat("x", 99))
		}
	case "stick":
		time.Sleep(time.Hour)
	case "panic":
		panic(text)
	case "exit":
		os.Exit(3)
	case "crash":
		fmt.Print(text)
		new(sync.Mutex).Unlock()
	}
}

// Comm echoes messages, and knows no targets. The first message to the comm "slow" waits for an interrupt instead.
func (s *session) Comm(ctx context.Context, message wire.Comm) {
	if message.ID == "slow" && !s.waited.Swap(true) {
		s.show("print", "waiting")
		<-ctx.Done()
		return
	}
	switch message.Kind {
	case wire.CommOpen:
		s.front.Send(wire.Comm{Kind: wire.CommClose, ID: message.ID})
	case wire.CommMessage:
		s.front.Send(message)
	}
}

func (*session) Complete(code string, cursor int) wire.Completion {
	start := len(strings.TrimRightFunc(code[:cursor], unicode.IsLetter))
	completion := wire.Completion{Start: start, End: cursor}
	for _, word := range []string{"picture", "print", "result"} {
		if strings.HasPrefix(word, code[start:cursor]) {
			completion.Matches = append(completion.Matches, wire.Match{Text: word, Kind: "function", Signature: "func()"})
		}
	}
	return completion
}

func (*session) Inspect(code string, cursor int) wire.Bundle {
	if code == "panic" {
		panic("no help")
	}
	if cursor == 0 {
		return nil
	}
	return wire.Plain("help for " + code[:cursor])
}

// Debug sends each request back as an event, and answers with the one before it.
func (s *session) Debug(_ context.Context, request wire.DebugRequest) (wire.DebugReply, error) {
	s.front.Send(wire.DebugEvent(request))
	reply := wire.DebugReply{Message: wire.Object(s.debugged), Restore: request.Message}
	s.debugged = request.Message
	return reply, nil
}

func (*session) IsComplete(code string) wire.Completeness {
	if depth := strings.Count(code, "{") - strings.Count(code, "}"); depth > 0 {
		return wire.Completeness{Status: wire.Incomplete, Indent: strings.Repeat("\t", depth)}
	}
	return wire.Completeness{Status: wire.Complete}
}

func redSquare() []byte {
	square := image.NewRGBA(image.Rect(0, 0, 8, 8))
	draw.Draw(square, square.Bounds(), image.NewUniform(color.RGBA{R: 255, A: 255}), image.Point{}, draw.Src)
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, square) // A buffer takes every write.
	return encoded.Bytes()
}
