package kernel

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kiln/repl/wire"
)

func TestExecute(t *testing.T) {
	c := start(t)
	reply, outputs := c.execute("print a\nwarn b\ndisplay d one\nupdate d two\nclear wait\nresult 42\nnext x")
	c.check(reply, `{"execution_count":1,"payload":[{"replace":false,"source":"set_next_input","text":"x"}],"status":"ok","user_expressions":{}}`)
	c.check(outputs, `stream {"name":"stdout","text":"a\n"}
stream {"name":"stderr","text":"b\n"}
display_data {"data":{"text/plain":"one"},"metadata":{},"transient":{"display_id":"d"}}
update_display_data {"data":{"text/plain":"two"},"metadata":{},"transient":{"display_id":"d"}}
clear_output {"wait":true}
execute_result {"data":{"text/plain":"42"},"execution_count":1,"metadata":{},"transient":{}}`)

	_, outputs = c.execute("picture")
	c.contains(outputs, `"image/png":"iVBORw0KGgo`)

	reply, outputs = c.execute("fail oops")
	c.contains(reply, `"ename":"Panic","evalue":"oops","execution_count":3`)
	c.contains(outputs, `error {"ename":"Panic","evalue":"oops","traceback":["\u001b[31mPanic: oops`)
}

func TestSilentAndUnstoredCellsAreNotCounted(t *testing.T) {
	c := start(t)
	id := c.send(c.shell, "execute_request", `{"code":"print a\nresult 1","silent":true,"user_expressions":{"e":"x"}}`)
	c.check(fmt.Sprint(c.outputs(id)), "[]")
	c.contains(c.read(c.shell).content, `"user_expressions":{"e":{"data":{"text/plain":"X"},"metadata":{},"status":"ok"}}`)
	reply, _ := c.ask("execute", `{"code":"result 1","store_history":false}`)
	c.contains(reply, `"execution_count":0`)
	reply, _ = c.execute("")
	c.contains(reply, `"execution_count":1`)
}

func TestFailureAbortsQueuedCells(t *testing.T) {
	for stop, want := range map[bool]string{true: "aborted", false: "ok"} {
		t.Run(want, func(t *testing.T) {
			c := start(t)
			c.send(c.shell, "execute_request", fmt.Sprintf(`{"code":"ask\nfail oops","stop_on_error":%t}`, stop))
			c.send(c.shell, "execute_request", code("print second"))
			last := c.send(c.shell, "execute_request", code("print third"))
			c.ask("kernel_info", "{}") // Its reply shows that the cells are queued.
			c.read(c.stdin)
			c.send(c.stdin, "input_reply", `{"value":""}`)
			for _, status := range []string{"error", want, want} {
				reply := c.read(c.shell).content
				if c.contains(reply, `"status":"`+status+`"`); strings.Contains(reply, "execution_count") == (status == "aborted") {
					t.Errorf("only a cell that ran has a number, but got %s", reply)
				}
			}
			if ran := len(c.outputs(last)) > 0; ran == stop {
				t.Errorf("the last cell ran: %t", ran)
			}
			reply, _ := c.execute("print later")
			c.contains(reply, `"status":"ok"`)
		})
	}
}

func TestCellsThatArriveJustAfterAFailureAreAbortedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := newCellQueue()
		queue.add(nil)
		<-queue.waiting
		go func() {
			for range 5 {
				time.Sleep(burstGap / 2)
				queue.add(nil)
			}
		}()
		if doomed := queue.settle(); doomed != 5 {
			t.Errorf("%d cells are aborted, want 5", doomed)
		}
	})
}

func TestStreamsAreBatchedAndNeverSplitACharacter(t *testing.T) {
	c := start(t)
	streamed := func(cell string) (text string, messages int) {
		for _, output := range c.outputs(c.send(c.shell, "execute_request", code(cell))) {
			var content struct{ Text string }
			c.must(json.Unmarshal([]byte(output.content), &content))
			text, messages = text+content.Text, messages+1
		}
		return text, messages
	}
	text, _ := streamed("bytes é世😀")
	c.check(text, "é世😀")
	text, messages := streamed("count 100000")
	if lines := strings.Split(text, "\n"); len(lines) != 100001 || lines[99999] != "99999" || messages > 1000 {
		t.Errorf("%d lines in %d messages", len(lines), messages)
	}
}

