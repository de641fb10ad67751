package kernel

import (
	"os"
	"sync"
	"time"
)

// A cell can make messages much faster than a client handles them, and the client's ZeroMQ queues thousands.
// The end of an interrupted cell would wait behind them all, so after the first burstMessages they are sent clientGap apart.
const (
	burstMessages = 100
	clientGap     = 500 * time.Microsecond
)

// Jupyter Server drops output beyond 3,000 messages, or 3 MB of streams, in 3 seconds, and counts afresh after each cell.
// These bounds leave room for its delays, and for what is still on its way when a cell is interrupted.
const (
	serverGap    = time.Second / 700
	serverWindow = 3300 * time.Millisecond
	serverBytes  = 2_400_000
)

// A pacer slows output to what clients take.
type pacer struct {
	mu          sync.Mutex
	underServer bool
	hurried     chan struct{} // closed by hurry
	due         time.Time     // when the next message would go, had all kept the gap
	recent      []sending     // streams, within serverWindow
	bytes       int
}

type sending struct {
	at    time.Time
	bytes int
}

func newPacer() *pacer {
	_, underServer := os.LookupEnv("JPY_SESSION_NAME")
	return &pacer{underServer: underServer, hurried: make(chan struct{})}
}

// expectServer adds the limits of Jupyter Server.
func (p *pacer) expectServer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.underServer = true
}

// wait returns when one more message, with so many bytes of streams, may go.
func (p *pacer) wait(bytes int) {
	p.waitForRoom(bytes)
	time.Sleep(p.reserve())
}

// reserve counts a message, and returns how long it must wait to keep the gap.
func (p *pacer) reserve() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, gap := time.Now(), clientGap
	if p.underServer {
		gap = serverGap
	}
	ahead := max(p.due.Sub(now), 0)
	p.due = now.Add(ahead + gap)
	return ahead - burstMessages*gap
}

func (p *pacer) waitForRoom(bytes int) {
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

// admit counts the bytes in the server's window, or says how long to wait before asking again.
func (p *pacer) admit(bytes int) (time.Duration, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.underServer || bytes == 0 {
		return 0, nil
	}
	for len(p.recent) > 0 && p.bytes+bytes > serverBytes {
		if pause := time.Until(p.recent[0].at.Add(serverWindow)); pause > 0 {
			return pause, p.hurried
		}
		p.bytes -= p.recent[0].bytes
		p.recent = p.recent[1:]
	}
	p.recent = append(p.recent, sending{time.Now(), bytes})
	p.bytes += bytes
	return 0, nil
}

// hurry ends the waits for room, which are long, until the next reset, so that a cell which is printing can see its interrupt.
func (p *pacer) hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.hurried:
	default:
		close(p.hurried)
	}
}

// reset starts the counts afresh after a cell, as Jupyter Server does.
func (p *pacer) reset() {
	p.hurry()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.due, p.recent, p.bytes, p.hurried = time.Time{}, nil, 0, make(chan struct{})
}
