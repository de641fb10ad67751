// Package ranks keeps the processes of a distributed job in step.
//
// Collectives hang or mix their data if ranks do not make the same ones. So before any, the ranks meet: each
// sends a short message that says what it is about to do. All meetings have the same form, so a rank that has
// failed or gone another way still takes part, and tells the others. They then get an error that names the cause,
// no data has moved, and the job can go on.
package ranks

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"kiln/internal/claim"
	"kiln/internal/probe"
	"kiln/internal/scope"
	"kiln/kernels"
)

// A Group is the ranks of a job, as one of them sees it.
type Group struct {
	Launch
	kernels.Communicator

	broken atomic.Pointer[error]
	// blameless is set while this rank's failure is only the result of another's.
	blameless atomic.Bool
}

var joined atomic.Pointer[Group]

// Join makes g the process's group.
func Join(g *Group) { joined.Store(g) }

// Joined returns the process's group, or nil if it is the only rank.
func Joined() *Group { return joined.Load() }

// Rank returns the process's number in its group, from 0.
func Rank() int {
	if g := Joined(); g != nil {
		return g.Rank
	}
	return 0
}

// Size returns the number of ranks.
func Size() int {
	if g := Joined(); g != nil {
		return g.Size
	}
	return 1
}

// Share returns which of n items are this rank's.
func Share(n int) (from, to int) {
	rank, size := Rank(), Size()
	return (rank*n + size - 1) / size, ((rank+1)*n + size - 1) / size
}

// Hold keeps the process's other goroutines from using the group until release is called. Calls nest.
func (g *Group) Hold() (release func()) { return claim.All([]*Group{g}) }

// Break marks the group as unusable if err, an error of its Communicator, is not nil. It returns Err.
func (g *Group) Break(err error) error {
	if err != nil {
		err = fmt.Errorf("rank %d has lost the other ranks: %w", g.Rank, err)
		g.broken.CompareAndSwap(nil, &err)
	}
	return g.Err()
}

// Err says why the group is unusable, and is otherwise nil.
func (g *Group) Err() error {
	if err := g.broken.Load(); err != nil {
		return *err
	}
	return nil
}

// A Stage is why a rank is at a meeting: to work, or because a run, a cell or the program has ended. A later end includes the earlier ones.
type Stage byte

// The stages.
const (
	offering Stage = iota // work that is only offered: it is put off if another rank is doing something else
	working               // work that all ranks must do
	EndOfRun              // of training in the background
	EndOfCell
	EndOfProgram
)

// A message is what one rank says at a meeting.
type message struct {
	stage   Stage
	what    string // the work, or at an end why the rank failed, if it did
	payload []byte
}

func (m message) String() string {
	switch {
	case m.stage <= working:
		return "is at " + m.what
	case m.what != "":
		return "failed: " + m.what
	}
	return "has come to the end of " + map[Stage]string{EndOfRun: "its run", EndOfCell: "the cell", EndOfProgram: "the program"}[m.stage]
}

// InWidget is set while a widget's function runs. Only rank 0 runs it, so a meeting would never end.
var InWidget = scope.NewKey[bool]()

// Meet waits until every rank is at the work that what describes, and returns the payload of each.
// It is an error, on all of them, if one is at other work or at an end.
func (g *Group) Meet(what string, payload []byte) ([][]byte, error) {
	for {
		if payloads, err := g.meet(message{working, what, payload}, false); payloads != nil || err != nil {
			return payloads, err
		}
	}
}

// Offer is Meet for a step in the background, which gives way: it returns nothing if a rank is busy with a cell.
func (g *Group) Offer(what string, payload []byte) ([][]byte, error) {
	return g.meet(message{offering, what, payload}, true)
}

// MeetIfAllCome is Meet for work that some ranks may leave out. It returns nothing once one of them is at other work,
// and leaves any error to the next meeting.
func (g *Group) MeetIfAllCome(what string, payload []byte) [][]byte {
	defer g.blameless.Store(g.blameless.Load())
	payloads, _ := g.meet(message{offering, what, payload}, false)
	return payloads
}