// The clock is synctest's, so this takes no time.
func TestOutputStaysWithinJupyterServersLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var window []sending
		sent := 0
		p := newPublisher(newCodec(Connection{}), func(frames [][]byte) {
			window, sent = append(window, sending{at: time.Now()}), sent+1
			if string(frames[0]) == "stream" {
				window[len(window)-1].bytes = len(frames[6]) + len(frames[3])
			}
			for time.Since(window[0].at) > 3*time.Second {
				window = window[1:]
			}
			bytes := 0
			for _, message := range window {
				bytes += message.bytes
			}
			if len(window) > 3000 || bytes > 3e6 {
				t.Fatalf("%d messages and %d bytes in 3 s", len(window), bytes)
			}
		})
		p.pace.expectServer()
		p.timing = true // No timer: the fake clock stops while a goroutine waits for a mutex.
		for range 200 {
			p.Send(wire.Stream{Text: strings.Repeat("<", 32<<10)})
		}
		for range 5000 {
			p.Send(wire.Display{Data: wire.Plain("x")})
		}
		for range 5000 {
			p.Send(wire.Display{Data: wire.Plain("x"), ID: "live", Update: true})
		}
		if p.endCell(); sent != 100+5000+1 {
			t.Errorf("%d messages were sent", sent)
		}
	})
}

// The client takes 2,500 messages a second, by synctest's clock. What it has yet to take delays an interrupt.
func TestAFloodOfDisplaysBuildsNoBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backlog time.Duration
		sent, last := 0, time.Now()
		p := newPublisher(newCodec(Connection{}), func([][]byte) {
			backlog = max(backlog-time.Since(last), 0) + time.Second/2500
			if sent, last = sent+1, time.Now(); backlog > 50*time.Millisecond {
				t.Fatalf("after %d messages the client is %v behind", sent, backlog)
			}
		})
		for range 5000 {
			p.Send(wire.Display{Data: wire.Plain("x")})
		}
		if sent != 5000 {
			t.Errorf("%d messages were sent", sent)
		}
	})
}

func TestOutputAfterACellAppearsUnderIt(t *testing.T) {
	c := start(t)
	id := c.send(c.shell, "execute_request", code("later background"))
	c.check(c.until(`"text":"background`).parent, id)
}

func TestOutputStaysWithItsCell(t *testing.T) {
	c := start(t)
	run := func(metadata, text string) (id string) {
		id, frames := composeWith(metadata, testKey, "execute_request", code(text))
		c.write(c.shell, frames)
		return id
	}
	first := run(`{"cellId":"a"}`, "origin")
	c.check(c.until(`"text":"1 []`).parent, first)
	run(`{"cellId":"b"}`, "as 1 print\nas 1 display\nas 1 clear")
	for _, kind := range []string{"stream", "display_data", "clear_output"} {
		c.check(c.until(kind).parent, first)
	}
	again := run(`{"cellId":"a","deletedCells":["b","never run"]}`, "origin\n")
	c.check(c.until(`"text":"1 [2]`).parent, again)
	c.send(c.shell, "execute_request", `{"code":"print hidden\nas 1 print","silent":true}`)
	late := c.until("stream")
	c.check(late.content+late.parent, `{"name":"stdout","text":"late"}`+again)
}

func TestInterruptingACellDoesNotCostAWidgetItsChange(t *testing.T) {
	c := start(t)
	c.begin("wait")
	c.send(c.shell, "comm_msg", `{"comm_id":"slow","data":{"index":1}}`)
	c.until("waiting")
	c.signals <- os.Interrupt
	c.until(`comm_msg {"comm_id":"slow","data":{"index":1}}`)
}

func TestQueries(t *testing.T) {
	c := start(t)
	for _, test := range []struct{ kind, content, want string }{
		{"kernel_info", `{}`, `"protocol_version":"5.5"`},
		{"complete", `{"code":"😀é pr+1","cursor_pos":5}`, `{"cursor_end":5,"cursor_start":3,"matches":["print"],"metadata":{"_jupyter_types_experimental":[{"end":5,"signature":"func()","start":3,"text":"print","type":"function"}]},"status":"ok"}`},
		{"complete", `{"code":"zz","cursor_pos":99}`, `"cursor_end":2,"cursor_start":2,"matches":[]`},
		{"complete", `{"code":"zz","cursor_pos":-3}`, `"cursor_end":0,`},
		{"inspect", `{"code":"😀ab","cursor_pos":2}`, `{"data":{"text/plain":"help for 😀a"},"found":true,`},
		{"inspect", `{"code":"","cursor_pos":0}`, `{"data":{},"found":false,`},
		{"is_complete", `{"code":"for {"}`, `{"indent":"\t","status":"incomplete"}`},
		{"is_complete", `{"code":"x"}`, `{"status":"complete"}`},
		{"comm_info", `{}`, `{"comms":{},"status":"ok"}`},
		{"history", `{"hist_access_type":"tail","n":3}`, `{"history":[],"status":"ok"}`},
		{"complete", `{"code":7}`, `"ename":"BadRequest"`},
		{"execute", `[`, `"ename":"BadRequest"`},
		{"complete", strings.Repeat("[", 1e6), `"ename":"BadRequest"`},
		{"debug", `{}`, `does not know the message debug_request`},
	} {
		reply, _ := c.ask(test.kind, test.content)
		c.contains(reply, test.want)
	}
}

