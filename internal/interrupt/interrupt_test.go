package interrupt

import (
	"context"
	"errors"
	"io"
	"testing"
)

func TestRunSaysHowTheFunctionEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := Run(ctx, Poll); err != nil {
		t.Errorf("after a return: %v", err)
	}
	if err := Run(ctx, func() { panic(io.EOF) }); !errors.Is(err, io.EOF) {
		t.Errorf("after a panic: %v", err)
	}
	deferred := false
	err := Run(ctx, func() {
		defer func() { deferred = true }()
		for cancel(); ; {
			Poll()
		}
	})
	if !errors.Is(err, context.Canceled) || !deferred {
		t.Errorf("after a stop: %v, and deferred is %v", err, deferred)
	}
}
