// Package claim keeps two goroutines from using the same things, such as a model's parameters, at once.
package claim

import (
	"errors"
	"slices"
	"sync"

	"kiln/internal/interrupt"
	"kiln/internal/probe"
	"kiln/internal/scope"
)

// A claim is one call of [All]. Its outer is the claim that the caller already had.
type claim struct {
	outer *claim
	ended chan struct{}
	// waiters counts those that wait for this claim, until they have tried again.
	waiters sync.WaitGroup
}

var (
	ownClaims = scope.NewKey[*claim]()
	claimed   = struct {
		sync.Mutex
		by map[any]*claim
	}{by: map[any]*claim{}}
)

var errProbeWouldWait = errors.New("the debugger cannot run this now, since it would wait for a trainer or an average that the program is using; run it in a cell afterwards")

// All waits until no other goroutine has claimed any of things, and keeps others from claiming
// them until release is called. Claims nest, and goroutines that are started meanwhile share them.
// An interrupt ends the wait. Code that the debugger runs panics where it would have to wait.
func All[T comparable](things []T) (release func()) {
	c := &claim{outer: ownClaims.Get(), ended: make(chan struct{})}
	for other := take(c, things); other != nil; {
		func() {
			defer other.waiters.Done()
			if probe.Current() != probe.None {
				panic(errProbeWouldWait)
			}
			interrupt.Await(other.ended)
			other = take(c, things)
		}()
	}
	leave := ownClaims.Enter(c)
	return func() {
		leave()
		claimed.Lock()
		for _, thing := range things {
			if claimed.by[thing] == c {
				delete(claimed.by, thing)
			}
		}
		claimed.Unlock()
		close(c.ended)
		// Those who were waiting go first, or a loop that claims again at once would starve them.
		c.waiters.Wait()
	}
}

// take gives c all of things, or else counts it among the waiters for the claim in its way, and returns that.
func take[T comparable](c *claim, things []T) (other *claim) {
	claimed.Lock()
	defer claimed.Unlock()
	if i := slices.IndexFunc(things, func(thing T) bool { return !c.within(claimed.by[thing]) }); i >= 0 {
		other = claimed.by[things[i]]
		other.waiters.Add(1)
		return other
	}
	for _, thing := range things {
		if claimed.by[thing] == nil {
			claimed.by[thing] = c
		}
	}
	return nil
}

// within reports whether other is nil, or a claim that c is nested in.
func (c *claim) within(other *claim) bool {
	for c != nil && c != other {
		c = c.outer
	}
	return c == other
}
