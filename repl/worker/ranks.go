package worker

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"kiln/internal/ranks"
	"kiln/repl/wire"
)

// A team is the workers of a session: one, or after %ranks one for each rank. They live and die together.
type team struct {
	ranks []*process
	// release ends the launcher, such as mpiexec, if there is one.
	release func()
	shown   atomic.Pointer[[]int] // the ranks beside 0 whose output is shown
}

// startTeam starts the workers that a request asks for.
func startTeam(command []string, front wire.Front, request wire.Ranks) (*team, error) {
	launches, release, err := launchRanks(command, request)
	if err != nil {
		return nil, err
	}
	t := &team{release: sync.OnceFunc(release)}
	for rank, launch := range launches {
		own := front
		if rank > 0 {
			own = &rankFront{front: front, team: t, rank: rank}
		}
		p, err := startProcess(command, own, launch)
		if err != nil {
			t.close()
			return nil, err
		}
		t.ranks = append(t.ranks, p)
	}
	if len(t.ranks) > 1 {
		for rank := range t.ranks {
			go t.endWith(rank)
		}
	}
	return t, nil
}

// endWith ends the other ranks once this one has ended unexpectedly, since they could only wait for it.
func (t *team) endWith(rank int) {
	p := t.ranks[rank]
	<-p.ended
	if cause, closing := p.endCause(); !closing {
		for _, other := range t.ranks {
			other.kill(fmt.Sprintf("on rank %d, %s", rank, cause))
		}
	}
	for _, other := range t.ranks {
		<-other.ended
	}
	t.release()
}

func (t *team) first() *process { return t.ranks[0] }

func (t *team) broken() bool {
	return slices.ContainsFunc(t.ranks, func(p *process) bool { return isClosed(p.link.broken) })
}

func (t *team) kill(cause string) {
	for _, p := range t.ranks {
		p.kill(cause)
	}
}

// close ends the workers, and waits until they are gone.
func (t *team) close() {
	var all sync.WaitGroup
	for _, p := range t.ranks {
		all.Go(p.close)
	}
	all.Wait()
	t.release()
}

// execute runs a cell on every rank. The outcome is rank 0's, with the error of whichever rank failed first.
func (t *team) execute(ctx context.Context, cell wire.Cell) wire.Outcome {
	if len(t.ranks) == 1 {
		return t.first().execute(ctx, cell)
	}
	outcomes := make([]wire.Outcome, len(t.ranks))
	var all sync.WaitGroup
	for rank, p := range t.ranks {
		own := cell
		if rank > 0 {
			own.Stdin, own.Expressions = false, nil
		}
		all.Go(func() { outcomes[rank] = p.execute(ctx, own) })
	}
	all.Wait()
	if slices.ContainsFunc(outcomes, func(o wire.Outcome) bool { return o.Error != nil && o.Error.Name == Crashed }) {
		return wire.Outcome{Error: t.crashReport()}
	}
	outcome := outcomes[0]
	outcome.Error = errorOfRanks(outcomes)
	return outcome
}

// crashReport waits for the ranks to end, and returns the error that explains it. A rank that died by itself is
// named in preference to those that kiln then killed.
func (t *team) crashReport() *wire.Error {
	for _, p := range t.ranks {
		<-p.ended
	}
	crash := t.first().crashReport()
	if rank := slices.IndexFunc(t.ranks, (*process).hasCrashed); rank >= 0 {
		cause, _ := t.ranks[rank].endCause()
		crash = crashError(fmt.Sprintf("on rank %d, %s", rank, cause), t.first().declared())
	}
	return crash
}

// errorOfRanks returns the error of the first rank that is at fault. Unless every rank has the same error, it says which ranks do.
func errorOfRanks(outcomes []wire.Outcome) *wire.Error {
	first := slices.IndexFunc(outcomes, func(o wire.Outcome) bool { return o.Error != nil && !o.Blameless })
	if first < 0 {
		return outcomes[0].Error
	}
	failure := *outcomes[first].Error
	var same, others []string
	for rank, o := range outcomes {
		switch {
		case o.Error == nil || o.Blameless:
		case o.Error.Message == failure.Message:
			same = append(same, fmt.Sprint(rank))
		default:
			others = append(others, fmt.Sprintf("On rank %d: %s", rank, o.Error.Message))
		}
	}
	if len(same) == len(outcomes) || failure.Name == wire.Interrupted {
		return &failure
	}
	where := "On rank " + same[0]
	if len(same) > 1 {
		where = "On ranks " + strings.Join(same, ", ")
	}
	failure.Trace = slices.Concat([]string{where + ": " + failure.Report()[0]}, failure.Report()[1:], others)
	failure.Message = strings.ToLower(where) + ": " + failure.Message
	return &failure
}

// ranksLine matches a cell that begins with %ranks, up to the end of that line.
var ranksLine = regexp.MustCompile(`^(\s|//.*\n)*%ranks\b.*`)

// changeRanks carries out what %ranks asked for.
func (s *Supervisor) changeRanks(ctx context.Context, t *team, request wire.Ranks) (wire.Outcome, error) {
	if request.Count == 0 {
		t.shown.Store(&request.Shown)
		return wire.Outcome{}, nil
	}
	s.mu.Lock()
	// Of the session's environment only what its cells have set carries over, and nothing that made it a rank.
	request.Env = slices.Concat(s.request.Env, slices.DeleteFunc(request.Env, func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return slices.Contains(t.first().cmd.Env, setting) || ranks.IsJobVariable(name)
	}))
	next, err := startTeam(s.command, s.front, request)
	if err == nil {
		s.request = request
		s.replace(next)
	}
	s.mu.Unlock()
	if err != nil {
		return wire.Outcome{}, err
	}
	for id := range t.first().openComms() {
		s.front.Send(wire.Comm{Kind: wire.CommClose, ID: id})
	}
	t.close()
	defer s.watchInterrupt(ctx, next)()
	// The new ranks join each other at their first cell. This one also prints how many they are.
	outcome := next.execute(ctx, wire.Cell{Code: "%ranks"})
	outcome.Reset = true
	return outcome, nil
}

// A rankFront is the front of a rank other than 0. It shows that rank's text if the user has asked for it.
type rankFront struct {
	front wire.Front
	team  *team
	rank  int

	mu      sync.Mutex
	midLine bool
}

func (f *rankFront) Medium() wire.Medium { return wire.PlainText }

func (f *rankFront) Input(context.Context) (string, error) { return "", os.ErrClosed }

func (f *rankFront) Send(output wire.Output) {
	if shown := f.team.shown.Load(); shown == nil || !slices.Contains(*shown, f.rank) {
		return
	}
	var stream wire.Stream
	switch o := output.(type) {
	case wire.Stream:
		stream = o
	case wire.Result:
		stream.Text = string(o.Data[wire.Text]) + "\n"
	case wire.Display:
		if !o.Update {
			stream = wire.Stream{Text: string(o.Data[wire.Text]) + "\n", Origin: o.Origin}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var marked strings.Builder
	for line := range strings.Lines(stream.Text) {
		if !f.midLine {
			fmt.Fprintf(&marked, "[rank %d] ", f.rank)
		}
		marked.WriteString(line)
		f.midLine = !strings.HasSuffix(line, "\n")
	}
	if stream.Text = marked.String(); stream.Text != "" {
		f.front.Send(stream)
	}
}