func TestHistory(t *testing.T) {
	c := start(t)
	for _, cell := range []string{"result a", "result b", "result a", "x"} {
		c.execute(cell)
	}
	for query, want := range map[string]string{
		`"tail","n":2`:                             `[[1,3,"result a"],[1,4,"x"]]`,
		`"range","session":0,"start":2,"stop":3`:   `[[1,2,"result b"]]`,
		`"range","session":-1`:                     `[]`,
		`"search","pattern":"r*t ?","unique":true`: `[[1,2,"result b"],[1,3,"result a"]]`,
		`"search","pattern":"*b","output":true`:    `[[1,2,["result b","b"]]]`,
	} {
		reply, _ := c.ask("history", `{"hist_access_type":`+query+`}`)
		c.check(reply, `{"history":`+want+`,"status":"ok"}`)
	}
}

func TestKernelAnswersWhileACellRuns(t *testing.T) {
	c := start(t)
	c.begin("open slider jupyter.widget\nwait")
	reply, _ := c.ask("complete", `{"code":"re","cursor_pos":2}`)
	c.contains(reply, `"matches":["result"]`)
	c.check(c.read(c.iopub).String(), `status {"execution_state":"busy"}`)

	c.write(c.heartbeat, [][]byte{nil, []byte("ping")})
	beat, err := c.heartbeat.RecvMsg()
	c.must(err)
	c.check(string(beat.Bytes()), "ping")

	c.send(c.control, "kernel_info_request", "{}")
	c.check(c.read(c.control).kind, "kernel_info_reply")

	echo := c.outputs(c.send(c.shell, "comm_msg", `{"comm_id":"slider","data":{"v":1}}`, []byte{0, 255}))[0]
	c.check(fmt.Sprint(echo, echo.buffers), `comm_msg {"comm_id":"slider","data":{"v":1}} [[0 255]]`)
}

func TestComms(t *testing.T) {
	c := start(t)
	opened := c.outputs(c.send(c.shell, "execute_request", code("open a jupyter.widget\nopen b other")))[1]
	c.check(opened.String()+opened.metadata, `comm_open {"comm_id":"a","data":{},"target_name":"jupyter.widget"}{"version":"2.1.0"}`)
	c.read(c.shell)
	refused := c.outputs(c.send(c.shell, "comm_open", `{"comm_id":"c","target_name":"unknown"}`))
	c.check(fmt.Sprint(refused), `[comm_close {"comm_id":"c","data":{}}]`)
	reply, _ := c.ask("comm_info", `{"target_name":"other"}`)
	c.check(reply, `{"comms":{"b":{"target_name":"other"}},"status":"ok"}`)
	c.outputs(c.send(c.shell, "comm_close", `{"comm_id":"b"}`))
	reply, _ = c.ask("comm_info", `{}`)
	c.check(reply, `{"comms":{"a":{"target_name":"jupyter.widget"}},"status":"ok"}`)
}

func TestInterrupt(t *testing.T) {
	c := start(t)
	c.signals <- os.Interrupt // while idle
	c.send(c.control, "kernel_info_request", "{}")
	c.read(c.control)
	for _, cell := range []string{"wait", "ask name?", "flood"} {
		for _, interrupt := range []func(){
			func() { c.signals <- os.Interrupt },
			func() {
				c.send(c.control, "interrupt_request", "{}")
				c.check(c.read(c.control).String(), `interrupt_reply {"status":"ok"}`)
			},
		} {
			c.begin(cell)
			interrupt()
			c.until(`"ename":"Interrupted"`)
			c.contains(c.read(c.shell).content, `"ename":"Interrupted"`)
		}
	}
}

func TestInput(t *testing.T) {
	c := start(t)
	for value, want := range map[string]string{"hello": "got 5 bytes, end false", `\u0004`: "got 0 bytes, end true"} {
		id := c.send(c.shell, "execute_request", code("ask"))
		prompt := c.read(c.stdin)
		c.check(prompt.String()+prompt.parent, `input_request {"password":false,"prompt":""}`+id)
		c.send(c.stdin, "input_reply", `{"value":"`+value+`"}`)
		c.contains(fmt.Sprint(c.outputs(id)), want)
		c.read(c.shell)
	}
	_, outputs := c.ask("execute", `{"code":"ask","allow_stdin":false}`)
	c.contains(outputs, "end true")
}

func TestClientStaysConnectedThroughACrash(t *testing.T) {
	c := start(t)
	c.execute("declare weights\nopen slider jupyter.widget")
	reply, outputs := c.execute("crash")
	c.contains(reply, `"ename":"SessionRestarted"`)
	c.contains(outputs, `comm_close {"comm_id":"slider"`)
	c.contains(outputs, "lost: weights")
	reply, outputs = c.execute("print again")
	c.contains(reply, `"execution_count":3`)
	c.contains(outputs, "again")
}

