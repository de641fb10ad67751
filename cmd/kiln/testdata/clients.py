"""Tests of the installed kernel through Jupyter's own libraries, and so through libzmq."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import jupyter_kernel_test
import nbformat
import zmq
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

TIMEOUT = 120


class Conformance(jupyter_kernel_test.KernelTests):
    kernel_name = "kiln"
    language_name = "go"
    file_extension = ".go"
    code_hello_world = 'fmt.Println("hello, world")'
    code_stderr = 'fmt.Fprintln(os.Stderr, "oops")'
    completion_samples = ({"text": "strings.ToUpperS", "matches": {"ToUpperSpecial"}},)
    complete_code_samples = ("1", "x := 1", "func f() {}")
    incomplete_code_samples = ("func f() {", "x := `raw", "f(1,")
    invalid_code_samples = ("x := )",)
    code_generate_error = 'panic("oops")'
    code_execute_result = ({"code": "6 * 7", "result": "42"},)
    code_display_data = ({"code": 'display.Show(display.HTML("<b>a</b>"))', "mime": "text/html"},)
    code_history_pattern = "6*7"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "strings.Repeat"
    code_clear_output = "display.Clear()"
    test_pager = None  # The protocol deprecates the pager, and name? displays its help.

    def execute_helper(self, *args, **options):
        """The original waits only 0.1 s for each output, which a busy machine can miss."""
        channel = self.kc.iopub_channel
        receive = channel.get_msg
        with mock.patch.object(channel, "get_msg", lambda timeout: receive(timeout=TIMEOUT)):
            return super().execute_helper(*args, **options)


class Welcome(jupyter_kernel_test.IopubWelcomeTests):
    kernel_name = "kiln"
    support_iopub_welcome = True


class KernelTest(unittest.TestCase):
    def start(self, **options):
        self.manager = KernelManager(kernel_name="kiln", **options)
        self.manager.start_kernel()
        self.addCleanup(self.manager.shutdown_kernel)
        self.client = self.manager.client()
        self.client.start_channels()
        self.addCleanup(self.client.stop_channels)
        self.client.wait_for_ready(TIMEOUT)

    def execute(self, code, on_print=lambda: None, **options):
        """Returns the reply, and what the cell showed as text."""
        shown = []

        def collect(message):
            content = message["content"]
            text = content.get("text") or content.get("data", {}).get("text/plain")
            if text := text or "\n".join(content.get("traceback", [])):
                shown.append(text)
            if message["msg_type"] == "stream":
                on_print()

        reply = self.client.execute_interactive(code, timeout=TIMEOUT, output_hook=collect, **options)
        return reply["content"], "".join(shown)

    def evaluate(self, code, **options):
        reply, shown = self.execute(code, **options)
        self.assertEqual(reply["status"], "ok", shown)
        return shown

    def assert_ends(self, pid):
        deadline = time.monotonic() + TIMEOUT
        while running(pid):
            self.assertLess(time.monotonic(), deadline, f"process {pid} is still running")
            time.sleep(0.05)


class Tour(KernelTest):
    def test_tour(self):
        self.start()
        cells = re.split(r"(?m)^(?=// %%)", Path(__file__).with_name("tour.go").read_text())[1:]
        shown = [self.evaluate(cell) for cell in cells]
        self.assertEqual(shown[1], "[8 32 16 16] 4\n")
        self.assertEqual(self.evaluate("len(losses)"), "20")


class Notebooks(unittest.TestCase):
    def run_notebook(self, *cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        NotebookClient(notebook, kernel_name="kiln", timeout=TIMEOUT).execute()
        nbformat.validate(notebook)
        return [cell.outputs for cell in notebook.cells]

    def test_outputs_and_updates(self):
        outputs = self.run_notebook("live := display.New(1)", "live.Update(2)", "plot.Lines([]float64{1, 2})")
        self.assertEqual(outputs[0][0].data["text/plain"], "2")
        self.assertIn("image/png", outputs[2][0].data)

    def test_failure(self):
        with self.assertRaisesRegex(CellExecutionError, "undefined: missing"):
            self.run_notebook("missing()")


class Session(KernelTest):
    def setUp(self):
        self.start()

    def test_interrupts(self):
        self.evaluate("n := 41")
        for code in ["for {}", "time.Sleep(time.Hour)", "<-make(chan int)"]:
            for interrupt in [self.manager.interrupt_kernel, lambda: self.manager.signal_kernel(signal.SIGINT)]:
                reply, _ = self.execute('fmt.Println("go")\n' + code, on_print=interrupt)
                self.assertEqual(reply["ename"], "Interrupted")
        self.assertEqual(self.evaluate("n + 1"), "42")

    def test_crash_and_restart(self):
        self.evaluate("weights := ops.Ones(2)")
        reply, shown = self.execute('fmt.Println("before")\n!kill -ABRT $PPID; sleep 60')
        self.assertEqual(reply["ename"], "SessionRestarted")
        self.assertRegex(shown, r"(?s)before.*SIGABRT.*lost: weights")
        self.assertEqual(self.evaluate("6 * 7"), "42")

    def test_input(self):
        code = "var name string\nfmt.Scanln(&name)\nname"
        self.assertIn("Ada", self.evaluate(code, allow_stdin=True, stdin_hook=lambda _: self.client.input("Ada")))

    def test_many_prints(self):
        self.assertEqual(
            self.evaluate("for i := range 100000 { fmt.Println(i) }").split(), list(map(str, range(100000)))
        )

    def test_completion_while_a_cell_runs(self):
        self.evaluate("größe := ops.Ones(2)")
        self.client.execute("for {}")
        reply = self.client.complete('"😀"; größe.Resha', reply=True, timeout=TIMEOUT)["content"]
        self.assertEqual((reply["matches"], reply["cursor_start"]), (["Reshape"], 11))

    def test_probe_and_ping(self):
        with socket.create_connection((self.manager.ip, self.manager.shell_port)), zmq.Context() as context:
            pinging = context.socket(zmq.REQ)
            pinging.setsockopt(zmq.HEARTBEAT_IVL, 20)
            pinging.setsockopt(zmq.RCVTIMEO, TIMEOUT * 1000)
            pinging.connect(f"tcp://{self.manager.ip}:{self.manager.hb_port}")
            for _ in range(3):
                pinging.send(b"beat")
                self.assertEqual(pinging.recv(), b"beat")
                time.sleep(0.05)
            pinging.close(0)
            self.assertEqual(self.evaluate("1"), "1")


SERVER = """
import sys, time
from jupyter_client import KernelManager
manager = KernelManager(kernel_name="kiln")
manager.start_kernel(independent=sys.argv[1] == "independent")
client = manager.client()
client.wait_for_ready()
client.execute("fmt.Println(os.Getppid(), os.Getpid())\\nfor {}")
while "text" not in (content := client.get_iopub_msg()["content"]):
    pass
