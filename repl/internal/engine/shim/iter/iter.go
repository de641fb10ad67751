// Package iter stands for the standard one in cells. A goroutine takes the coroutine's place.
package iter

import "iter"

// Pull is [iter.Pull].
func Pull[V any](seq iter.Seq[V]) (next func() (V, bool), stop func()) {
	var (
		resume, paused = make(chan bool), make(chan struct{})
		started, done  bool
		value, zero    V
		failure        any
	)
	run := func() {
		defer func() {
			value, done, failure = zero, true, recover()
			close(paused)
		}()
		more := <-resume
		seq(func(v V) bool {
			if more {
				value = v
				paused <- struct{}{}
				more = <-resume
			}
			return more
		})
	}
	advance := func(more bool) {
		if done = done || !started && !more; done {
			return
		}
		if !started {
			started = true
			go run()
		}
		resume <- more
		if <-paused; failure != nil {
			panic(failure)
		}
	}
	return func() (V, bool) {
		advance(true)
		return value, !done
	}, func() { advance(false) }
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
