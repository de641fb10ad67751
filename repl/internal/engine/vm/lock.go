package vm

import "sync"

// A mutex is one of package sync's locks.
type mutex interface {
	sync.Locker
	TryLock() bool
}

// lock is l.Lock, which an interrupt can cut short if l is a mutex.
func lock(l sync.Locker) {
	switch l.(type) {
	case *sync.Mutex, *sync.RWMutex, readLock:
		if !l.(mutex).TryLock() {
			block(l.Lock, l.Unlock)
		}
	default:
		l.Lock()
	}
}

func unlock(l sync.Locker) {
	requireHeld(l)
	l.Unlock()
}

// requireHeld panics where unlocking l would end the process. It tries a lock that a holder would keep out.
func requireHeld(l sync.Locker) {
	var rival mutex
	switch l := l.(type) {
	case *sync.Mutex:
		rival = l
	case *sync.RWMutex:
		rival = readLock{l}
	case readLock:
		rival = l.mutex
	}
	if rival != nil && rival.TryLock() {
		rival.Unlock()
		panic("sync: unlock of unlocked mutex")
	}
}

// A readLock is the readers' side of a mutex.
type readLock struct{ mutex *sync.RWMutex }

func (r readLock) Lock()         { r.mutex.RLock() }
func (r readLock) Unlock()       { r.mutex.RUnlock() }
func (r readLock) TryLock() bool { return r.mutex.TryRLock() }

// waitFor is c.Wait. An interrupt wakes it, so that it leaves with the lock held, as deferred calls expect.
func waitFor(c *sync.Cond) {
	requireHeld(c.L)
	if t := current(); t != nil {
		signal, woken := t.signal(), make(chan struct{})
		defer t.leaveIfStopped()
		defer close(woken)
		go func() {
			select {
			case <-signal:
				// Locking succeeds only once Wait has released the lock, so the broadcast cannot come too early.
				c.L.Lock()
				defer c.L.Unlock()
				c.Broadcast()
			case <-woken:
			}
		}()
	}
	c.Wait()
}