func TestUnsignedAndReplayedMessagesRunNothing(t *testing.T) {
	c := start(t)
	id, signed := compose(testKey, "execute_request", code("print once"))
	c.write(c.shell, signed)
	c.outputs(id)
	c.read(c.shell)

	_, forged := compose("another key", "execute_request", code("print forged"))
	_, unsigned := compose(testKey, "execute_request", code("print unsigned"))
	unsigned[1] = nil
	_, altered := compose(testKey, "execute_request", code("print original"))
	altered[5] = []byte(code("print altered"))
	_, shutdown := compose("another key", "shutdown_request", "{}")
	for _, frames := range [][][]byte{signed, forged, unsigned, altered, shutdown, signed[:3], {[]byte("noise")}} {
		c.write(c.shell, frames)
		c.write(c.control, frames)
	}
	reply, _ := c.execute("")
	c.contains(reply, `"execution_count":2`)
	id = c.send(c.control, "kernel_info_request", "{}")
	c.check(c.read(c.control).parent, id)
}

func TestShutdownWhileACellIsStuck(t *testing.T) {
	c := start(t)
	c.begin("stick")
	id := c.send(c.control, "shutdown_request", `{"restart":true}`)
	c.must(<-c.served)
	c.check(c.read(c.control).String(), `shutdown_reply {"restart":true,"status":"ok"}`)
	c.contains(fmt.Sprint(c.outputs(id)), "shutdown_reply")
	if left, _ := filepath.Glob("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestReadConnection(t *testing.T) {
	const ports = `"shell_port":1,"control_port":2,"stdin_port":3,"iopub_port":4,"hb_port":5`
	for content, want := range map[string]string{
		"\ufeff{" + ports + `,"ip":"127.0.0.1"}`:                          "tcp4 127.0.0.1:1",
		`{` + ports + `,"ip":"*"}`:                                        "tcp4 0.0.0.0:1",
		`{` + ports + `,"ip":"::1"}`:                                      "tcp6 [::1]:1",
		`{` + ports + `,"ip":"/run/k","transport":"ipc"}`:                 "unix /run/k-1",
		`{` + ports + `}`:                                                 "no ip",
		`{` + ports + `,"ip":"::1","transport":"udp"}`:                    "tcp or ipc",
		`{` + ports + `,"ip":"::1","curve_secretkey":"x"}`:                "CurveZMQ",
		`{` + ports + `,"ip":"::1","key":"k","signature_scheme":"rot13"}`: "rot13",
		`{"ip":"::1"}`: "shell_port",
		`{"ip":`:       "not a connection file",
	} {
		path := filepath.Join(t.TempDir(), "kernel.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		connection, err := ReadConnection(path)
		network, address := connection.address(connection.ShellPort)
		got := network + " " + address
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", content, got, want)
		}
	}
}

// FuzzDecode checks that no message, even a signed one, panics the decoder or the encoding of its reply.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"msg_type":"history_request"}`), []byte(`{"hist_access_type":"search","pattern":"\\*(","n":-1}`))
	f.Fuzz(func(t *testing.T, head, content []byte) {
		codec := newCodec(Connection{})
		r, err := codec.decode([][]byte{[]byte(delimiter), nil, head, nil, content, content})
		var q query
		if err != nil || json.Unmarshal(r.content, &q) != nil {
			return
		}
		var h history
		h.add(q.Code[:q.offset()])
		for _, frame := range codec.encode(nil, message{parent: r, metadata: r.metadata, content: object{"history": h.find(q.historyQuery)}})[2:] {
			if !json.Valid(frame) {
				t.Errorf("not JSON: %q", frame)
			}
		}
	})
}

func TestDebuggerAnswersWhileACellRunsAndKeepsItsSettingsThroughACrash(t *testing.T) {
	c := start(t)
	ask := func(content string) (reply string) {
		id := c.send(c.control, "debug_request", content)
		c.outputs(id)
		r := c.read(c.control)
		c.check(r.kind+r.parent, "debug_reply"+id)
		return r.content
	}
	id := c.begin("wait")
	c.send(c.control, "debug_request", `{"command":"first"}`)
	c.check(c.until("debug_event").content, `{"command":"first"}`)
	c.read(c.control)
	c.check(ask(`{"command":"second"}`), `{"command":"first","status":"ok"}`)
	c.signals <- os.Interrupt
	c.check(c.read(c.shell).parent, id)

	reply, _ := c.execute("fatal lost")
	c.contains(reply, "lost")
	c.check(ask(`{"command":"third"}`), `{"command":"second","status":"ok"}`)
}
