// Package worker runs a session in a child process, so that nothing a cell does can take its front down.
//
// The child calls [Serve]. The front calls [Start], and uses the [Supervisor] as it would the session itself.
// When the child dies, the user is told why and what was lost, and the next request starts another.
// The child never outlives the front.
package worker

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"kiln/repl/wire"
)

// stuckAfter is how long an interrupted cell may go on before another interrupt ends it by force.
// Interrupts that come sooner, as from a double click, cost nothing.
const stuckAfter = 2 * time.Second

const (
	stuckWarning = "\nThe cell has not stopped yet: it is inside compiled code, or waits for a step of training in the background.\n" +
		"Wait, or interrupt again to restart the session and lose its variables.\n"
	stuckCause = "a cell did not stop, and was ended by a repeated interrupt"
)

// A Supervisor is a [wire.Session] whose cells run in a worker process.
type Supervisor struct {
	command []string
	front   wire.Front
	stuck   atomic.Pointer[team] // the workers that the next interrupt will kill, once the user has been warned

	mu      sync.Mutex
	current *team
	request wire.Ranks // what current was started with, for a restart
	closed  bool

	restoreDebugger json.RawMessage // the request that gives a new worker the breakpoints of the last
}

// Start starts a worker, by a command that calls [Serve], and does not wait for it to be ready.
func Start(command []string, front wire.Front) (*Supervisor, error) {
	first, err := startTeam(command, front, wire.Ranks{})
	if err != nil {
		return nil, err
	}
	return &Supervisor{command: command, front: front, current: first}, nil
}

// Close ends the worker and waits until it is gone.
func (s *Supervisor) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.current.close()
}

// team returns the workers, first replacing them if one has died.
func (s *Supervisor) team() (*team, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the session is closed")
	}
	if s.current.broken() {
		for _, p := range s.current.ranks {
			<-p.ended
		}
		next, err := startTeam(s.command, s.front, s.request)
		if err != nil {
			return nil, err
		}
		s.replace(next)
	}
	return s.current, nil
}

// replace makes next the workers, with the debugger set as it was. The caller holds the lock.
func (s *Supervisor) replace(next *team) {
	if s.current = next; s.restoreDebugger != nil {
		_, _ = next.first().link.call(context.Background(), wire.DebugRequest{Message: s.restoreDebugger}) // The process reports its own end.
	}
}

// ask returns the worker's reply to a request, or the zero reply and the reason why there is none.
func ask[Reply any](ctx context.Context, s *Supervisor, request any) (reply Reply, err error) {
	t, err := s.team()
	if err != nil {
		return reply, err
	}
	p := t.first()
	body, err := p.link.call(ctx, request)
	if err != nil {
		<-p.ended
		return reply, errors.New("the session ended: " + p.crashReport().Message)
	}
	reply, _ = body.(Reply)
	return reply, nil
}

// Execute runs a cell. If the worker dies meanwhile, the error is named [Crashed].
func (s *Supervisor) Execute(ctx context.Context, cell wire.Cell) wire.Outcome {
	line := ranksLine.FindString(cell.Code)
	if line == "" {
		return s.execute(ctx, cell)
	}
	first := s.execute(ctx, wire.Cell{Code: line, Count: cell.Count, Origin: cell.Origin, RanksLine: true})
	if first.Error != nil {
		return first
	}
	cell.Whole = cell.Code
	cell.Code = strings.Repeat("\n", strings.Count(line, "\n")) + cell.Code[len(line):] // with its lines where they were
	rest := s.execute(ctx, cell)
	rest.Reset = rest.Reset || first.Reset
	return rest
}

func (s *Supervisor) execute(ctx context.Context, cell wire.Cell) (outcome wire.Outcome) {
	t, err := s.team()
	if err == nil {
		stop := s.watchInterrupt(ctx, t)
		outcome = t.execute(ctx, cell)
		if stop(); outcome.Ranks != nil && outcome.Error == nil {
			outcome, err = s.changeRanks(ctx, t, *outcome.Ranks)
		}
	}
	if err != nil {
		return wire.Outcome{Error: &wire.Error{Name: "WorkerError", Message: err.Error()}}
	}
	return outcome
}

// Comm delivers a message from a widget's view.
func (s *Supervisor) Comm(ctx context.Context, message wire.Comm) {
	if t, err := s.team(); err == nil {
		defer s.watchInterrupt(ctx, t)()
		t.first().track(message)
		_, _ = t.first().link.call(ctx, message) // The process reports its own end.
	}
}

// Debug answers a request to the debugger, whose settings outlive the worker.
func (s *Supervisor) Debug(ctx context.Context, request wire.DebugRequest) (wire.DebugReply, error) {
	reply, err := ask[wire.DebugReply](ctx, s, request)
	if err == nil && reply.Message == nil {
		err = errors.New("the session gave no answer")
	}
	if reply.Restore != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.restoreDebugger = reply.Restore
	}
	return reply, err
}

// watchInterrupt offers the user a restart if ctx has been cancelled for long, and stop has not been called.
func (s *Supervisor) watchInterrupt(ctx context.Context, t *team) (stop func()) {
	done := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		select {
		case <-done:
		case <-time.After(stuckAfter):
			s.stuck.Store(t)
			s.front.Send(wire.Stream{Stderr: true, Text: stuckWarning})
			<-done
			s.stuck.Store(nil)
		}
	})
	return func() {
		unwatch()
		close(done)
	}
}

// EndStuckCell restarts the session if a cell has ignored an earlier interrupt, and the user has been warned.
// A front calls it on every interrupt.
func (s *Supervisor) EndStuckCell() {
	if t := s.stuck.Swap(nil); t != nil {
		t.kill(stuckCause)
	}
}

// Comms returns the target of each open comm, by its ID.
func (s *Supervisor) Comms() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current.first().openComms()
}

// Banner says which device the session uses.
func (s *Supervisor) Banner() (string, error) {
	reply, err := ask[bannerReply](context.Background(), s, bannerRequest{})
	if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return reply.Text, err
}

// Complete lists what could be typed at the cursor.
func (s *Supervisor) Complete(code string, cursor int) wire.Completion {
	reply, _ := ask[wire.Completion](context.Background(), s, completeRequest{code, cursor})
	if len(reply.Matches) == 0 || reply.Start < 0 || reply.Start > reply.End || reply.End > len(code) {
		return wire.Completion{Start: cursor, End: cursor}
	}
	return reply
}

// Inspect gives help for the name at the cursor, or nil.
func (s *Supervisor) Inspect(code string, cursor int) wire.Bundle {
	reply, _ := ask[inspectReply](context.Background(), s, inspectRequest{code, cursor})
	return reply.Help
}

// IsComplete says whether code can run as it stands.
func (s *Supervisor) IsComplete(code string) wire.Completeness {
	reply, _ := ask[wire.Completeness](context.Background(), s, isCompleteRequest{code})
	if reply.Status == "" {
		reply.Status = wire.Invalid // Running it will say what is wrong.
	}
	return reply
}