// meet returns every rank's payload if all are at the same work, and nothing if the meeting is to be put off or tried again.
// A patient meeting has no timeout.
func (g *Group) meet(own message, patient bool) (payloads [][]byte, err error) {
	if InWidget.Get() {
		return nil, fmt.Errorf("a widget's function runs on rank 0 alone, so it cannot take part in %s; do that in a cell", own.what)
	}
	if probe.Current() != probe.None {
		return nil, fmt.Errorf("the debugger runs code on rank 0 alone, so it cannot take part in %s; do that in a cell", own.what)
	}
	all, err := g.exchange(own, patient)
	if err != nil {
		return nil, err
	}
	differs := func(m message) bool { return m.stage > working || m.what != own.what }
	if !slices.ContainsFunc(all, differs) {
		g.blameless.Store(false)
		for _, m := range all {
			payloads = append(payloads, m.payload)
		}
		return payloads, nil
	}
	// Another rank's offer is never an error, since that rank will give way. Nor is anything that this rank's own offer
	// meets, unless the other rank has ended its run or its program, and so will never take the offer up.
	matters := func(m message) bool {
		return differs(m) && m.stage != offering && (own.stage != offering || m.stage == EndOfRun || m.stage == EndOfProgram)
	}
	if err := g.failureAmong(all, matters); err != nil {
		return nil, err
	}
	if rank := slices.IndexFunc(all, matters); rank >= 0 {
		return nil, fmt.Errorf("rank %d %v, but rank %d %v; every rank must make the same collective calls, in the same order", g.Rank, own, rank, all[rank])
	}
	return nil, nil
}

// failureAmong returns the failure of the first rank that reports one and whose message matters.
func (g *Group) failureAmong(all []message, matters func(message) bool) error {
	for rank, m := range all {
		if rank != g.Rank && m.stage > working && m.what != "" && matters(m) {
			g.blameless.Store(true)
			return fmt.Errorf("rank %d %v", rank, m)
		}
	}
	return nil
}

// End waits until every rank has come to that end or a later one. Meanwhile any that waits at a meeting gets an error,
// with failure as the cause if that is not empty. If this rank has not failed, End returns the failure of another.
// blameless says that this rank's failure, either way, is only the result of another's.
func (g *Group) End(stage Stage, failure string) (blameless bool, err error) {
	const longest = 400
	defer g.blameless.Store(false)
	own := message{stage: stage}
	if blameless = g.blameless.Load() && failure != ""; !blameless {
		own.what, _, _ = strings.Cut(failure[:min(len(failure), longest)], "\n")
	}
	for {
		// A rank that is still busy is no fault, however long it takes: its launcher will report its death.
		all, err := g.exchange(own, true)
		switch {
		case err != nil:
			return blameless, err
		case slices.ContainsFunc(all, func(m message) bool { return m.stage < stage }):
		case failure != "":
			return blameless, nil
		default:
			err = g.failureAmong(all, func(message) bool { return true })
			return err != nil, err
		}
	}
}

// InSession is set in a kiln session, which tells the other ranks of a failed cell and quits by itself.
var InSession atomic.Bool

// Quit ends the process's part in its job, if it has one. It is End for the program.
func Quit(failure string) error {
	g := Joined()
	if g == nil {
		return nil
	}
	defer g.Hold()()
	defer joined.Store(nil)
	_, err := g.End(EndOfProgram, failure)
	if g.Err() != nil {
		return err
	}
	_ = g.Break(errors.New("it has left the job"))
	return errors.Join(err, g.Close())
}

// firstBytes is the size of a meeting's first exchange, which holds all but long messages.
const firstBytes = 512

// exchange returns every rank's message.
func (g *Group) exchange(own message, patient bool) ([]message, error) {
	defer g.Hold()()
	if err := g.Err(); err != nil {
		return nil, err
	}
	const header = 9
	data := binary.LittleEndian.AppendUint32([]byte{byte(own.stage)}, uint32(len(own.what)))
	data = slices.Concat(binary.LittleEndian.AppendUint32(data, uint32(len(own.payload))), []byte(own.what), own.payload)
	sizes := func(data []byte) (what, payload int) {
		return int(binary.LittleEndian.Uint32(data[1:])), int(binary.LittleEndian.Uint32(data[5:]))
	}
	received := make([][]byte, g.Size)
	for sent, n := 0, firstBytes; n > 0; {
		piece := make([]byte, n)
		copy(piece, data[min(sent, len(data)):])
		pieces, err := g.Exchange(piece, patient)
		if err != nil {
			return nil, g.Break(fmt.Errorf("it %v, and %w", own, err))
		}
		longest := 0
		for rank := range received {
			received[rank] = append(received[rank], pieces[rank*n:][:n]...)
			what, payload := sizes(received[rank])
			longest = max(longest, header+what+payload)
		}
		sent += n
		n = min(longest-sent, kernels.MaxMessage)
	}
	all := make([]message, g.Size)
	for rank, data := range received {
		what, payload := sizes(data)
		all[rank] = message{Stage(data[0]), string(data[header:][:what]), bytes.Clone(data[header+what:][:payload])}
	}
	return all, nil
}
