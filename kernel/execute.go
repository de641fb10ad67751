package kernel

import (
	"context"
	"encoding/json"

	"kiln/repl/wire"
)

type executeRequest struct {
	Code         string            `json:"code"`
	Silent       bool              `json:"silent"`
	StoreHistory bool              `json:"store_history"`
	Expressions  map[string]string `json:"user_expressions"`
	AllowStdin   bool              `json:"allow_stdin"`
	StopOnError  bool              `json:"stop_on_error"`
}

func (k *kernel) runCells(ctx context.Context) {
	toAbort := 0 // cells that were sent before their client could know of a failure
	for {
		select {
		case <-ctx.Done():
			return
		case cell := <-k.cells.waiting:
			if toAbort > 0 {
				toAbort--
				k.whileBusy(cell.request, k.abort)
			} else {
				toAbort = k.execute(cell.request)
			}
			close(cell.done)
		}
	}
}

// abort answers a cell that is not run. It gets no execution count, which clients would show beside it.
func (k *kernel) abort(r *request) { k.reply(r, object{"status": "aborted"}) }

// execute runs a cell, and returns how many of the queued cells its failure aborts.
func (k *kernel) execute(r *request) (toAbort int) {
	// The cell is registered before the status "busy" is sent, so that an interrupt which answers that status finds it.
	ctx := k.cell.begin(r)
	k.status(r, "busy")
	content := executeRequest{StoreHistory: true, AllowStdin: true, StopOnError: true}
	var outcome wire.Outcome
	if err := json.Unmarshal(r.content, &content); err != nil {
		outcome.Error = badRequest(err)
	} else {
		outcome = k.runCell(ctx, r, content)
	}
	if outcome.Error != nil && !content.Silent {
		if content.StopOnError && ctx.Err() == nil {
			toAbort = k.cells.settle()
		} else if content.StopOnError {
			// After an interrupt only the cells that are already queued are aborted, so that the reply is not delayed.
			toAbort = len(k.cells.waiting)
		}
		k.publish(message{kind: "error", parent: r, content: errorContent(outcome.Error)})
	}
	k.cell.end()
	k.reply(r, executeReply(outcome, k.history.count()))
	k.status(r, "idle")
	k.pace.reset()
	return toAbort
}

func (k *kernel) runCell(ctx context.Context, r *request, content executeRequest) wire.Outcome {
	cell := wire.Cell{Code: content.Code, Silent: content.Silent, Stdin: content.AllowStdin, Expressions: content.Expressions}
	if content.StoreHistory && !content.Silent {
		cell.Count = k.history.add(content.Code)
	}
	count := k.history.count()
	if !content.Silent {
		k.publish(message{kind: "execute_input", parent: r, content: object{"code": content.Code, "execution_count": count}})
		cell.Origin, cell.Deleted = k.origins.identify(r, content.Code)
	}
	k.beginCell(r, cell.Origin, count, content.Silent)
	outcome := k.session.Execute(ctx, cell)
	if result := k.endCell(); cell.Count > 0 {
		k.history.setOutput(cell.Count, result)
	}
	return outcome
}

func executeReply(outcome wire.Outcome, count int) object {
	reply, expressions, payload := object{}, object{}, []object{}
	if outcome.Error != nil {
		reply = errorReply(outcome.Error)
	}
	for name, value := range outcome.Expressions {
		if value.Error != nil {
			expressions[name] = errorReply(value.Error)
		} else {
			expressions[name] = object{"status": "ok", "data": value.Data, "metadata": object{}}
		}
	}
	if outcome.NextInput != "" {
		payload = append(payload, object{"source": "set_next_input", "text": outcome.NextInput, "replace": false})
	}
	reply["execution_count"], reply["user_expressions"], reply["payload"] = count, expressions, payload
	return reply
}

func errorContent(failure *wire.Error) object {
	return object{"ename": failure.Name, "evalue": failure.Message, "traceback": failure.ColouredReport()}
}

func errorReply(failure *wire.Error) object {
	content := errorContent(failure)
	content["status"] = "error"
	return content
}

func badRequest(err error) *wire.Error { return &wire.Error{Name: "BadRequest", Message: err.Error()} }
