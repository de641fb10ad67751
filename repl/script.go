package repl

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"kiln/repl/internal/engine"
	"kiln/repl/wire"
)

// A script is the state of cells that run one after another as a program: piped code, or kiln run.
type script struct {
	body *engine.Body // the function that the next cell goes on with, or nil

	once   sync.Once
	exited context.Context // its cause is the os.Exit of a goroutine that outlived its cell
	exit   context.CancelCauseFunc

	goroutinePanicked atomic.Bool
}

func (s *script) noteFailure(err error) {
	if _, exited := exitStatus(err); exited {
		s.exit(err)
	} else {
		s.goroutinePanicked.Store(true)
	}
}

// request runs the code of a cell that a front has sent, and notes in the outcome whether it ends its script.
func (r run) request(c wire.Cell) (values []any, err error) {
	s := &r.script
	if c.Script {
		s.once.Do(func() { s.exited, s.exit = context.WithCancelCause(context.Background()) })
		ctx, cancel := context.WithCancel(engine.OnGoroutineFailure(r.ctx, s.noteFailure))
		defer cancel()
		defer context.AfterFunc(s.exited, cancel)()
		r.ctx = ctx
	}
	earlier, body := s.body, new(engine.Body)
	if c.Continued {
		body = cmp.Or(earlier, body)
	}
	if !c.Script || s.exited.Err() == nil {
		values, err = r.parts(c.Code, body, c.Continued)
	}
	if c.Script && s.exited.Err() != nil {
		err = context.Cause(s.exited)
	}
	_, exited := exitStatus(err)
	// Unless the next cell goes on with this function, its deferred calls are made now.
	if s.body = body; !c.Continued || body.Returned() || exited || r.ctx.Err() != nil {
		s.body, r.outcome.Returned = nil, c.Continued && body.Returned()
		if err = r.finish(body, err); earlier != nil {
			err = r.finish(earlier, err)
		}
	}
	r.outcome.Status, r.outcome.Exited = exitStatus(err)
	r.outcome.GoroutinePanicked = s.goroutinePanicked.Swap(false)
	return values, err
}

// finish makes the calls that a body has deferred, unless os.Exit ended it, and returns the first error.
func (r run) finish(body *engine.Body, err error) error {
	if _, exited := exitStatus(err); exited {
		return err
	}
	return cmp.Or(err, r.engine.Load().Finish(r.ctx, body))
}

func exitStatus(err error) (status int, exited bool) {
	if e, ok := errors.AsType[*engine.Error](err); ok && e.Kind == engine.Exit {
		return e.Value.(int), true
	}
	return 0, false
}
