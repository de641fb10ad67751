// Package iter stands for the standard one in cells. A goroutine takes the coroutine's place.
package iter

import "iter"

// A puller runs an iterator in a goroutine. An interrupt may stop that
// goroutine, or a caller that is waiting for it.
type puller[V any] struct {
	seq           iter.Seq[V]
	resume        chan bool
	paused        chan struct{}
	started, done bool
	asked         bool // for a value that no caller has yet received
	value         V
	failure       any
}

const stopped = "iter.Pull: the iterator was stopped, as by an interrupt: call iter.Pull again"

func (p *puller[V]) run() {
	returned := false
	defer func() {
		if p.failure = recover(); p.failure == nil && !returned {
			p.failure = stopped
		}
		close(p.paused)
	}()
	more := <-p.resume
	p.seq(func(v V) bool {
		if more {
			p.value = v
			p.paused <- struct{}{}
			more = <-p.resume
		}
		return more
	})
	returned = true
}

// advance lets the iterator go on, and reports whether it has yielded.
func (p *puller[V]) advance(more bool) bool {
	if p.done = p.done || !p.started && !more; p.done {
		return false
	}
	if !p.started {
		p.started = true
		go p.run()
	}
	if !p.asked {
		p.resume <- more
		p.asked = true
	}
	_, yielded := <-p.paused
	if p.asked, p.done = false, !yielded; p.done && p.failure != nil {
		panic(p.failure)
	}
	return yielded
}

// Pull is [iter.Pull].
func Pull[V any](seq iter.Seq[V]) (next func() (V, bool), stop func()) {
	p := &puller[V]{seq: seq, resume: make(chan bool, 1), paused: make(chan struct{})}
	next = func() (value V, ok bool) {
		if ok = p.advance(true); ok {
			value = p.value
		}
		return value, ok
	}
	return next, func() {
		defer func() {
			if r := recover(); r != nil && r != stopped {
				panic(r)
			}
		}()
		if p.advance(false) { // it was asked for a value before
			p.advance(false)
		}
	}
}

// Pull2 is [iter.Pull2].
func Pull2[K, V any](seq iter.Seq2[K, V]) (next func() (K, V, bool), stop func()) {
	type pair struct {
		key   K
		value V
	}
	nextPair, stop := Pull(func(yield func(pair) bool) {
		seq(func(key K, value V) bool { return yield(pair{key, value}) })
	})
	return func() (K, V, bool) {
		p, ok := nextPair()
		return p.key, p.value, ok
	}, stop
}
