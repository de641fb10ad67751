package kernel

import (
	"os"
	"sync"
	"time"
)

// Jupyter Server drops output beyond 3,000 messages, or 3 MB of streams, in 3 seconds, and counts afresh after each cell.
// These bounds leave room for its delays, and for what is still on its way when a cell is interrupted.
const (
	paceWindow   = 3300 * time.Millisecond
	paceMessages = 2400
	paceBytes    = 2_400_000
)

// A pacer slows output to what Jupyter Server lets through. Other clients have no such limit,
// so it does nothing until it is enabled.
type pacer struct {
	mu      sync.Mutex
	enabled bool
	hurried chan struct{} // closed by hurry
	recent  []sending
	bytes   int
}

type sending struct {
	at    time.Time
	bytes int
}

func newPacer() *pacer {
	_, underServer := os.LookupEnv("JPY_SESSION_NAME")
	return &pacer{enabled: underServer, hurried: make(chan struct{})}
}

func (p *pacer) enable() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enabled = true
}

// wait returns when one more message, with so many bytes of streams, fits in the window.
func (p *pacer) wait(bytes int) {
	for {
		pause, hurried := p.admit(bytes)
		if pause <= 0 {
			return
		}
		select {
		case <-time.After(pause):
		case <-hurried:
			return
		}
	}
}

// admit counts the message, or says how long to wait before asking again.
func (p *pacer) admit(bytes int) (time.Duration, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.enabled {
		return 0, nil
	}
	for len(p.recent) >= paceMessages || len(p.recent) > 0 && p.bytes+bytes > paceBytes {
		if pause := time.Until(p.recent[0].at.Add(paceWindow)); pause > 0 {
			return pause, p.hurried
		}
		p.bytes -= p.recent[0].bytes
		p.recent = p.recent[1:]
	}
	p.recent = append(p.recent, sending{time.Now(), bytes})
	p.bytes += bytes
	return 0, nil
}

// hurry ends all waiting until the next reset, so that a cell which is printing can see its interrupt.
func (p *pacer) hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.hurried:
	default:
		close(p.hurried)
	}
}

// reset follows the end of a cell.
func (p *pacer) reset() {
	p.hurry()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recent, p.bytes, p.hurried = nil, 0, make(chan struct{})
}
