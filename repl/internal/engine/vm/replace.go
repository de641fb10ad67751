package vm

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"reflect"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/repl/internal/engine/fault"
)

// Replacements holds what cells get in place of standard functions that would
// end the process, block an interrupt or show the interpreter, by full name.
var Replacements = map[string]any{
	"os.Exit":      exit,
	"syscall.Exit": exit,

	"log.Fatal":             func(v ...any) { fatal(log.Default(), fmt.Sprint(v...)) },
	"log.Fatalf":            func(format string, v ...any) { fatal(log.Default(), fmt.Sprintf(format, v...)) },
	"log.Fatalln":           func(v ...any) { fatal(log.Default(), fmt.Sprintln(v...)) },
	"(*log.Logger).Fatal":   func(l *log.Logger, v ...any) { fatal(l, fmt.Sprint(v...)) },
	"(*log.Logger).Fatalf":  func(l *log.Logger, format string, v ...any) { fatal(l, fmt.Sprintf(format, v...)) },
	"(*log.Logger).Fatalln": func(l *log.Logger, v ...any) { fatal(l, fmt.Sprintln(v...)) },

	"flag.Parse":            func() { _ = parseFlags(flag.CommandLine, os.Args[1:]) },
	"(*flag.FlagSet).Parse": parseFlags,

	"time.Sleep":        sleep,
	"time.AfterFunc":    func(d time.Duration, f func()) *time.Timer { return time.AfterFunc(d, adopted(f)) },
	"context.AfterFunc": func(ctx context.Context, f func()) func() bool { return context.AfterFunc(ctx, adopted(f)) },

	"testing.Benchmark": benchmark,

	// A goroutine's profiler labels hold its modes, its cell and its interrupt, which other labels would replace.
	"runtime/pprof.Do": func(ctx context.Context, labels pprof.LabelSet, f func(context.Context)) {
		f(pprof.WithLabels(ctx, labels))
	},
	"runtime/pprof.SetGoroutineLabels": func(context.Context) {},

	"(*sync.WaitGroup).Go": goInGroup,
	"(*sync.WaitGroup).Wait": func(wg *sync.WaitGroup) {
		block(wg.Wait, func() {})
		Poll() // the goroutines may have been cut short
	},

	"(*sync.Cond).Wait":       waitFor,
	"(sync.Locker).Lock":      lock,
	"(sync.Locker).Unlock":    unlock,
	"(*sync.Mutex).Lock":      func(m *sync.Mutex) { lock(m) },
	"(*sync.Mutex).Unlock":    func(m *sync.Mutex) { unlock(m) },
	"(*sync.RWMutex).Lock":    func(m *sync.RWMutex) { lock(m) },
	"(*sync.RWMutex).Unlock":  func(m *sync.RWMutex) { unlock(m) },
	"(*sync.RWMutex).RLock":   func(m *sync.RWMutex) { lock(readLock{m}) },
	"(*sync.RWMutex).RUnlock": func(m *sync.RWMutex) { unlock(readLock{m}) },
	"(*sync.RWMutex).RLocker": func(m *sync.RWMutex) sync.Locker { return readLock{m} },

	"runtime.Caller":     caller,
	"runtime.Breakpoint": breakpoint,
}

func exit(status int) { leave(fmt.Sprintf("exit status %d", status), status) }

func fatal(l *log.Logger, message string) {
	_ = l.Output(0, message)
	leave("exit status 1: "+strings.TrimSuffix(message, "\n"), 1)
}

// Defining a flag again replaces it, so that its cell can run again.
func init() {
	for name := range strings.FieldsSeq(`Bool BoolFunc BoolVar Duration DurationVar Float64 Float64Var Func Int Int64
		Int64Var IntVar String StringVar TextVar Uint Uint64 Uint64Var UintVar Var`) {
		method, _ := reflect.TypeFor[*flag.FlagSet]().MethodByName(name)
		Replacements["(*flag.FlagSet)."+name] = reflect.MakeFunc(method.Type, func(args []reflect.Value) []reflect.Value {
			return defineFlag(args[0].Interface().(*flag.FlagSet), method, args[1:])
		}).Interface()
		withoutSet := reflect.ValueOf(flag.CommandLine).Method(method.Index).Type()
		Replacements["flag."+name] = reflect.MakeFunc(withoutSet, func(args []reflect.Value) []reflect.Value {
			return defineFlag(flag.CommandLine, method, args)
		}).Interface()
	}
}

// defineFlag calls a method that defines a flag. A set cannot forget a flag, so if it has
// one of that name, the new one is made in another set and copied over it.
func defineFlag(set *flag.FlagSet, method reflect.Method, args []reflect.Value) []reflect.Value {
	name := args[slices.IndexFunc(args, func(arg reflect.Value) bool { return arg.Kind() == reflect.String })].String()
	earlier := set.Lookup(name)
	if earlier != nil {
		set = new(flag.FlagSet)
	}
	results := reflect.ValueOf(set).Method(method.Index).Call(args)
	if earlier != nil {
		*earlier = *set.Lookup(name)
	}
	return results
}

func parseFlags(set *flag.FlagSet, args []string) error {
	if set.ErrorHandling() != flag.ExitOnError {
		return set.Parse(args)
	}
	set.Init(set.Name(), flag.ContinueOnError)
	err := set.Parse(args)
	set.Init(set.Name(), flag.ExitOnError)
	if errors.Is(err, flag.ErrHelp) {
		exit(0)
	} else if err != nil {
		exit(2)
	}
	return nil
}

// leave ends the cell. As in Go, the calling goroutine's deferred calls do not run.
func leave(message string, status int) {
	t := current()
	if t == nil {
		runtime.Goexit()
	}
	t.skipDeferred = true
	err := t.top.locate(&fault.Error{Kind: fault.Exit, Message: message, Value: status})
	t.run.stop(err)
	t.failure = err
	runtime.Goexit()
}

// await receives from done. If the caller is interrupted first, it calls abandon and leaves.
func await[T any](done <-chan T, abandon func()) (received T) {
	t := current()
	if t == nil {
		return <-done
	}
	t.idle(func() {
		select {
		case received = <-done:
		case <-t.signal():
			abandon()
			t.stop()
		}
	})
	return received
}

func sleep(d time.Duration) {
	timer := time.NewTimer(d)
	await(timer.C, func() { timer.Stop() })
}

// block calls wait in another goroutine. If the caller is interrupted, undo follows wait.
func block(wait, undo func()) {
	done := make(chan any, 1)
	go func() {
		defer func() { done <- recover() }()
		wait()
	}()
	abandon := func() {
		go func() {
			<-done
			undo()
		}()
	}
	if value := await(done, abandon); value != nil {
		panic(value)
	}
}

func goInGroup(wg *sync.WaitGroup, f func()) {
	wg.Add(1)
	Go(func() {
		defer wg.Done()
		f()
	})
}

// benchmark is testing.Benchmark, whose goroutines are the cell's.
func benchmark(f func(*testing.B)) testing.BenchmarkResult {
	defer Poll()
	var b *testing.B
	round := adopted(func() {
		finished := false
		defer func() {
			if !finished {
				b.Fail()
			}
		}()
		f(b)
		finished = true
	})
	return testing.Benchmark(func(next *testing.B) {
		b = next
		round()
	})
}

func caller(skip int) (pc uintptr, file string, line int, ok bool) {
	fr := current().top.written()
	for ; fr != nil && skip > 0; skip-- {
		fr = fr.caller.written()
	}
	if fr == nil {
		return 0, "", 0, false
	}
	position := fr.body.code.Files.Locate(fr.site())
	return 0, position.Cell, position.Line, true
}