print(content["text"], flush=True)
time.sleep(600)
"""


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


class Ranks(KernelTest):
    TRAINER = """
        net := nn.NewLinear(2, 1)
        x := ops.Randn(12, 2)
        func loss(x, _ *ops.Tensor) *ops.Tensor { return net.Forward(x).AddScalar(1).Square().Mean() }
        data := dataset.NewLoader(dataset.FromTensors(x, nil), 4)
        trainer := train.New(train.Config{Model: net, Loss: loss, Data: data, ShardOptimizer: true})
    """

    def failure(self, code, **options):
        reply, shown = self.execute(code, **options)
        self.assertEqual(reply["status"], "error", shown)
        return shown

    def loss_after(self, steps):
        self.evaluate(f"report := trainer.Run({steps})")
        return float(self.evaluate("fmt.Print(report.Loss)"))

    def processes(self):
        listing = "fmt.Print(dist.AllGather(ops.NewInts([]int{os.Getpid()})).Ints())"
        return [int(pid) for pid in self.evaluate(listing).strip("[]").split()]

    def test_training_is_as_on_one(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.start()
        self.evaluate(f"%cd {folder}\n%env COLOUR=red\n{self.TRAINER}")
        alone = [self.loss_after(5), self.loss_after(5)]
        self.assertIn("would lose", self.failure("%ranks 2"))
        self.assertIn("2 ranks", self.evaluate("%ranks 2 -f\n" + self.TRAINER))
        self.assertEqual(self.evaluate('%ranks 2\nfmt.Print(os.Getenv("COLOUR"), dist.Size())'), "red2")
        self.assertIn("after forward", self.evaluate("trainer.Advance()\ntrainer.Advance().Headline()"))
        self.assertAlmostEqual(self.loss_after(5), alone[0], 5)
        self.evaluate("%save\nsnapshot := trainer.Snapshot()")
        self.assertIn("points", self.evaluate("plot.Live(trainer)\ntrainer.Start(1 << 30)"))
        self.evaluate("for trainer.Steps() < 20 { time.Sleep(time.Millisecond) }\ntrainer.Stop()")
        endless = "trainer.Every(50, func(train.Progress) { fmt.Println() })\ntrainer.Run(1 << 30)"
        once = iter([self.manager.interrupt_kernel])
        self.assertIn("nterrupt", self.failure(endless, on_print=lambda: next(once, lambda: None)()))
        self.evaluate("trainer.Rewind(snapshot)")
        self.assertAlmostEqual(self.loss_after(5), alone[1], 5)
        self.evaluate("%ranks 3 -f\n%restore")
        self.assertAlmostEqual(self.loss_after(5), alone[1], 5)

    def debug(self, command, **arguments):
        request = {"type": "request", "seq": 1, "command": command, "arguments": arguments}
        self.client.control_channel.send(self.client.session.msg("debug_request", request))
        return self.client.control_channel.get_msg(timeout=TIMEOUT)["content"]

    def test_debugging_and_timeit(self):
        self.start()
        code = "%ranks 2\nn := 0\ndist.Barrier()"
        self.debug("attach")
        path = self.debug("dumpCell", code=code)["body"]["sourcePath"]
        self.debug("setBreakpoints", source={"path": path}, breakpoints=[{"line": 3}])
        self.client.execute(code)
        while self.client.get_iopub_msg(timeout=TIMEOUT)["content"].get("event") != "stopped":
            pass
        self.assertIn("on rank 0 alone", self.debug("evaluate", expression="dist.Barrier()", frameId=1)["message"])
        self.debug("disconnect")
        self.failure('if dist.Rank() == 0 { panic("no luck") }')
        self.assertIn("panic: no luck", self.evaluate("%debug", allow_stdin=False))
        self.failure('if dist.Rank() == 1 { panic("no luck") }')
        self.assertIn("frames of other ranks", self.failure("%debug"))
        self.evaluate("%timeit -r 1 n++; time.Sleep(time.Duration(dist.Rank()) * 30 * time.Millisecond)")
        self.assertEqual(self.evaluate("fmt.Print(dist.AllGather(ops.NewInts([]int{n})).Ints()[1] == n)"), "true")

    def test_a_widget_does_not_wait_for_other_ranks(self):
        self.start()
        self.evaluate("%ranks 2\nvar problem any")
        self.evaluate("func meet(int) { defer func() { problem = recover() }(); dist.Barrier() }")
        self.client.execute('widget.Interact(meet, widget.Slider("n", 0, 9))')
        opened = {}
        while opened.get("data", {}).get("state", {}).get("description") != "n":
            opened = self.client.get_iopub_msg(timeout=TIMEOUT)["content"]
        moved = {"comm_id": opened["comm_id"], "data": {"method": "update", "state": {"value": 3}}}
        self.assertIn("problem: <nil>", self.evaluate('fmt.Print("problem: ", problem)'))
        deadline = time.monotonic() + TIMEOUT
        self.client.shell_channel.send(self.client.session.msg("comm_msg", moved))
        while "problem: <nil>" in (shown := self.evaluate('fmt.Print("problem: ", problem)')):
            self.assertLess(time.monotonic(), deadline)
        self.assertIn("runs on rank 0 alone", shown)

    def test_output_errors_and_ends(self):
        self.start()
        self.evaluate("%ranks 2")
        self.evaluate("dist.Init()\ndefer dist.Close()")
        self.assertEqual(self.evaluate("dist.Rank()"), "0")
        self.assertIn("[rank 1] 10\n", self.evaluate("%ranks show 1\n10 * dist.Rank()"))
        self.evaluate("%ranks show 0")
        shown = self.failure('if dist.Rank() == 1 { panic("no luck") }\ndist.Barrier()')
        self.assertRegex(shown, "On rank 1: .*no luck")
        self.assertIn("rank 1 has come to the end of the cell", self.failure("if dist.Rank() == 0 { dist.Barrier() }"))
        self.assertNotIn("rank", self.failure("missing"))
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.assertEqual(self.evaluate(f'!mkdir {folder}/once && echo "size $PMI_SIZE$WORLD_SIZE"'), "size \n")
        self.assertIn("the command failed", self.failure("!exit 1\ndist.Barrier()"))
        pids = self.processes()
        shown = self.failure(
            "if dist.Rank() == 0 { fmt.Println(); dist.Barrier() } else { time.Sleep(time.Hour) }",
            on_print=lambda: os.kill(pids[1], signal.SIGKILL),
        )
        self.assertIn("on rank 1, its process was killed", shown)
        pids += self.processes()
        self.assertEqual(len(set(pids)), 4)
        self.manager.signal_kernel(signal.SIGKILL)
        for pid in pids:
            self.assert_ends(pid)


class Lifetime(KernelTest):
    def test_server_death(self):
        for mode in ["child", "independent"]:  # The second sets no JPY_PARENT_PID, like VS Code.
            with subprocess.Popen([sys.executable, "-c", SERVER, mode], stdout=subprocess.PIPE) as server:
                kernel, worker = map(int, server.stdout.readline().split())
                server.kill()
            self.assert_ends(kernel)
            self.assert_ends(worker)

    def test_killed_kernel_takes_its_worker(self):
        self.start()
        kernel, worker = map(int, self.evaluate("fmt.Println(os.Getppid(), os.Getpid())").split())
        os.kill(kernel, signal.SIGKILL)
        self.assert_ends(worker)

    def test_restart_on_ipc(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.start(transport="ipc", ip=f"{folder}/k")
        self.evaluate("x := 1")
        for now in [False, True]:
            self.manager.restart_kernel(now=now)
            self.client.wait_for_ready(TIMEOUT)
            self.assertIn("undefined: x", self.execute("x")[1])

    @unittest.skipUnless(sys.platform == "linux", "only Linux has a second loopback address")
    def test_listens_only_where_told(self):
        self.start(ip="127.0.0.1")
        with socket.socket() as elsewhere:  # This bind would fail if the kernel had taken every address.
            elsewhere.bind(("127.0.0.2", self.manager.shell_port))


if __name__ == "__main__":
    unittest.main()
