package kernel

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	endOfInput = "\x04" // what a console sends for Ctrl-D

	// A client's stdin socket may connect a little after its shell socket.
	stdinAttempts = 100
	stdinRetry    = 20 * time.Millisecond
)

// A prompter pairs each input_request with its reply.
type prompter struct {
	turn    sync.Mutex
	pending atomic.Pointer[question]
}

type question struct {
	identity string // of the client that was asked
	id       string
	answer   chan string
}

func (p *prompter) onReply(r *request) {
	var content struct{ Value string }
	var parent header
	_ = json.Unmarshal(r.parent, &parent) // Some clients name no parent.
	q := p.pending.Load()
	if q == nil || r.kind != "input_reply" || r.identity != q.identity || parent.Type == "input_request" && parent.ID != q.id {
		return // It answers a prompt that was interrupted.
	}
	if json.Unmarshal(r.content, &content) == nil && p.pending.CompareAndSwap(q, nil) {
		q.answer <- content.Value
	}
}

// Input asks the client that sent the running cell.
func (k *kernel) Input(ctx context.Context) (string, error) {
	k.prompter.turn.Lock()
	defer k.prompter.turn.Unlock()
	cell := k.cell.current()
	content := executeRequest{AllowStdin: true}
	if cell == nil || json.Unmarshal(cell.content, &content) != nil || !content.AllowStdin {
		return "", io.EOF
	}
	k.flush()
	frames := k.codec.encode(cell.route, message{
		kind: "input_request", parent: cell, content: object{"prompt": "", "password": false},
	})
	var sent header
	_ = json.Unmarshal(frames[len(cell.route)+2], &sent) // encode wrote it.
	q := &question{identity: cell.identity, id: sent.ID, answer: make(chan string, 1)}
	k.prompter.pending.Store(q)
	defer k.prompter.pending.Store(nil)
	for attempt := 0; !k.stdin.SendTo(cell.identity, frames) && ctx.Err() == nil; attempt++ {
		if attempt == stdinAttempts {
			return "", io.EOF
		}
		time.Sleep(stdinRetry)
	}
	select {
	case line := <-q.answer:
		if line == endOfInput {
			return "", io.EOF
		}
		return line + "\n", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
