package worker

import (
	"cmp"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"kiln/repl/internal/prose"
	"kiln/repl/wire"
)

// Crashed is the Name of the error of a cell that the worker did not survive.
const Crashed = "SessionRestarted"

const (
	fatalPrefix  = "fatal error: "
	maxLostNames = 40
	drainTime    = time.Second // bounds the wait for a pipe that some detached command holds open
)

// crashOutput is what a dying worker wrote and could not pass on.
type crashOutput struct {
	stdout, stderr string
	report         string // the runtime's crash report, which may lack its first line
}

// readCrashOutput waits for the worker to die. The socket brings the pipes of KeepOnCrash, and then the report.
func readCrashOutput(crash *net.UnixConn) (output crashOutput) {
	defer crash.Close()
	var pipes []int
	first, control := make([]byte, 1), make([]byte, syscall.CmsgSpace(2*4))
	for {
		n, controlSize, _, _, _ := crash.ReadMsgUnix(first, control)
		messages, _ := syscall.ParseSocketControlMessage(control[:max(controlSize, 0)])
		if len(messages) == 0 {
			first = first[:max(n, 0)]
			break
		}
		pipes, _ = syscall.ParseUnixRights(&messages[0])
	}
	// All three are read at once, since the runtime would block on a full pipe.
	var readers sync.WaitGroup
	if len(pipes) == 2 {
		readers.Go(func() { output.stdout = drain(pipes[0]) })
		readers.Go(func() { output.stderr = drain(pipes[1]) })
	}
	rest, _ := io.ReadAll(crash)
	readers.Wait()
	output.report = string(first) + string(rest)
	return output
}

func drain(descriptor int) string {
	_ = syscall.SetNonblock(descriptor, true) // so that the deadline holds
	pipe := os.NewFile(uintptr(descriptor), "output")
	defer pipe.Close()
	_ = pipe.SetReadDeadline(time.Now().Add(drainTime))
	text, _ := io.ReadAll(pipe)
	return string(text)
}

var (
	causeLine   = regexp.MustCompile(`(?m)fatal error: (.+)|^(panic: .+|SIG[A-Z]+: .+)`)
	reportStart = regexp.MustCompile(`(?m)fatal error: |^(panic: |SIG[A-Z]+: |runtime: |goroutine \d+ )`)
)

// cause says why the worker died.
func (c crashOutput) cause(state *os.ProcessState) string {
	if match := causeLine.FindStringSubmatch(c.report + "\n" + c.stderr); match != nil && c.report != "" {
		return cmp.Or(match[1], match[2])
	}
	// The session may have read the runtime's first line and been stopped before it could pass it on.
	switch status := state.Sys().(syscall.WaitStatus); {
	case strings.Contains(c.report, "maps.fatal("):
		return "concurrent map writes, or a read during a write"
	case strings.Contains(c.report, "sync.fatal("):
		return "sync: unlock of unlocked mutex"
	case c.report != "":
		return "a fatal error in the Go runtime"
	case status.Signal() == syscall.SIGKILL:
		return "its process was killed, which is what the system does when memory runs out"
	}
	return "its process ended (" + state.String() + ")"
}

// show passes on what cells printed, without the runtime's report, whose frames are the interpreter's.
// KILN_TRACEBACK=1 keeps the report.
func (c crashOutput) show(front wire.Front) {
	if start := reportStart.FindStringIndex(c.stderr); start != nil && c.report != "" {
		c.stderr = c.stderr[:start[0]]
	}
	if os.Getenv("KILN_TRACEBACK") != "" {
		c.stderr += c.report
	}
	for _, stream := range []wire.Stream{{Text: c.stdout}, {Text: c.stderr, Stderr: true}} {
		if stream.Text != "" {
			front.Send(stream)
		}
	}
}

func crashError(cause string, lost []string) *wire.Error {
	crash := &wire.Error{Name: Crashed, Message: cause}
	crash.Trace = []string{"The session crashed and was restarted: " + cause}
	what := "Everything that cells had declared is lost"
	if len(lost) > 0 {
		what += ": " + prose.List(lost, maxLostNames)
	}
	crash.Trace = append(crash.Trace, what+".", "So are imports, background work, %cd and %env. Files are untouched. Run the cells that you need again.")
	return crash
}
